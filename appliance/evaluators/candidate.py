"""From what a search proposes to a candidate's folder."""

import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from appliance.client.transfer import safe_parts
from appliance.core.codes import ApplianceError
from appliance.home.tree import blaming, snapshot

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
def folder_of(candidate: Candidate, template: Path | None, filename: str) -> Iterator[Path]:
    """A private folder with the template's files, and the candidate's over them."""
    with TemporaryDirectory(prefix="appliance-candidate-") as scratch:
        folder = Path(scratch, "input")
        if template:
            snapshot(template, folder)
        if isinstance(candidate, os.PathLike) and os.path.isdir(candidate):
            snapshot(Path(candidate), own := Path(scratch, "own"))
            shutil.copytree(own, folder, dirs_exist_ok=True)
        else:
            _write(_files_of(candidate, filename), folder)
        if not folder.is_dir():
            raise ApplianceError("the candidate has no files")
        yield folder
