"""Install the `appliance` command in `.venv`, with locked dependencies."""

import sys
from pathlib import Path

from scripts.host import ROOT, run, run_main, say

VENV = ROOT / ".venv"
CLIENT = VENV / "bin" / "appliance"


def install() -> Path:
    say(f"Installing the `appliance` command in {VENV}")
    run(sys.executable, "-m", "venv", VENV)
    pip = [VENV / "bin" / "pip", "install"]
    run(*pip, "--require-hashes", "-r", "requirements/build.txt", "-r", "requirements/client.txt")
    run(*pip, "--no-deps", "--no-build-isolation", "--force-reinstall", ".")
    return CLIENT


def main() -> None:
    install()


if __name__ == "__main__":
    run_main(main)
