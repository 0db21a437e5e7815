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

from appliance.core.codes import ApplianceError, Refusal
from appliance.sandbox.engine import Engine
from appliance.sandbox.image import inspect_image

DEFAULT_BASE = "appliance-python:local"
PYTHON = "/usr/bin/python3"

_NAME = r"[A-Za-z0-9](?:[A-Za-z0-9._-]*[A-Za-z0-9])?"
_VERSION = r"(?:[=!~]=|[<>]=?)[0-9][A-Za-z0-9.+!*]*"
_PIP = re.compile(rf"{_NAME}(?:\[{_NAME}(?:,{_NAME})*\])?(?:{_VERSION}(?:,{_VERSION})*)?")
# pip takes a name that ends like one of these for a file.
_ARCHIVE = re.compile(r"\.(?:whl|zip|tar|tgz|tbz|txz|tlz|gz|bz2|xz|lz|lzma)(?:\[.*\])?$", re.IGNORECASE)
# apt takes a final "-" as an order to remove the package.
_APT = re.compile(r"[a-z0-9][a-z0-9+.-]*[a-z0-9+](?:=[0-9](?:[A-Za-z0-9.+:~-]*[A-Za-z0-9+~])?)?")
_TAG = re.compile(r"[a-z0-9][a-z0-9._/:-]*(?::\w[\w.-]*)?", re.ASCII)
_MAX_LENGTH = 200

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


def check_request(tag: str, pip: Sequence[str], apt: Sequence[str]) -> None:
    """Raises ValueError for a malformed tag, and for a package that is more than a name and a version."""
    if len(tag) > _MAX_LENGTH or not _TAG.fullmatch(tag):
        raise ValueError(f"{tag[:_MAX_LENGTH]!r} is not a tag: write one in lower case, such as science:1")
    for package in pip:
        if len(package) > _MAX_LENGTH or not _PIP.fullmatch(package) or _ARCHIVE.search(package):
            raise _not_a_package("--pip", package, "pandas or pandas==2.2.3")
    for package in apt:
        if len(package) > _MAX_LENGTH or not _APT.fullmatch(package):
            raise _not_a_package("--apt", package, "gcc or gcc=4:12.2.0-3")


def _not_a_package(option: str, text: str, examples: str) -> ValueError:
    return ValueError(
        f"{option} takes one package's name and version, such as {examples}, and {text[:_MAX_LENGTH]!r} "
        "is not that. For an option, a URL or a file, write a Dockerfile"
    )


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
) -> str:
    """Returns the image's ID. `on_line` gets each line that the installers print, as untrusted text."""
    check_request(tag, pip, apt)
    try:
        base_id = inspect_image(engine, base).id
    except Refusal:
        fix = "`make images ARGS=python` builds it" if base == DEFAULT_BASE else "`docker pull` it first"
        raise ApplianceError(f"the engine has no image {base}, and none is pulled for you; {fix}") from None
    dockerfile = _dockerfile(base_id, sorted(set(pip)), sorted(set(apt)))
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
    return inspect_image(engine, tag).id
