# Targets: `worker` (also the admin's image) and `gateway`. Needs no BuildKit.
ARG BASE=debian:bookworm-slim

FROM ${BASE} AS python
# ssh-keygen refuses to run for a uid that has no passwd entry.
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends openssh-client python3 \
    && rm -rf /var/lib/apt/lists/* /var/cache/apt/* \
    && groupadd --gid 10001 appliance \
    && useradd --uid 10001 --gid appliance --no-log-init --home-dir /tmp --shell /usr/sbin/nologin worker \
    && useradd --uid 10002 --gid appliance --no-log-init --home-dir /tmp --shell /usr/sbin/nologin gateway
# The home is not made here: the engine would reset an empty volume to the owner and mode of the image's folder.
ENV PATH=/opt/appliance/bin:/usr/bin:/usr/sbin APPLIANCE_HOME=/appliance LANG=C.UTF-8 PYTHONUNBUFFERED=1

# pip, the compiler and the host's certificates stay in these stages, which are never shipped.
FROM python AS pip
# `make` puts the host's CA bundle beside the locks, for networks that inspect TLS.
COPY requirements/build.txt requirements/*.crt /requirements/
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends ca-certificates python3-pip \
    && find /requirements -name '*.crt' -exec cat {} + >>/etc/ssl/certs/ca-certificates.crt \
    && /usr/bin/python3 -m venv --without-pip /opt/appliance
ENV PIP_CERT=/etc/ssl/certs/ca-certificates.crt PIP_NO_CACHE_DIR=1 PIP_NO_DEPS=1 PIP_ONLY_BINARY=:all: \
    PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_ROOT_USER_ACTION=ignore

# The compiler has 20,000 files, which would slow every later step, so it goes before the layer is saved.
FROM pip AS supervisors
COPY hatch_build.py /source/
COPY appliance/sandbox/supervisor.c /source/appliance/sandbox/
RUN pip install --no-compile --target /build --require-hashes -r /requirements/build.txt \
    && PYTHONPATH=/build python3 /source/hatch_build.py \
    && rm -r /build/ziglang

# /gateway gets only those libraries that the worker lacks.
FROM pip AS libraries
COPY requirements/worker.txt requirements/gateway.txt /requirements/
RUN pip --python /opt/appliance/bin/python install --require-hashes -r /requirements/worker.txt \
    && pip --python /opt/appliance/bin/python install --require-hashes -r /requirements/gateway.txt --prefix /gateway

FROM supervisors AS package
COPY . /source
RUN cd /source && PYTHONPATH=/build python3 -m hatchling build --target wheel --no-hooks \
    && pip --python /opt/appliance/bin/python install --no-index --prefix /package dist/*.whl

FROM python AS worker
USER 10001:10001
ENTRYPOINT ["appliance"]
CMD ["serve"]
COPY --from=libraries /opt/appliance /opt/appliance
COPY --from=package /package /opt/appliance

FROM worker AS gateway
USER 10002:10001
CMD ["gateway", "--listen", "0.0.0.0:8470"]
COPY --from=libraries /gateway /opt/appliance
