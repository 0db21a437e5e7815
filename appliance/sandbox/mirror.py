"""Copies of a running job's small files, so that its progress can be seen and outlasts its sandbox."""

import time
from contextlib import suppress
from itertools import accumulate
from pathlib import Path

from appliance.core.results import UNFINISHED
from appliance.core.route import Manifest
from appliance.home.files import remove, write_atomic
from appliance.home.room import require_room
from appliance.sandbox.listing import Ask, JobFile, list_files

MAX_FILE_BYTES, MAX_BYTES, MAX_FILES = 1 << 20, 16 << 20, 100
_REST_SECONDS = 2
# The share of the time that it may take, where a job has very many files.
_SHARE = 0.02


class Mirror:
    def __init__(self, results: Path, manifest: Manifest) -> None:
        self._folder, self._draft, self._manifest = results / UNFINISHED, results / ".mirror", manifest
        self._copied: set[JobFile] = set()
        self._due_at = time.monotonic() + _REST_SECONDS / 2

    def tend(self, ask: Ask) -> None:
        """Bring it up to date, if it is time to. On a full disk it stays as it is."""
        if (started := time.monotonic()) >= self._due_at:
            with suppress(OSError):
                self._update(ask, _chosen(list_files(ask, self._manifest, is_dead=False).files))
            now = time.monotonic()
            self._due_at = now + max(_REST_SECONDS, (now - started) / _SHARE)

    def _update(self, ask: Ask, files: list[JobFile]) -> None:
        self._copied &= set(files)
        wanted = {self._folder / file.path for file in files}
        above = {folder for path in wanted for folder in path.parents}
        for path in list(self._folder.rglob("*")):
            if path not in (above if path.is_dir() else wanted):
                with suppress(NotADirectoryError):
                    remove(path)
        for file in set(files) - self._copied:
            data = b"".join(ask(file.requests()))
            if len(data) == file.size:  # Otherwise the job has just replaced it.
                require_room(self._draft.parent, len(data))
                (path := self._folder / file.path).parent.mkdir(parents=True, exist_ok=True)
                write_atomic(path, data, durable=False, draft=self._draft)
                self._copied.add(file)


def _chosen(files: list[JobFile]) -> list[JobFile]:
    """The small ones that were changed last."""
    small = sorted((file for file in files if file.size <= MAX_FILE_BYTES), key=lambda file: file.modified)
    latest = small[::-1][:MAX_FILES]
    totals = accumulate(file.size for file in latest)
    return [file for file, total in zip(latest, totals, strict=True) if total <= MAX_BYTES]
