"""The checkout, the engine and other programs on this machine."""

import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable, Mapping
from pathlib import Path

from appliance.core.codes import ApplianceError

ROOT = Path(__file__).resolve().parent.parent


class SetupError(Exception):
    """Set-up cannot go on. The message says why, and what to do."""


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def run(*argv: str | Path, stdin: str = "", env: Mapping[str, str] | None = None) -> str:
    """A command's output. Its messages are shown only if it fails."""
    done = subprocess.run(
        argv, input=stdin, capture_output=True, text=True, cwd=ROOT, env={**os.environ, **(env or {})}
    )
    if done.returncode:
        raise SetupError(f"`{shlex.join(map(str, argv))}` failed:\n{done.stdout}{done.stderr}")
    return done.stdout.strip()


def succeeds(*argv: str | Path, timeout: float | None = None) -> bool:
    try:
        done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, timeout=timeout)
    except (FileNotFoundError, subprocess.TimeoutExpired):
        return False
    return done.returncode == 0


def engine_socket() -> Path:
    """The socket of the engine that `docker` talks to, once that engine has answered."""
    if not shutil.which("docker"):
        raise SetupError("there is no `docker` command: install Docker Engine")
    try:
        run("docker", "version")
    except SetupError as error:
        raise SetupError(f"{error}\nStart the engine, and be root or in the `docker` group.") from None
    address = os.environ.get("DOCKER_HOST") or run(
        "docker", "context", "inspect", "--format", "{{.Endpoints.docker.Host}}"
    )
    if not address.startswith("unix://"):
        raise SetupError(f"the engine at {address} is not on this machine: run this on the engine's host")
    return Path(address.removeprefix("unix://"))


def run_main(main: Callable[[], int | None]) -> None:
    try:
        sys.exit(main())
    except (SetupError, ApplianceError, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
