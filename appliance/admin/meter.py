"""Copying a home's files, with one count of the bytes for a progress line."""

import os
from pathlib import Path

from appliance.core.job import File
from appliance.home import guarded
from appliance.home.datasets import MAX_BYTES, MAX_FILES
from appliance.home.layout import Home
from appliance.home.room import require_room
from appliance.home.tree import Progress, snapshot


class Meter:
    """Adds up the bytes of many files for one `Progress`."""

    def __init__(self, progress: Progress | None) -> None:
        self._progress, self._done = progress, 0

    def add(self, size: int) -> None:
        self._done += size
        if self._progress:
            self._progress(self._done, 0)

    def copy(self, home: Home, source: Path, target: Path, limit: int | None = None) -> None:
        """Copy a file of the home, as long as it is now, or its first `limit` bytes."""
        with guarded.open_file(home, source) as file:
            found = os.fstat(file.fileno())
            left = found.st_size if limit is None else min(found.st_size, limit)
            target.parent.mkdir(parents=True, exist_ok=True)
            require_room(target.parent, left)
            with target.open("wb") as copy:
                os.fchmod(copy.fileno(), found.st_mode & 0o755)
                while chunk := file.read(min(left, 1 << 20)):
                    left -= len(chunk)
                    self.add(copy.write(chunk))

    def copy_tree(self, home: Home, source: Path, target: Path) -> list[File]:
        """Copy a folder of the home, and list its files."""
        counted = 0

        def count(done: int, total: int) -> None:
            nonlocal counted
            if not done:
                require_room(target.parent, total)
            self.add(done - counted)
            counted = done

        with guarded.folder(home, source.parent) as parent:
            return snapshot(
                source.name, target, parent=parent, progress=count, max_files=MAX_FILES, max_bytes=MAX_BYTES
            )
