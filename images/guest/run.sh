#!/bin/sh
# What the guest runs, as root in its copy of the checkout. The second serial port takes the exit code.
export PATH=/opt/tools/bin:$PATH HOME=/root LANG=C.UTF-8 TMPDIR=/var/tmp PYTHONPATH=$PWD
docker version --format 'Docker {{.Server.Version}} on Linux {{.Server.KernelVersion}}' &&
    docker load </dev/vdc &&
    sh ./command
echo $? >/dev/ttyS1
