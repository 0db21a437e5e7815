"""The base of every image: Debian bookworm, from a registry or else from Debian's packages."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from scripts.host import SetupError, run, say, succeeds

BASE = "appliance-base:local"
UPSTREAM = "debian:bookworm-slim"

_KEYRING = Path("/usr/share/keyrings/debian-archive-keyring.gpg")
_PACKAGES = ("mmdebstrap", "debian-archive-keyring", "uidmap")
_PULL_SECONDS = 600


def is_present(image: str) -> bool:
    return succeeds("docker", "image", "inspect", image)


def obtain(image: str) -> bool:
    """Whether the engine holds `image`, after pulling it if need be."""
    if is_present(image):
        return True
    say(f"Pulling {image}")
    return succeeds("docker", "pull", image, timeout=_PULL_SECONDS)


def ensure_base() -> None:
    if is_present(BASE):
        return
    if obtain(UPSTREAM):
        run("docker", "tag", UPSTREAM, BASE)
    else:
        say(f"{UPSTREAM} cannot be pulled, so {BASE} is built from Debian's packages")
        _bootstrap()


def _bootstrap() -> None:
    can_sudo = os.geteuid() != 0 and succeeds("sudo", "-n", "true")
    as_root = ["sudo", "-n"] if can_sudo else []
    if not (shutil.which("mmdebstrap") and _KEYRING.exists()):
        if not (shutil.which("apt-get") and (can_sudo or os.geteuid() == 0)):
            raise SetupError(
                f"that needs mmdebstrap. Run `sudo apt-get install {' '.join(_PACKAGES)}` and try again,"
                f" or bring {UPSTREAM} from another machine with `docker save` and `docker load`"
            )
        say("Installing mmdebstrap")
        run(*as_root, "apt-get", "update")
        run(*as_root, "apt-get", "install", "--yes", "--no-install-recommends", *_PACKAGES)
    command = [
        *as_root,
        "mmdebstrap",
        "--variant=apt",
        "--format=tar",
        f"--keyring={_KEYRING}",
        # As in Debian's own image, these make every later install quicker.
        "--dpkgopt=force-unsafe-io",
        '--aptopt=Acquire::Languages "none"',
        "--dpkgopt=path-exclude=/usr/share/doc/*",
        "--dpkgopt=path-include=/usr/share/doc/*/copyright",
        "--dpkgopt=path-exclude=/usr/share/locale/*",
        "--dpkgopt=path-exclude=/usr/share/man/*",
        '--customize-hook=rm "$1/etc/hostname" "$1/etc/resolv.conf"',
        "bookworm",
        "-",
        *os.environ.get("DEBIAN_MIRROR", "").split(),
    ]
    # Through a file, so that a bootstrap that fails halfway is never imported.
    with tempfile.NamedTemporaryFile(suffix=".tar") as archive:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=archive, stderr=sys.stderr)
        if done.returncode:
            raise SetupError(
                "mmdebstrap failed. Without root it needs the uidmap package and a range in /etc/subuid"
                " and /etc/subgid; or run `sudo make base` once. DEBIAN_MIRROR names another mirror"
            )
        run("docker", "import", "--change", 'CMD ["bash"]', archive.name, BASE)
