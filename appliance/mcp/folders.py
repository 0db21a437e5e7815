"""The files that a tool may use: those inside the root folder, and those that the model gives as text."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from appliance.client import ApplianceError, Client, Selection
from appliance.client.transfer import Receiver
from appliance.core.canonical import digest_bytes
from appliance.core.job import FIXED_MTIME, MAX_INPUT_BYTES, Request


@contextmanager
def written(files: dict[str, str]) -> Iterator[Path]:
    """A temporary folder that holds these texts."""
    with tempfile.TemporaryDirectory() as private:
        with Receiver(Path(private), MAX_INPUT_BYTES) as receiver:
            for path, text in files.items():
                receiver.save(path, [data := text.encode()], digest_bytes(data), mtime=FIXED_MTIME)
        yield Path(private)


class Root:
    def __init__(self, path: Path) -> None:
        self.path = path.resolve()

    def inside(self, folder: str) -> Path:
        path = (self.path / folder).resolve() if "\0" not in folder else None
        if path is None or not path.is_relative_to(self.path):
            raise ApplianceError(f"{folder!r} is outside {self.path}, the only folder that this server uses")
        return path

    @contextmanager
    def select(
        self,
        client: Client,
        request: Request,
        files: dict[str, str] | None,
        folder: str,
        out: Path | None = None,
    ) -> Iterator[Selection]:
        """What to send of `files` or of `folder`. `out` is where the results will go."""
        if files and folder:
            raise ApplianceError("give `files` or `folder`, not both")
        if folder:
            yield client.select(self.inside(folder), out=[out] if out else [], request=request)
        else:
            with written(files or {}) as private:
                yield client.select(private, top=private, request=request)
