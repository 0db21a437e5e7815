#!/bin/sh
# The Dockerfile's slow step: install the locked libraries and, meanwhile, compile the sandbox's supervisor.
set -eu
cd /inputs

# These two packages are only unpacked, since installing them takes several times as long.
apt-get update
apt-get download ca-certificates python3-pip
for package in *.deb; do dpkg-deb --extract "$package" /; done
rm -rf /var/lib/apt/lists/* /var/cache/apt/*
mkdir -p /etc/ssl/certs
find /usr/share/ca-certificates /inputs -name '*.crt' -exec cat {} + >/etc/ssl/certs/ca-certificates.crt
cat >/etc/pip.conf <<END
[global]
cert = /etc/ssl/certs/ca-certificates.crt
disable-pip-version-check = true
no-cache-dir = true
no-deps = true
only-binary = :all:
root-user-action = ignore
END

compile_supervisors() {
    /usr/bin/python3 -m pip install --no-compile --target /build --require-hashes -r build.txt
    install -D --target-directory=appliance/sandbox/supervisor ./*.[ch]
    PYTHONPATH=/build /usr/bin/python3 hatch_build.py
    # The compiler has 20,000 files, which would slow every later step.
    rm -r /build/ziglang
}

compile_supervisors &
/usr/bin/python3 -m venv --without-pip /opt/appliance
pip --python /opt/appliance/bin/python install --require-hashes -r worker.txt
# /gateway gets only those libraries that the worker lacks.
pip --python /opt/appliance/bin/python install --require-hashes -r gateway.txt --prefix /gateway
wait $!
