"""Run tests on a current Docker, in a QEMU guest with no network card: `python3 -m scripts.guest [ARG...]`.

The arguments go to pytest. QEMU and the maker of the guest's disk run in an image of their own.
"""

import hashlib
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from scripts import images
from scripts.base import BASE
from scripts.host import ROOT, SetupError, engine_socket, run, run_main, say, succeeds

CACHE = ROOT / ".cache" / "guest"
TESTS = ["tests/guest", "tests/worker/test_main_job.py", "tests/sandbox"]

_DISK_IS_MADE_FROM = ["images/guest/make-disk.sh", "requirements/worker.txt", "requirements/gateway.txt"]
_CHECKOUT = ["appliance", "images/guest", "scripts", "tests", "pyproject.toml"]
_SANDBOX = "appliance/sandbox"
# The last three only spare the emulator some work.
_KERNEL = "root=/dev/vda rw console=ttyS0 quiet mitigations=off norandmaps init_on_alloc=0"
_QEMU = [
    *("qemu-system-x86_64", "-nodefaults", "-no-reboot", "-display", "none", "-nic", "none"),
    *("-machine", "q35", "-cpu", "Nehalem", "-smp", "1", "-m", "3G", "-device", "virtio-rng-pci"),
    # The guest's clock counts a nanosecond for each instruction. So every timeout, in the tests and in the
    # appliance, stretches with the emulation and with this host's load.
    *("-accel", "tcg", "-icount", "shift=0"),
    *("-kernel", "/disk/kernel", "-initrd", "/disk/initrd"),
    *("-append", f"{_KERNEL} appliance.guest"),
    *("-drive", "file=/disk/disk,format=raw,if=virtio,snapshot=on"),
    *("-drive", "file=/run/guest/checkout.tar,format=raw,if=virtio,readonly=on"),
    *("-drive", "file=/run/guest/images.tar,format=raw,if=virtio,readonly=on"),
    *("-serial", "stdio", "-serial", "file:/run/guest/status"),
]


def _in_guest_image(options: list[str], *command: str) -> int:
    """Leaves no container if it is interrupted."""
    name = f"appliance-guest-{os.urandom(4).hex()}"
    options = ["--rm", "--init", f"--name={name}", *options]
    try:
        return subprocess.run(["docker", "run", *options, images.tag("guest"), "nice", *command]).returncode
    finally:
        succeeds("docker", "rm", "--force", "--volumes", name)


def _disk() -> Path:
    """The folder with the guest's kernel and disk, which are made again when their recipe changes."""
    recipe = hashlib.sha256(b"".join((ROOT / path).read_bytes() for path in _DISK_IS_MADE_FROM))
    if (folder := CACHE / recipe.hexdigest()[:16]).exists():
        return folder
    say("Making the guest's disk")
    shutil.rmtree(CACHE, ignore_errors=True)
    (draft := CACHE / "draft").mkdir(parents=True)
    options = [
        *("--network=host", "--volume=/scratch", f"--volume={draft}:/out"),
        *(f"--volume={ROOT}/images/guest:/guest:ro", f"--volume={ROOT}/requirements:/requirements:ro"),
        *(f"--env={name}" for name in ("DEBIAN_MIRROR", "http_proxy", "https_proxy", "no_proxy")),
    ]
    if _in_guest_image(options, "sh", "/guest/make-disk.sh"):
        raise SetupError("the guest's disk could not be made; DEBIAN_MIRROR names another mirror")
    return draft.rename(folder)


def _pack_checkout(folder: Path, command: list[str]) -> None:
    """The checkout, with the command to run and a supervisor compiled from its source."""
    (folder / "command").write_text(shlex.join(command))
    copy = ["--recursive", f"/inputs/{_SANDBOX}/bin/.", "/out"]
    (folder / "bin").mkdir()
    run(
        "docker",
        "run",
        "--rm",
        "--network=none",
        "--entrypoint=cp",
        f"--volume={folder}/bin:/out",
        images.tag("libraries"),
        *copy,
    )

    def as_roots(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
        member.uid, member.gid, member.uname, member.gname = 0, 0, "root", "root"
        return None if member.name.endswith(("sandbox/bin", "__pycache__")) else member

    with tarfile.open(folder / "checkout.tar", "w") as archive:
        archive.add(folder / "bin", f"{_SANDBOX}/bin")
        archive.add(folder / "command", "command")
        for name in _CHECKOUT:
            archive.add(ROOT / name, name, filter=as_roots)


def boot(command: list[str]) -> int:
    """Run `command` in a fresh guest that holds the Python job image, and return its exit code."""
    images.build("python", "libraries", "guest")
    disk = _disk()
    with tempfile.TemporaryDirectory(dir=CACHE) as name:
        folder = Path(name)
        _pack_checkout(folder, command)
        run("docker", "save", "--output", folder / "images.tar", BASE, images.tag("python"))
        (status := folder / "status").touch()
        say("Booting the guest")
        options = [
            *("--interactive", "--network=none", "--volume=/var/tmp"),  # QEMU keeps the disk's changes there.
            *(f"--volume={disk}:/disk:ro", f"--volume={folder}:/run/guest"),
        ]
        _in_guest_image(options, *_QEMU)
        if not (code := status.read_text().strip()).isdecimal():
            raise SetupError("the guest stopped before its command had ended")
        return int(code)


def main() -> int:
    engine_socket()
    if run("docker", "version", "--format", "{{.Server.Arch}}") != "amd64":
        raise SetupError("the guest is x86-64 and runs this engine's images, so the engine must be x86-64")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    return boot(["python", "-m", "pytest", "--verbose", "--color=no", *(sys.argv[1:] or TESTS)])


if __name__ == "__main__":
    run_main(main)
