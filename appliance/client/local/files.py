"""A job's files in a home, reached without following a link."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from appliance.client.transfer import safe_parts
from appliance.client.views import Content, NotFound, PublishedFile
from appliance.core.codes import ApplianceError
from appliance.core.model import require_name
from appliance.core.verdict import Admission
from appliance.home.layout import Home
from appliance.home.log import Damaged
from appliance.home.published import read_published
from appliance.home.tree import open_folder, open_under


def _open_under(root: Path, base: str, path: str, offset: int) -> Content:
    """The regular file `root/base/path`, from `offset` to where it ends now."""
    try:
        with open_folder(root) as folder:
            descriptor, status = open_under(folder, "/".join([base, *safe_parts(path)]))
    except OSError as error:
        raise NotFound(f"{path[:200]!r} cannot be read: {error.strerror}") from None
    offset = min(max(offset, 0), status.st_size)
    size = status.st_size - offset
    return Content(size, _chunks(os.fdopen(descriptor, "rb", 0), path, offset, size))


def _chunks(file: BinaryIO, path: str, offset: int, left: int) -> Iterator[bytes]:
    with file:
        file.seek(offset)
        while left:
            if not (chunk := file.read(min(left, 1 << 20))):
                raise ApplianceError(f"{path[:200]!r} shrank while it was being read")
            left -= len(chunk)
            yield chunk


def open_input(home: Home, job_id: str, path: str, offset: int) -> Content:
    folder, base = home.job(job_id), f"{job_id}/input"
    if folder.pruned.exists():
        raise NotFound(f"the files of {job_id} have been pruned")
    if not folder.input.is_dir():
        # It may be settled, and leave the queue, just before it is opened.
        with suppress(NotFound):
            return _open_under(home.queue, base, path, offset)
    return _open_under(home.jobs, base, path, offset)


def open_published(home: Home, job_id: str, path: str, offset: int) -> Content:
    try:
        return _open_under(home.jobs, require_name(job_id), path, offset)
    except NotFound as error:
        with suppress(Damaged):
            if (admission := read_published(home, home.job(job_id).admission, Admission)) and admission.held:
                raise NotFound(f"{error}. The results of {job_id} are held, but for those released") from None
        raise


def list_published(home: Home, job_id: str) -> list[PublishedFile]:
    root, found = home.job(job_id).path, []
    for folder, _, names in os.walk(root):
        for path in (Path(folder, name) for name in names):
            with suppress(FileNotFoundError):
                found.append(PublishedFile(path=path.relative_to(root).as_posix(), size=path.lstat().st_size))
    # A dot name at the top is a file that the worker has not finished.
    return sorted((file for file in found if file.path[0] != "."), key=lambda file: file.path)
