# Targets: `worker` (also the admin's image) and `gateway`. Needs no BuildKit.
# On some engines every step takes seconds, and longer the more files there are. So the steps are few.
ARG BASE=debian:bookworm-slim

FROM ${BASE} AS python
# The home is not made here: the engine would reset an empty volume to the owner and mode of the image's folder.
ENV PATH=/opt/appliance/bin:/usr/bin:/usr/sbin APPLIANCE_HOME=/appliance LANG=C.UTF-8 PYTHONUNBUFFERED=1
ENTRYPOINT ["appliance"]
CMD ["serve"]
# ssh-keygen refuses to run for a uid that has no passwd entry.
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends e2fsprogs openssh-client python3 \
    && rm -rf /var/lib/apt/lists/* /var/cache/apt/* \
    && groupadd --gid 10001 appliance \
    && useradd --uid 10001 --gid appliance --no-log-init --home-dir /tmp --shell /usr/sbin/nologin worker \
    && useradd --uid 10002 --gid appliance --no-log-init --home-dir /tmp --shell /usr/sbin/nologin gateway

# pip, the compiler and the host's certificates stay in the next two stages, which are never shipped.
FROM python AS libraries
# `make` puts the host's CA bundle beside the locks, for networks that inspect TLS.
COPY hatch_build.py appliance/sandbox/supervisor/* images/appliance/prepare.sh \
    requirements/build.txt requirements/worker.txt requirements/gateway.txt requirements/*.crt /inputs/
RUN sh /inputs/prepare.sh

FROM libraries AS package
COPY . /source
RUN cd /source && cp -r /inputs/appliance/sandbox/bin appliance/sandbox/ \
    && PYTHONPATH=/build python3 -m hatchling build --target wheel --no-hooks \
    && pip --python /opt/appliance/bin/python install --no-index --prefix /package dist/*.whl

FROM python AS worker
USER 10001:10001
COPY --from=libraries /opt/appliance /opt/appliance
COPY --from=package /package /opt/appliance

FROM worker AS gateway
USER 10002:10001
CMD ["gateway", "--listen", "0.0.0.0:8470"]
COPY --from=libraries /gateway /opt/appliance
