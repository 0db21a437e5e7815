"""Files that are believed only as far as a signature reaches, and the faults found in them."""

import hashlib
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Self

from pydantic import ValidationError

from appliance.client import Client, NotFound
from appliance.core.codes import ApplianceError
from appliance.core.job import MAX_DEPTH
from appliance.core.model import explain, require_name
from appliance.core.results import is_unfinished
from appliance.core.text import printable
from appliance.home.bounded import join_bounded
from appliance.home.tree import BadTree, Folder, Progress, Skip, open_root, read_listed, survey

MAX_BUNDLE_ENTRIES = 2_000_000
MAX_BUNDLE_BYTES = 1 << 44
MAX_FAULTS_SHOWN = 20
# `attempts/N/input/` and then a job's deepest path.
_MAX_BUNDLE_DEPTH = MAX_DEPTH + 3
_SMALL_BYTES, _MAX_SMALL_FILES = 64 << 10, 100


class BadEvidence(ApplianceError):
    """The evidence does not hold. Each fault starts with the file or entry at fault."""

    def __init__(self, *faults: str) -> None:
        shown = [printable(fault[:3000]) for fault in faults[:MAX_FAULTS_SHOWN]]
        if len(faults) > len(shown):
            shown.append("and more")
        super().__init__("\n".join(shown))
        self.faults = faults


@contextmanager
def blaming(name: str) -> Iterator[None]:
    """Turn a ValueError into a fault of `name`."""
    try:
        yield
    except UnicodeDecodeError:
        raise BadEvidence(f"{name}: is not UTF-8 text; save it as UTF-8") from None
    except ValueError as error:
        cause = explain(error) if isinstance(error, ValidationError) else error
        raise BadEvidence(f"{name}: {cause}") from None


def agree(name: str, found: object, source: str, **wanted: object) -> None:
    """Fail unless each of these fields of `found`, which is the content of `name`, is as `source` has it."""
    for field, value in wanted.items():
        if getattr(found, field) != value:
            raise BadEvidence(f"{name}: {field} is {getattr(found, field)}, but {source} gives {value}")


class Files:
    """A listing and a way to read it. Nothing is opened unless it is both listed and asked for."""

    def __init__(
        self,
        sizes: dict[str, int],
        chunks: Callable[[str], Iterable[bytes]],
        progress: Progress | None = None,
    ) -> None:
        self.sizes, self._chunks, self._progress = sizes, chunks, progress
        self.unread = set(sizes)
        # Whether these are a published job's files, and `prune` has marked them.
        self.is_pruned = False
        self._faults: list[str] = []
        self._done, self._total = 0, sum(sizes.values())

    @classmethod
    def in_memory(cls, files: Mapping[str, bytes]) -> Self:
        return cls({path: len(data) for path, data in files.items()}, lambda path: [files[path]])

    @classmethod
    def in_folder(
        cls, root: Folder, progress: Progress | None = None, folder: str = "", skip: Skip | None = None
    ) -> Self:
        """The regular files under `root`, named as if they were in `folder`. It works on any system."""
        try:
            found = survey(
                root, skip=skip, max_files=MAX_BUNDLE_ENTRIES, max_bytes=MAX_BUNDLE_BYTES, check=_check_depth
            )
        except BadTree as error:
            raise BadEvidence(f"{folder}: {error}" if folder else str(error)) from None
        listed = {folder + file.path: file for file in found.files}
        sizes = {path: file.size for path, file in listed.items()}
        return cls(sizes, lambda path: read_listed(root, listed[path]), progress)

    @classmethod
    @contextmanager
    def published(cls, client: Client, job_id: str, folder: str = "") -> Iterator[Self]:
        """The files of `outbox/jobs/ID`, named as if they were in `folder`."""
        with ExitStack() as stack:
            path = client.home and os.path.join(client.home.jobs, require_name(job_id))
            if path and os.path.isdir(path) and not os.path.islink(path):
                # A dot name at the top is a file that the worker has not finished.
                root = stack.enter_context(open_root(path))
                files = cls.in_folder(root, None, folder, skip=lambda name: name.startswith("."))
            else:
                files = cls._served(client, job_id, folder)
            files.is_pruned = folder + "pruned" in files.sizes
            yield files

    @classmethod
    def _served(cls, client: Client, job_id: str, folder: str) -> Self:
        """The first read fetches the small files too, since a request costs more than their bytes."""
        try:
            sizes = {file.path: file.size for file in client.files(job_id)}
        except NotFound:
            sizes = {}
        # While a job runs, an unfinished file may grow or vanish.
        small = [path for path, size in sizes.items() if size <= _SMALL_BYTES and not is_unfinished(path)]
        del small[_MAX_SMALL_FILES:]
        fetched: dict[str, bytes] = {}

        def chunks(name: str) -> Iterable[bytes]:
            if (path := name.removeprefix(folder)) not in small:
                return client.read(job_id, path)
            if path not in fetched:
                for each, content in zip(small, client.read_many(job_id, small), strict=True):
                    with blaming(folder + each):
                        fetched[each] = join_bounded(content, _SMALL_BYTES)
            return [fetched[path]]

        return cls({folder + path: size for path, size in sizes.items()}, chunks)

    def _stream(self, path: str, limit: int) -> Iterator[bytes]:
        self.unread.discard(path)
        if path not in self.sizes:
            raise BadEvidence(f"{path}: is missing")
        if self.sizes[path] > limit:
            raise BadEvidence(f"{path}: has {self.sizes[path]} bytes, and can have at most {limit}")
        for chunk in self._chunks(path):
            if (limit := limit - len(chunk)) < 0:
                raise BadEvidence(f"{path}: grew while it was being read")
            self._done += len(chunk)
            if self._progress:
                self._progress(self._done, self._total)
            yield chunk

    def read(self, path: str, limit: int) -> bytes:
        return b"".join(self._stream(path, limit))

    def expect(self, path: str, digest: str, limit: int, *, optional: bool = False) -> None:
        """Hash a file. Nothing else hangs on its content, so a fault is kept for `finish` to report."""
        if optional and path not in self.sizes:
            return
        hasher = hashlib.sha256()
        try:
            for chunk in self._stream(path, limit):
                hasher.update(chunk)
        except BadEvidence as error:
            self._faults += error.faults
            return
        if (found := "sha256:" + hasher.hexdigest()) != digest:
            self._faults.append(f"{path}: was changed: its digest is {found}, and the record has {digest}")

    def finish(self) -> None:
        """Fail for each file that was not as expected, and each that nothing accounts for."""
        strays = [f"{path}: was added: no record accounts for it" for path in sorted(self.unread)]
        if self._faults or strays:
            raise BadEvidence(*self._faults, *strays)


def _check_depth(path: str) -> None:
    if path.count("/") >= _MAX_BUNDLE_DEPTH:
        raise ValueError(f"a bundle is at most {_MAX_BUNDLE_DEPTH} levels deep")
