"""The Python packages of a route's image, as its own Python lists them in the sandbox."""

import posixpath
import re
import tempfile
from pathlib import Path

from appliance.core.codes import Refusal
from appliance.core.route import Manifest
from appliance.sandbox.backend import Backend
from appliance.sandbox.pinning import find_pins, make_limits
from appliance.sandbox.rehearsal import rehearse

# Where an image that `image build` makes has its Python.
PYTHON = "/usr/bin/python3"

_LISTING = """
import importlib.metadata
for found in importlib.metadata.distributions():
    print("package", found.metadata.get("Name"), found.metadata.get("Version"))
"""
_LINE = re.compile(rb"^package ([A-Za-z0-9][\w.-]{0,99}) ([0-9][\w.+!-]{0,63})$", re.MULTILINE)


def list_packages(backend: Backend, manifest: Manifest, scratch: Path) -> dict[str, str]:
    """Versions by name, for the route's Python or else `python3` on its PATH. Empty if there is neither."""
    python, interpreter = manifest.argv[0], manifest.interpreter
    if not re.fullmatch(r"(python|pypy)[\d.]*", posixpath.basename(python)):
        python, search = "python3", manifest.env.get("PATH", "")
        found, _ = find_pins(backend, manifest.image, [python], manifest.workdir, search, {})
        if found is None:
            return {}
        interpreter = found
    listing = manifest.model_copy(
        update={
            "argv": [python, "-c", _LISTING],
            "interpreter": interpreter,
            "device": None,
            "limits": make_limits(wall_seconds=60, memory_bytes=256 << 20, output_bytes=256 << 10),
        }
    )
    with tempfile.TemporaryDirectory(dir=scratch) as results:
        try:
            rehearse(backend, listing, Path(results), scratch=scratch)
        except Refusal:  # The sandbox's user cannot start that Python.
            return {}
        lines = _LINE.findall(Path(results, "stdout").read_bytes())
    # Of two with one name, the first is the one that Python imports.
    versions = {name.decode(): version.decode() for name, version in reversed(lines)}
    return {name: versions[name] for name in sorted(versions, key=str.lower)}
