"""The files that are mounted into every container, kept where the engine can see them."""

from functools import cache
from importlib.resources import files
from pathlib import Path

from appliance.core.canonical import digest_bytes
from appliance.core.codes import Code, Refusal
from appliance.home.files import write_atomic


@cache
def _built(name: str, platform: str) -> bytes:
    built = files("appliance.sandbox") / "bin" / f"{name}-{platform.removeprefix('linux/')}"
    if not built.is_file():
        raise Refusal(Code.ROUTE_MANIFEST_MISMATCH, f"{platform} images cannot run: use linux/amd64 or arm64")
    return built.read_bytes()


def install(folder: Path, name: str, content: bytes, mode: int = 0o644) -> Path:
    """Its content names it, so an upgrade writes a new one."""
    path = folder / f"{name}-{digest_bytes(content)[-16:]}"
    if not path.exists():
        write_atomic(path, content, mode=mode)
    return path


def install_program(folder: Path, name: str, platform: str) -> Path:
    return install(folder, name, _built(name, platform), 0o755)
