"""Which of a job's input files a route's argv names, and which scripts it names that the job lacks."""

import re
from collections.abc import Collection, Iterator

from appliance.core.route import WORK_FOLDER, Manifest

SOURCE_SUFFIXES = (
    *(".py", ".pyw", ".sh", ".bash", ".js", ".mjs", ".cjs", ".ts", ".rb", ".pl", ".pm", ".php", ".lua"),
    *(".r", ".jl", ".sql", ".awk", ".c", ".h", ".cc", ".cpp", ".hpp", ".rs", ".go", ".java", ".ipynb"),
)
# What an interpreter may add to a name that it is given: `python -m main`, `python .`, `node main`.
_ENDINGS = ("", ".py", "/__init__.py", "/__main__.py", ".js", "/index.js", "/package.json", ".java")
# What parts one word from the next in a shell's command, in `--option=path` and in `module:function`.
_SEPARATORS = r"""[\s;&|<>()`'"=:,]+"""


def _normal(path: str) -> str:
    """`path` with no empty, `.` or `..` part, and no slash at either end."""
    parts: list[str] = []
    for part in path.split("/"):
        if part == "..":
            del parts[-1:]
        elif part not in ("", "."):
            parts.append(part)
    return "/".join(parts)


def _input_path(manifest: Manifest, word: str) -> str | None:
    """Where under /input a word points, with "" for the folder itself, or None if it points elsewhere."""
    root, _, path = _normal(word if word.startswith("/") else f"{manifest.workdir}/{word}").partition("/")
    is_work = manifest.has_work_folder and f"/{root}" == WORK_FOLDER
    return path if root == "input" or is_work else None


def _spellings(word: str) -> Iterator[str]:
    """Every path that an argument may stand for."""
    yield word
    for piece in re.split(_SEPARATORS, word):
        name = re.sub(r"^-[A-Za-z]*?m(?=.)", "", piece)
        yield name
        if re.fullmatch(r"\w+(\.\w+)+", name):
            parts = name.split(".")
            yield from ("/".join(parts[:depth]) for depth in range(1, len(parts) + 1))


def named_inputs(manifest: Manifest, paths: Collection[str]) -> list[str]:
    """Those of `paths` that argv may name, in any spelling. In doubt a path is included."""
    named = set()
    for spelling in {spelling for word in manifest.argv for spelling in _spellings(word) if spelling}:
        # A name also counts as it stands, since a `cd` or a search path can lead from it to an input.
        for path in (spelling, _input_path(manifest, spelling)):
            if path is not None:
                named |= {_normal(path + ending) for ending in _ENDINGS}
    return sorted(path for path in named if path in paths)


def missing_scripts(manifest: Manifest, paths: Collection[str]) -> list[str]:
    """The input paths that argv surely names and `paths` lacks. In doubt a path is left out.

    A module may be in the image, and a relative name that is not source may be an output or no file at all.
    """
    missing = []
    for word in manifest.argv:
        if word.startswith("-") or re.search(_SEPARATORS + r"|[*?$]", word):
            continue
        path = _input_path(manifest, word)
        if not path or path in paths:
            continue
        is_script = word.startswith("/input/") or path.lower().endswith(SOURCE_SUFFIXES)
        if is_script and not any(other.startswith(f"{path}/") for other in paths):
            missing.append(path)
    return list(dict.fromkeys(missing))
