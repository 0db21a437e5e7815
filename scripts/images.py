"""Build the project's images: `python3 -m scripts.images [NAME...]`."""

import argparse
import os
import ssl
import sys
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import nullcontext
from pathlib import Path

from scripts.base import BASE, ensure_base
from scripts.holds import replacing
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
    "compiler": ["--target", "compiler", "."],
    "guest": ["images/guest"],
    "tools": ["--file", "images/tools/Dockerfile", "requirements"],
}
APPLIANCE = ["python", "worker", "gateway"]

_FOR_JOBS = ["python", "repro", "own-dependencies"]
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
    print(f"Building {image} ", end="", file=sys.stderr, flush=True)
    started = time.monotonic()
    options = ["--force-rm", "--network", "host", "--build-arg", f"BASE={BASE}", "--tag", image]
    with ThreadPoolExecutor() as pool:
        building = pool.submit(run, "docker", "build", *options, *arguments, env=_SAME_ID)
        while wait([building], timeout=5).not_done:
            print(".", end="", file=sys.stderr, flush=True)
    say(f" {time.monotonic() - started:.0f} s")
    building.result()


def build(*names: str) -> None:
    ensure_base()
    if bundle := ca_bundle():
        for context in _RUN_PIP:
            (ROOT / context / "host.crt").write_bytes(bundle.read_bytes())
    for name in names:
        with replacing(tag(name)) if name in _FOR_JOBS else nullcontext():
            build_image(tag(name), *RECIPES[name])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"base, {', '.join(RECIPES)}")
    names = parser.parse_args().names or APPLIANCE
    if unknown := set(names) - {"base", *RECIPES}:
        parser.error(f"there is no image {min(unknown)!r}; choose from base, {', '.join(RECIPES)}")
    engine_socket()
    if names == ["base"]:
        ensure_base()
    else:
        build(*(name for name in names if name != "base"))


if __name__ == "__main__":
    run_main(main)
