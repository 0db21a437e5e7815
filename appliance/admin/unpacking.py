"""Checking a backup, and copying its files into a home."""

import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from io import BytesIO
from pathlib import Path
from typing import BinaryIO

from appliance.admin.backup import MANIFEST, PRIVATE, Backup, take_stock
from appliance.admin.meter import Meter
from appliance.core.codes import ApplianceError
from appliance.home import guarded
from appliance.home.config import write_config
from appliance.home.layout import Home
from appliance.home.queue import REQUEST_FILE
from appliance.home.tree import open_folder, open_under


class Source:
    """A backup's folder. A path is a key of `backup.items`."""

    def __init__(self, folder: Path, meter: Meter) -> None:
        """Refuses unless every file is as it was when the backup was made."""
        self.folder, self._meter = folder, meter
        try:
            self.backup = Backup.read((folder / MANIFEST).read_bytes())
        except (FileNotFoundError, NotADirectoryError):
            raise ApplianceError(
                f"{folder} is not a backup, or was never finished: it has no {MANIFEST}"
            ) from None
        except ValueError:
            raise ApplianceError(f"{folder / MANIFEST} is damaged, or from a later version") from None
        found = take_stock(folder, meter)
        for path, item in self.backup.items.items():
            # Some ways of carrying a folder drop its empty folders.
            is_changed = item.digest and (path not in found or found[path].digest != item.digest)
            if is_changed or not _is_inside(path):
                raise ApplianceError(f"the backup's {path!r} is missing or changed, so nothing was restored")

    def files(self, under: str) -> list[str]:
        return [path for path, item in self.backup.items.items() if item.digest and path.startswith(under)]

    def read(self, path: str) -> bytes:
        self._copy(path, data := BytesIO())
        return data.getvalue()

    def _copy(self, path: str, target: BinaryIO) -> None:
        """It is hashed again, since the backup's folder need not be root's."""
        hasher = hashlib.sha256()
        with open_folder(self.folder) as folder, open(open_under(folder, path)[0], "rb") as source:
            while chunk := source.read(1 << 20):
                hasher.update(chunk)
                self._meter.add(target.write(chunk))
        if f"sha256:{hasher.hexdigest()}" != self.backup.items[path].digest:
            raise ApplianceError(f"the backup's {path!r} changed while it was being restored; restore again")

    def unpack(self, home: Home, owner: tuple[int, int], is_left_out: Callable[[str], bool]) -> None:
        """All but `config/`, with the modes and times of the manifest."""
        # Agents can write the queue, so its entries are made where they cannot reach.
        with guarded.private_folder(home, home.queue) as queue:
            parts = {"queue": queue, "outbox": home.outbox, PRIVATE: home.state}
            for path, item in self.backup.items.items():
                part, *names = path.split("/")
                if not names or part not in parts or is_left_out(path):
                    continue
                target = home.ledger if path == f"{PRIVATE}/ledger.db" else parts[part].joinpath(*names)
                if item.digest:
                    self._unpack_file(path, target)
                else:
                    target.mkdir(exist_ok=True)
                target.chmod(0o775 if part == "queue" and not item.digest else item.mode)
                if part == "queue":
                    os.chown(target, *owner)
            for entry in queue.iterdir():
                if request := self.backup.items.get(f"queue/{entry.name}/{REQUEST_FILE}"):
                    os.utime(entry, ns=(request.modified_ns, request.modified_ns))  # Its place in lists.
                with suppress(OSError):  # an agent has taken the id meanwhile
                    entry.rename(home.queue / entry.name)

    def _unpack_file(self, path: str, target: Path) -> None:
        try:
            with target.open("wb") as copy:
                self._copy(path, copy)
        except ApplianceError:
            target.unlink()
            raise
        modified = self.backup.items[path].modified_ns
        os.utime(target, ns=(modified, modified))

    def install_config(self, home: Home, files: dict[str, bytes]) -> None:
        """Write these files of `config/`. Each file and folder gets the mode and the group that it had."""
        for path, item in self.backup.items.items():
            if path.startswith("config/") and not item.digest:
                (home.root / path).mkdir(exist_ok=True)
                (home.root / path).chmod(item.mode)
                os.chown(home.root / path, 0, self.backup.config_groups.get(path, 0))
        for name, data in files.items():
            known = self.backup.items.get(path := f"config/{name}")
            write_config(home, home.root / path, data, known.mode if known else 0o644)
            os.chown(home.root / path, 0, self.backup.config_groups.get(path, 0))


def _is_inside(path: str) -> bool:
    part, *names = path.split("/")
    return part in ("config", "queue", "outbox", PRIVATE) and ".." not in names
