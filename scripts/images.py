"""Build the project's images: `python3 -m scripts.images [NAME...]`."""

import argparse
import os
import ssl
import time
from pathlib import Path

from scripts.base import BASE, ensure_base
from scripts.host import ROOT, engine_socket, run, run_main, say

# Each name's arguments to `docker build`. The image is tagged `appliance-NAME:local`.
RECIPES = {
    "python": ["images/python"],
    "worker": ["--target", "worker", "--tag", "appliance-admin:local", "."],
    "gateway": ["--target", "gateway", "."],
    "repro": ["images/repro"],
    "own-dependencies": ["images/own-dependencies"],
    "prometheus": ["images/prometheus"],
    "relay": ["images/relay"],
    "libraries": ["--target", "libraries", "."],
    "guest": ["images/guest"],
    "tools": ["--file", "images/tools/Dockerfile", "requirements"],
}

# An attestation holds the time of its build, so in the containerd store even a cached build gets a new ID.
_SAME_ID = {"BUILDX_NO_DEFAULT_ATTESTATIONS": "1"}
_RUN_PIP = ["requirements", "images/own-dependencies"]


def tag(name: str) -> str:
    return f"appliance-{name}:local"


def ca_bundle() -> Path | None:
    """The certificates that this host trusts."""
    places = [
        os.environ.get("PIP_CERT"),
        ssl.get_default_verify_paths().cafile,
        "/etc/ssl/certs/ca-certificates.crt",
    ]
    return next((Path(place) for place in places if place and os.path.isfile(place)), None)


def build_image(image: str, *arguments: str | Path) -> None:
    """Build on the host's network, since the engine's own may have no way out."""
    say(f"Building {image}")
    started = time.monotonic()
    options = ["--force-rm", "--network", "host", "--build-arg", f"BASE={BASE}", "--tag", image]
    run("docker", "build", *options, *arguments, env=_SAME_ID)
    say(f"Built {image} in {time.monotonic() - started:.0f} s")


def get_ready() -> None:
    """Provide what every build needs: the base image, and this host's certificates for pip."""
    ensure_base()
    if bundle := ca_bundle():
        for context in _RUN_PIP:
            (ROOT / context / "host.crt").write_bytes(bundle.read_bytes())


def build_recipes(*names: str) -> None:
    """Build in this order, after `get_ready`."""
    for name in names:
        build_image(tag(name), *RECIPES[name])


def build(*names: str) -> None:
    get_ready()
    build_recipes(*names)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"base, {', '.join(RECIPES)}")
    names = parser.parse_args().names or ["python", "worker", "gateway"]
    if unknown := set(names) - {"base", *RECIPES}:
        parser.error(f"there is no image {min(unknown)!r}; choose from base, {', '.join(RECIPES)}")
    engine_socket()
    build(*(name for name in names if name != "base"))


if __name__ == "__main__":
    run_main(main)
