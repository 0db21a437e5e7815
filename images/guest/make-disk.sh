#!/bin/sh
# Writes the guest's kernel, initrd and disk to /out: Debian 13, its Docker, and what the tests import.
set -eu
root=/scratch/root

mmdebstrap --variant=minbase --skip=chroot/mount \
    --aptopt='APT::Install-Recommends "false"' \
    --dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='path-exclude=/usr/share/locale/*' \
    --include=linux-image-cloud-amd64,systemd-sysv,dbus,udev,apparmor,ca-certificates \
    --include=docker.io,docker-cli,docker-buildx,docker-compose,e2fsprogs,make,openssh-client,procps \
    --include=python3-venv,python3-pytest,python3-pytest-timeout,python3-hypothesis \
    trixie $root ${DEBIAN_MIRROR:-}

cp -r /requirements $root/requirements
chroot $root sh -euc '
    cat /etc/ssl/certs/ca-certificates.crt $(find /requirements -name "*.crt") >/requirements/trusted
    python3 -m venv --system-site-packages /opt/tools
    for lock in worker gateway; do
        /opt/tools/bin/pip install --quiet --cert /requirements/trusted --no-cache-dir --only-binary :all: \
            --no-deps --require-hashes -r /requirements/$lock.txt
    done
    rm -r /requirements
    systemctl mask serial-getty@ttyS0 apt-daily.timer apt-daily-upgrade.timer e2scrub_all.timer fstrim.timer
'

mkdir -p $root/etc/docker $root/etc/cdi
cat >$root/etc/docker/daemon.json <<'END'
{
  "features": {"containerd-snapshotter": true, "cdi": true},
  "default-ulimits": {
    "memlock": {"Name": "memlock", "Soft": -1, "Hard": -1},
    "nofile": {"Name": "nofile", "Soft": 1024, "Hard": 524288}
  }
}
END
echo guest >$root/etc/hostname
echo '127.0.0.1 localhost guest' >$root/etc/hosts
echo 'DefaultTimeoutStartSec=infinity' >>$root/etc/systemd/system.conf

# The second disk is a tar archive of the checkout, with the script to run.
cat >$root/etc/systemd/system/checkout.service <<'END'
[Unit]
Wants=docker.service
After=docker.service
SuccessAction=poweroff-immediate
FailureAction=poweroff-immediate

[Service]
ExecStart=sh -c 'mkdir /checkout && cd /checkout && tar -xf /dev/vdb && exec sh images/guest/run.sh'
StandardInput=tty
TTYPath=/dev/ttyS0
END
ln -s ../checkout.service $root/etc/systemd/system/multi-user.target.wants/

cp -L $root/vmlinuz /out/kernel
cp -L $root/initrd.img /out/initrd
mke2fs -q -t ext4 -O ^has_journal -d $root /out/disk 12G
chown --recursive --reference=/out /out
