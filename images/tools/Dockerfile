# Everything that the tests, benchmarks and examples need. Its context is requirements/.
ARG BASE=debian:bookworm-slim
FROM ${BASE}
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
        ca-certificates chromium chromium-driver docker-compose fonts-dejavu-core gcc git libc6-dev make \
        openssh-client postgresql procps prometheus python3 python3-venv spin \
    && rm -rf /var/lib/apt/lists/* /var/cache/apt/* \
    && git config --system safe.directory '*'
COPY build.txt tools.txt *.crt /requirements/
RUN cat /etc/ssl/certs/ca-certificates.crt $(find /requirements -name '*.crt') >/requirements/trusted \
    && python3 -m venv /opt/tools \
    && /opt/tools/bin/pip install --cert /requirements/trusted --no-cache-dir --only-binary :all: \
        --no-deps --require-hashes -r /requirements/build.txt -r /requirements/tools.txt \
    && rm -r /requirements
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends e2fsprogs pgbouncer \
    && rm -rf /var/lib/apt/lists/* /var/cache/apt/*
ENV PATH=/opt/tools/bin:/usr/local/bin:/usr/bin:/usr/sbin:/bin:/sbin LANG=C.UTF-8 \
    PIP_CERT=/etc/ssl/certs/ca-certificates.crt PIP_DISABLE_PIP_VERSION_CHECK=1
