"""Building a job image from package names."""

import re
from collections.abc import Callable, Sequence

from appliance.core.codes import ApplianceError, Refusal
from appliance.sandbox.backend import Backend

DEFAULT_BASE = "appliance-python:local"

_NAME = r"[A-Za-z0-9](?:[A-Za-z0-9._-]*[A-Za-z0-9])?"
_VERSION = r"(?:[=!~]=|[<>]=?)[0-9][A-Za-z0-9.+!*]*"
_PIP = re.compile(rf"{_NAME}(?:\[{_NAME}(?:,{_NAME})*\])?(?:{_VERSION}(?:,{_VERSION})*)?")
# pip takes a name that ends like one of these for a file.
_ARCHIVE = re.compile(r"\.(?:whl|zip|tar|tgz|tbz|txz|tlz|gz|bz2|xz|lz|lzma)(?:\[.*\])?$", re.IGNORECASE)
# apt takes a final "-" as an order to remove the package.
_APT = re.compile(r"[a-z0-9][a-z0-9+.-]*[a-z0-9+](?:=[0-9](?:[A-Za-z0-9.+:~-]*[A-Za-z0-9+~])?)?")
_TAG = re.compile(r"[a-z0-9][a-z0-9._/:-]*(?::\w[\w.-]*)?", re.ASCII)
_MAX_LENGTH = 200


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


def build_image(
    backend: Backend,
    tag: str,
    base: str,
    pip: Sequence[str],
    apt: Sequence[str],
    on_line: Callable[[str], object],
) -> str:
    """Returns the image's ID. `on_line` gets each line that the installers print, as untrusted text."""
    check_request(tag, pip, apt)
    try:
        base_id = backend.image(base).id
    except Refusal:
        fix = "`make images ARGS=python` builds it" if base == DEFAULT_BASE else "`docker pull` it first"
        raise ApplianceError(f"the engine has no image {base}, and none is pulled for you; {fix}") from None
    backend.build_image(tag, base_id, sorted(set(pip)), sorted(set(apt)), on_line)
    return backend.image(tag).id
