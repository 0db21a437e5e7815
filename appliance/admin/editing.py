"""Editing a copy of a config file. `./admin` uses this on the host, so it needs only the standard library."""

import hashlib
import os
import shlex
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from appliance.core.codes import ApplianceError
from appliance.trust.signers import KRL_MAGIC


@dataclass(frozen=True)
class Draft:
    path: Path
    # The digest of the file that it was copied from.
    expected: str

    def edit(self) -> None:
        editor = os.environ.get("VISUAL") or os.environ.get("EDITOR") or "vi"
        # Through the shell, as git does it, since the variable may hold arguments.
        if status := subprocess.call(f"{editor} {shlex.quote(str(self.path))}", shell=True):
            raise ApplianceError(
                f"nothing was saved, since {editor} exited with {status}; $EDITOR names the editor"
            )


def require_text(name: str, data: bytes, program: str) -> None:
    if data.startswith(KRL_MAGIC):
        raise ApplianceError(
            f"{name} is a KRL, which is not text; use `{program} signer revoke`, or redirect `config show` "
            "to a file, change that with `ssh-keygen -k -u` and give it to `config set`"
        )


@contextmanager
def draft_of(name: str, data: bytes, program: str, tell: Callable[[str], object]) -> Iterator[Draft]:
    """A private copy to edit. If the block fails, any changes in it are kept, and the user is told where."""
    require_text(name, data, program)
    descriptor, path = tempfile.mkstemp(prefix="appliance-", suffix=f"-{Path(name).name}")
    with open(descriptor, "wb") as file:
        file.write(data)
    draft = Draft(Path(path), f"sha256:{hashlib.sha256(data).hexdigest()}")
    try:
        yield draft
    except BaseException:
        if draft.path.exists() and draft.path.read_bytes() != data:
            later = shlex.join([program, "config", "set", name, path, f"--expect={draft.expected}"])
            tell(f"your text is kept in {path}. Mend it there, and save it with:\n  {later}")
        else:
            draft.path.unlink(missing_ok=True)
        raise
    draft.path.unlink()
