"""Run a command in the tools image, as root, on this checkout: `python3 -m scripts.tools COMMAND...`.

The engine resolves bind paths on its host, so the checkout and the scratch folder have the same
paths inside as outside.
"""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from appliance.core.holds import holders_under
from scripts import holds, images
from scripts.base import BASE
from scripts.host import ROOT, engine_socket, run, run_main, succeeds
from scripts.sockets import bindable

_PASSED_ON = ["CI", "TERM", "NO_COLOR", "http_proxy", "https_proxy", "no_proxy"]
# For the tests that fill a disk. Volumes, because the engine cannot see a container's own tmpfs.
_TMPFS = "volume-opt=type=tmpfs,volume-opt=device=tmpfs,volume-opt=o=size=512m"
_SMALL_DISK = [
    # One for each of pytest's two processes.
    *(f"--mount=type=volume,target={target},{_TMPFS}" for target in ("/small-disk", "/small-disk-gw1")),
    "--env=SMALL_DISK=/small-disk",
]

# A trust root's ancestors must be root's, and sticky if others can write to them.
_ENTER = """
chown 0:0 "$TMPDIR" && chmod 1777 "$TMPDIR" &&
pip install --quiet --no-index --no-deps --no-build-isolation --editable . &&
exec "$@"
"""
_LEAVE = """
find "$1" -mindepth 1 -delete && chown "$3" "$1"
[ "$(stat --format=%u "$2")" = 0 ] ||
    find "$2" -xdev -uid 0 -exec chown --no-dereference --reference="$2" {} +
"""


def _mount(source: Path | str, target: Path | str, *, writable: bool = False) -> str:
    return f"--volume={source}:{target}:{'rw' if writable else 'ro'}"


def _lent_by_host() -> list[str]:
    """The host's own Docker clients match its engine. The rest is used if it is there."""
    template = (
        '{{range .ClientInfo.Plugins}}{{if eq .Name "compose" "buildx"}}{{println .Path}}{{end}}{{end}}'
    )
    plugins = run("docker", "info", "--format", template).splitlines()
    lent = {f"/usr/local/lib/docker/cli-plugins/{Path(plugin).name}": plugin for plugin in plugins}
    places = lent | {
        "/usr/local/bin/docker": shutil.which("docker"),
        "/usr/local/bin/cosign": shutil.which("cosign"),
        "/etc/ssl/certs/ca-certificates.crt": images.ca_bundle(),
        str(ROOT.parent / "shared" / "vectors"): ROOT.parent / "shared" / "vectors",
    }
    return [
        _mount(os.path.realpath(source), target)
        for target, source in places.items()
        if source and os.path.exists(source)
    ]


def main() -> int:
    clients = engine_socket()
    images.build("python", "tools")
    socket = bindable(clients)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # Not under /tmp, which may be held in memory; and short, since tests put Unix sockets in it.
    scratch = Path(tempfile.mkdtemp(prefix="", dir="/var/tmp"))
    name = f"appliance-tools-{scratch.name}"
    folders = [_mount(ROOT, ROOT, writable=True), _mount(scratch, scratch, writable=True)]
    options = [
        *("--rm", "--init", "--network=host", "--shm-size=1g", f"--name={name}", f"--workdir={ROOT}"),
        *(["--interactive", "--tty"] if sys.stdin.isatty() and sys.stdout.isatty() else []),
        *folders,
        _mount(socket, "/var/run/docker.sock", writable=True),
        *_lent_by_host(),
        f"--env=TMPDIR={scratch}",
        *_SMALL_DISK,
        *(f"--env={variable}" for variable in _PASSED_ON),
    ]
    try:
        command = ["sh", "-c", _ENTER, "sh", *sys.argv[1:]]
        return subprocess.run(["docker", "run", *options, images.tag("tools"), *command]).returncode
    finally:
        succeeds("docker", "rm", "--force", "--volumes", name)
        leave = ["sh", "-c", _LEAVE, "sh", str(scratch), str(ROOT), str(os.getuid())]
        run("docker", "run", "--rm", "--network=none", *folders, BASE, *leave)
        scratch.rmdir()
        holds.let_go(holders_under(str(scratch)))


if __name__ == "__main__":
    run_main(main)
