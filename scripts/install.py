"""Install the `appliance` command in `.venv`, with locked dependencies."""

import sys
from pathlib import Path

from scripts.host import ROOT, run, run_main, say

VENV = ROOT / ".venv"
CLIENT = VENV / "bin" / "appliance"


def install() -> Path:
    say(f"Installing the `appliance` command in {VENV}")
    run(sys.executable, "-m", "venv", VENV)
    # The locks are complete. Left to resolve them, older pips take a library's extra for an unpinned one.
    pip = [VENV / "bin" / "pip", "install", "--no-deps"]
    run(*pip, "--require-hashes", "-r", "requirements/build.txt", "-r", "requirements/client.txt")
    run(*pip, "--no-build-isolation", "--force-reinstall", ".")
    return CLIENT


def main() -> None:
    install()


if __name__ == "__main__":
    run_main(main)
