# QEMU, and what makes the disk of its guest: see scripts/guest.py.
ARG BASE=debian:bookworm-slim
FROM ${BASE}
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
        debian-archive-keyring e2fsprogs mmdebstrap qemu-system-x86 \
    && rm -rf /var/lib/apt/lists/* /var/cache/apt/*
