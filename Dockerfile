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
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends ca-certificates python3-pip \
    && /usr/bin/python3 -m venv --without-pip /opt/appliance
# `make` puts the host's CA bundle beside the locks, for networks that inspect TLS.
COPY requirements/build.txt requirements/*.crt /requirements/
RUN find /requirements -name '*.crt' -exec cat {} + >>/etc/ssl/certs/ca-certificates.crt
ENV PIP_CERT=/etc/ssl/certs/ca-certificates.crt PIP_NO_CACHE_DIR=1 PIP_NO_DEPS=1 PIP_ONLY_BINARY=:all: \
    PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_ROOT_USER_ACTION=ignore

FROM pip AS worker-libraries
COPY requirements/worker.txt /requirements/
RUN pip --python /opt/appliance/bin/python install --require-hashes -r /requirements/worker.txt

FROM pip AS gateway-libraries
COPY requirements/gateway.txt /requirements/
RUN pip --python /opt/appliance/bin/python install --require-hashes -r /requirements/gateway.txt

FROM pip AS compiler
RUN pip install --break-system-packages --require-hashes -r /requirements/build.txt

FROM compiler AS package
COPY . /source
RUN pip wheel --no-build-isolation --wheel-dir /wheel /source \
    && pip --python /opt/appliance/bin/python install --no-index /wheel/*.whl

FROM python AS gateway
COPY --from=gateway-libraries /opt/appliance /opt/appliance
USER 10002:10001
ENTRYPOINT ["appliance"]
CMD ["gateway", "--listen", "0.0.0.0:8470"]
COPY --from=package /opt/appliance /opt/appliance

FROM python AS worker
COPY --from=worker-libraries /opt/appliance /opt/appliance
USER 10001:10001
ENTRYPOINT ["appliance"]
CMD ["serve"]
COPY --from=package /opt/appliance /opt/appliance
