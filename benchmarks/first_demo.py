"""Time `make demo` from nothing. Run it on the engine's host: `python3 -m benchmarks.first_demo`.

It runs in a copy of the checkout whose images have tags of their own, so it removes none of yours. The base
image is made anew, which leaves no cached step that a build could use. With a registry the base is pulled,
so there first remove Debian's, Prometheus's and Grafana's images, and the build cache.
"""

import secrets
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from scripts.host import ROOT, run, run_main, succeeds

TARGET_SECONDS = 120


def copy_checkout(folder: Path, tag: str) -> None:
    for name in run("git", "ls-files", "-z").strip("\0").split("\0"):
        content = (ROOT / name).read_bytes()
        if name.startswith(("compose.yaml", "scripts/")):
            content = content.replace(b":local", f":{tag}".encode()).replace(b"appliance-demo", tag.encode())
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def busy_seconds() -> float:
    """The CPU time of the whole host, since the engine does most of the work."""
    user, nice, system = Path("/proc/stat").read_text().split()[1:4]
    return (int(user) + int(nice) + int(system)) / 100


def main() -> int:
    tag = f"first-demo-{secrets.token_hex(4)}"
    with tempfile.TemporaryDirectory() as folder:
        copy_checkout(Path(folder), tag)
        make = ["make", f"PYTHON={sys.executable}", "--directory", folder]
        started, busy = time.monotonic(), busy_seconds()
        try:
            subprocess.run([*make, "demo"], check=True)
            seconds, busy = time.monotonic() - started, busy_seconds() - busy
        finally:
            subprocess.run([*make, "demo-down"])
            tags = run("docker", "images", "--format={{.Repository}}:{{.Tag}}", f"*:{tag}").split()
            succeeds("docker", "rmi", *tags)
    print(
        f"\nmake demo from nothing: {seconds:.0f} s (target {TARGET_SECONDS} s); the host's CPU: {busy:.0f} s"
    )
    return int(seconds > TARGET_SECONDS)


if __name__ == "__main__":
    run_main(main)
