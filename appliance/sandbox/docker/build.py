"""Building a job image from package names. The engine does the work, so this needs no network or disk."""

import io
import os
import re
import shlex
import ssl
import tarfile
from collections import deque
from collections.abc import Callable, Sequence
from pathlib import Path

from appliance.core.codes import ApplianceError
from appliance.sandbox.docker.engine import Engine
from appliance.sandbox.packages import PYTHON

# The engine keeps the proxies out of the image, and only the stage that is thrown away sees the index.
_PASSED_ON = (
    *("http_proxy", "https_proxy", "no_proxy", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY"),
    "PIP_INDEX_URL",
)
_CA_BUNDLE = "/etc/ssl/certs/ca-certificates.crt"
_LAST_LINES = 20
_BUILDERS_OWN = re.compile(
    r"Step \d+/\d+ :|---> |Removing intermediate container|Successfully (built|tagged) "
)
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")

_LINK_PYTHON = f'if [ ! -e {PYTHON} ] && own=$(command -v python3); then ln -s "$own" {PYTHON}; fi'
_PIP_SETTINGS = "PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_ROOT_USER_ACTION=ignore"


def _apt_install(packages: Sequence[str]) -> str:
    """Java's packages need man1. Without Pattern-Only, apt may read a name as a regular expression."""
    return (
        "mkdir -p /usr/share/man/man1 && "
        "apt-get update -o APT::Update::Error-Mode=any && DEBIAN_FRONTEND=noninteractive apt-get install "
        f"--yes --no-install-recommends -o APT::Cmd::Pattern-Only=true {shlex.join(packages)} "
        "&& rm -rf /var/lib/apt/lists/* /var/cache/apt/*"
    )


def _dockerfile(base_id: str, pip: Sequence[str], apt: Sequence[str]) -> str:
    """The base goes by its ID, which cannot be pulled. pip and the host's certificates stay in a stage."""
    lines = [f"FROM {base_id} AS system", "USER 0:0"]
    if apt:
        lines.append(f"RUN {_apt_install(apt)}")
    lines.append(f"RUN {_LINK_PYTHON}")
    if pip:
        lines += [
            f"RUN [ -e {PYTHON} ] || {{ {_apt_install(['python3'])}; }}",
            "FROM system AS download",
            f"RUN {PYTHON} -m pip --version >/dev/null 2>&1 || {PYTHON} -m ensurepip >/dev/null 2>&1 "
            f"|| {{ {_apt_install(['python3-pip'])}; }}",
            "COPY host.crt /host.crt",
            "ARG PIP_INDEX_URL",
            f"RUN cat {_CA_BUNDLE} >>/host.crt 2>/dev/null; [ ! -s /host.crt ] || export PIP_CERT=/host.crt; "
            f"{_PIP_SETTINGS} {PYTHON} -m pip wheel --progress-bar off "
            f"--wheel-dir /.wheels pip {shlex.join(pip)}",
            "FROM system",
            "COPY --from=download /.wheels /.wheels",
            f"RUN PIP_BREAK_SYSTEM_PACKAGES=1 {_PIP_SETTINGS} {PYTHON} $(echo /.wheels/pip-*.whl)/pip "
            f"install --no-index --find-links /.wheels {shlex.join(pip)} && rm -r /.wheels",
        ]
    return "".join(line + "\n" for line in lines)


def _host_certificates() -> bytes:
    """What this host trusts, which pip needs on a network that inspects TLS."""
    for place in (os.environ.get("PIP_CERT"), ssl.get_default_verify_paths().cafile, _CA_BUNDLE):
        if place and os.path.isfile(place):
            return Path(place).read_bytes() + b"\n"
    return b""


def _context(files: dict[str, bytes]) -> io.BytesIO:
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    packed.seek(0)
    return packed


def build_image(
    engine: Engine,
    tag: str,
    base: str,
    pip: Sequence[str],
    apt: Sequence[str],
    on_line: Callable[[str], object],
) -> None:
    dockerfile = _dockerfile(base, pip, apt)
    context = _context({"Dockerfile": dockerfile.encode(), "host.crt": _host_certificates()})
    last: deque[str] = deque(maxlen=_LAST_LINES)
    with engine.calling() as api:
        for event in api.build(
            fileobj=context,
            custom_context=True,
            tag=tag,
            rm=True,
            forcerm=True,
            network_mode="host",  # the engine's own may have no way out
            buildargs={name: os.environ[name] for name in _PASSED_ON if name in os.environ},
            decode=True,
        ):
            if "error" in event:
                said = "\n".join(last) or event["error"]
                raise ApplianceError(f"{tag} was not built. The last lines were:\n{said}")
            for line in map(str.strip, _COLOUR.sub("", event.get("stream", "")).splitlines()):
                if line.startswith("Step "):
                    last.clear()
                if line and not _BUILDERS_OWN.match(line):
                    last.append(line[:500])
                    on_line(line)
