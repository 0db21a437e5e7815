"""From what a search proposes to a candidate's folder."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from appliance.client import Selection
from appliance.client.selection import check_candidate
from appliance.client.transfer import safe_parts
from appliance.core.codes import ApplianceError
from appliance.home.tree import blaming

Files = Mapping[str, str | bytes]
Candidate = str | bytes | os.PathLike[str] | Files


def _files_of(candidate: Candidate, filename: str) -> Files:
    # Text is never read as a path: a model that wrote a file's name would have that file published.
    if isinstance(candidate, str) and os.path.exists(candidate):
        raise ApplianceError(
            f"{candidate[:200]!r} names a file or folder, but a str is taken as source text; pass a Path"
        )
    if isinstance(candidate, str | bytes):
        return {filename: candidate}
    if isinstance(candidate, os.PathLike):
        with blaming(os.fspath(candidate)):
            return {filename: Path(candidate).read_bytes()}
    if not isinstance(candidate, Mapping):
        raise ApplianceError(
            f"a candidate is a text, a Path or a mapping of files, not {type(candidate).__name__}"
        )
    return candidate


def _write(files: Files, folder: Path) -> None:
    for name, content in files.items():
        if not isinstance(content, str | bytes):
            raise ApplianceError(f"the file {name!r} should be str or bytes, not {type(content).__name__}")
        path = folder.joinpath(*safe_parts(name))
        with blaming(name):
            path.parent.mkdir(parents=True, exist_ok=True)
            # Half a character in a model's reply is that candidate's failure, and not the search's.
            path.write_bytes(content.encode(errors="surrogatepass") if isinstance(content, str) else content)


@contextmanager
def assemble(
    candidate: Candidate,
    template: Path | None,
    filename: str,
    choose: Callable[[Path, Path | None], Selection],
) -> Iterator[Selection]:
    """A private copy of what is sent of the template, with the candidate's files over it.

    `choose` takes a folder and the `top` of `Client.select`.
    """
    with TemporaryDirectory(prefix="appliance-candidate-") as scratch:
        if isinstance(candidate, os.PathLike) and os.path.isdir(candidate):
            check_candidate(own := choose(Path(candidate), None))
        else:
            if not (files := _files_of(candidate, filename)) and not template:
                raise ApplianceError("the candidate has no files")
            (written := Path(scratch, "own")).mkdir()
            _write(files, written)
            own = choose(written, written)
        own.snapshot(folder := Path(scratch, "input"))
        if template:
            # A file that is left out of the candidate must not be scored as the template's of that name.
            fixed, taken = choose(template, None), {*own.paths, *own.left_out}
            replace(fixed, files=[file for file in fixed.files if file.path not in taken]).snapshot(folder)
        yield Selection.assembled(folder)
