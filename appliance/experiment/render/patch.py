"""The patch between two methods of a climb, from files that are checked against their digests."""

import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from appliance.client import Client, NotFound
from appliance.core.codes import ApplianceError
from appliance.core.job import File
from appliance.experiment.render.patch_format import Version, file_patch
from appliance.experiment.results.methods import Method
from appliance.experiment.results.recorded import Unreadable, checked

# Both versions of a changed file are held in memory.
MAX_FILE_BYTES = 128 << 20


def _stored(folder: Path, file: File) -> Path:
    """By digest, since a method's own names may not suit this machine."""
    return folder / file.digest.rpartition(":")[2]


def _store(client: Client, method: Method, files: Iterable[File], folder: Path) -> None:
    wanted = [method.placed(file) for file in files]
    contents = client.read_many(method.job_id, [file.path for file in wanted], inputs=True)
    for file in wanted:
        which = f"{file.path[:200]!r} of {method.name} ({method.job_id})"
        try:
            _stored(folder, file).write_bytes(checked(file, next(contents), MAX_FILE_BYTES))
        except NotFound:
            raise NotFound(
                f"no patch can be made: {which} is gone. Pruning keeps only a climb's plan and its winner"
            ) from None
        except Unreadable as fault:
            raise ApplianceError(f"no patch can be made from {which}: {fault}") from None


def make_patch(client: Client, old: Method, new: Method) -> Iterator[bytes]:
    """What `git apply` takes to turn `old` into `new`, in pieces that each end a line.

    Every file is read and checked before the first piece, so a fault leaves no partial patch.
    """
    before, after = old.files(client), new.files(client)
    paths = sorted(path for path in before.keys() | after.keys() if before.get(path) != after.get(path))
    with tempfile.TemporaryDirectory(prefix="appliance-diff-") as scratch:
        folder = Path(scratch)

        def version(file: File | None) -> Version | None:
            return Version(_stored(folder, file).read_bytes(), file.executable) if file else None

        for method, files in (old, before), (new, after):
            _store(client, method, (files[path] for path in paths if path in files), folder)
        for path in paths:
            yield from file_patch(path, version(before.get(path)), version(after.get(path)))
