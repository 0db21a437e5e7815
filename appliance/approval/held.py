"""One private, decrypted copy of a run's held results, and the receipt for exactly some of those files.

The receipt binds the verdict, and the verdict the commitments, which are computed here from the bytes
that are shown. So whatever a gateway sends, only a file that was shown can be published.
"""

import re
import shutil
import tempfile
from collections.abc import Collection, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import IO, Any, Self

import pyrage  # type: ignore[import-untyped]

from appliance.approval import drafts
from appliance.approval.screen import quote, some
from appliance.approval.seen import require_same_as_before
from appliance.client import Client
from appliance.client.transfer import Receiver
from appliance.client.views import JobState
from appliance.client.waiting import poll
from appliance.core.canonical import digest_bytes
from appliance.core.codes import ApplianceError, Code, Refusal
from appliance.core.held import MAX_RELEASED_FILES, Inventory
from appliance.core.job import Job
from appliance.core.published import Identity
from appliance.core.receipt import MAX_RECEIPT_BYTES, SignedReceipt, parse_receipt
from appliance.core.results import find_named
from appliance.core.verdict import HeldFile, Verdict
from appliance.home.chunks import ChunkReader
from appliance.home.room import require_room
from appliance.home.tree import Progress

_COPY = "held.age"
_COPY_WAIT_SECONDS = 5
# A job or an inventory that lists the most files, with the longest paths.
_MAX_LIST_BYTES = 256 << 20
_CHUNK = 1 << 20


def _not_bound(job_id: str, cause: str) -> Refusal:
    return Refusal(
        Code.RELEASE_NOT_BOUND_TO_THESE_RESULTS,
        f"what was sent is NOT the held results of {job_id}: {cause}. Nothing was signed",
    )


def require_held(client: Client, job_id: str) -> JobState:
    state = client.state(job_id)
    if not (state.verdict and state.verdict.held):
        cause = "its results are not held" if state.admission and state.verdict else f"it is {state.phase}"
        raise Refusal(Code.NO_HELD_RESULTS, f"{job_id} has nothing to release: {cause}")
    return state


def _copy_size(client: Client, job_id: str) -> int:
    for _ in poll(_COPY_WAIT_SECONDS):
        sizes = {file.path: file.size for file in client.files(job_id)}
        if _COPY in sizes:
            return sizes[_COPY]
        if "pruned" in sizes:
            raise Refusal(Code.NO_HELD_RESULTS, f"the results of {job_id} have been pruned")
    raise ApplianceError(
        f"there is no encrypted copy of the results of {job_id} to be had. Over a URL it takes an operator's "
        "token. A running worker makes it anew when the readers change, and its log says if it cannot"
    )


def _decrypt(
    client: Client, job_id: str, identities: list[Any], plain: IO[bytes], size: int, progress: Progress | None
) -> None:
    def chunks() -> Iterator[bytes]:
        done = 0
        for chunk in client.read(job_id, _COPY):
            # Not exactly `size`: a copy that has just been made anew has a header of another length.
            if (done := done + len(chunk)) > 2 * size:
                raise _not_bound(job_id, "it is longer than it was listed")
            if progress:
                progress(done, size)
            yield chunk

    source = ChunkReader(chunks())
    try:
        pyrage.decrypt_io(source, plain, identities)
    except (pyrage.DecryptError, OSError) as error:
        raise source.fault or ApplianceError(
            f"the results of {job_id} cannot be decrypted ({error}). Either your key is not among the "
            "readers, which the admin's `appliance reader list` shows, or the copy is damaged"
        ) from None
    plain.seek(0)


def _unpack(plain: IO[bytes], verdict: Verdict, folder: Path) -> Inventory:
    """Write the files, if they are the ones that the verdict commits to. Raises ValueError."""
    try:
        inventory = Inventory.read(plain.readline(_MAX_LIST_BYTES))
    except ValueError:
        raise ValueError("it does not begin with a list of files") from None
    if inventory.commitments().to_digest() != verdict.commitments:
        raise ValueError("its files are not the ones that the verdict commits to")

    def chunks(left: int) -> Iterator[bytes]:
        while chunk := plain.read(min(left, _CHUNK)):
            left -= len(chunk)
            yield chunk

    try:
        with Receiver(folder, sum(file.size for file in inventory.files)) as receiver:
            for file in inventory.files:
                receiver.save(file.path, chunks(file.size), file.digest)
    except ApplianceError as error:
        raise ValueError(str(error)) from None
    return inventory


@dataclass(frozen=True)
class HeldResults:
    """`released` and `signers_needed` are only as the other side tells them. The worker decides on both."""

    job: Job
    verdict: Verdict
    verdict_digest: str
    inventory: Inventory
    folder: Path
    identity: Identity
    released: frozenset[str]
    signers_needed: int

    @classmethod
    def take(
        cls,
        client: Client,
        job_id: str,
        folder: Path,
        identities: list[Any],
        progress: Progress | None = None,
    ) -> Self:
        """Decrypt a run's results into the new folder `folder`, and check them against its verdict."""
        state, identity, size = require_held(client, job_id), client.identity(), _copy_size(client, job_id)
        leaf = client.read_bytes(job_id, "verdict.json").removesuffix(b"\n")
        then = parse_receipt(client.read_bytes(job_id, "receipt", MAX_RECEIPT_BYTES)).receipt.routes.values()
        routes = [*then, *(identity.routes[route.name] for route in then if route.name in identity.routes)]
        require_room(folder.parent, 2 * size)
        try:
            verdict, job = (
                Verdict.read(leaf),
                Job.read(client.read_bytes(job_id, "job.json", _MAX_LIST_BYTES)),
            )
            if (verdict.job_id, job.id, verdict.job_digest) != (job_id, job_id, job.to_digest()):
                raise ValueError("the verdict is another job's")
            with tempfile.TemporaryFile(dir=folder.parent) as plain:
                _decrypt(client, job_id, identities, plain, size, progress)
                inventory = _unpack(plain, verdict, folder)
        except ValueError as error:
            raise _not_bound(job_id, str(error)[:1000]) from None
        require_same_as_before(client, job_id, digest_bytes(leaf))
        released = frozenset(file.path for file in state.results)
        signers = max((route.signers for route in routes), default=1)
        return cls(job, verdict, digest_bytes(leaf), inventory, folder, identity, released, signers)

    def named(self, name: str) -> list[HeldFile]:
        """The file of this path, or those in the folder of this path. `output/` may be left off."""
        if found := find_named(sorted(self.inventory.files, key=lambda file: file.path), name):
            return found
        held = some([quote(file.path) for file in self.inventory.files])
        raise ApplianceError(f"{self.job.id} has no held file {quote(name)}. It has {held}")

    def choose(self, names: Collection[str]) -> list[HeldFile]:
        """The files that these name or, with no name, every file.

        Those that are said to be released stay in. Otherwise a gateway could keep a file out of the command
        that reads, and let it into the one that signs.
        """
        files = [file for name in names for file in self.named(name)] if names else self.inventory.files
        chosen = {file.path: file for file in files}
        if self.released.issuperset(chosen):
            raise ApplianceError(f"all of that has been released; `appliance fetch {self.job.id}` gets it")
        if len(chosen) > MAX_RELEASED_FILES:
            raise ApplianceError(
                f"that is {len(chosen)} files, and one release takes at most {MAX_RELEASED_FILES}; "
                "choose some files or folders with --file, and release the others next"
            )
        return list(chosen.values())

    def draft(self, files: list[HeldFile], now: datetime, seconds: int) -> SignedReceipt:
        terms = {
            "verdict_index": self.verdict.log_index,
            "verdict_digest": self.verdict_digest,
            "commitments": sorted(file.commitment for file in files),
        }
        return drafts.draft(
            self.identity,
            now,
            seconds,
            kind="release",
            job_id=self.job.id,
            job_digest=self.job.to_digest(),
            routes={},
            max_wall_seconds=0,
            release=terms,
        )

    def chosen_by(self, first: SignedReceipt, now: datetime) -> list[HeldFile]:
        """The files that another operator's receipt would publish, if it is for exactly these results."""
        drafts.check_first(first.receipt, self.identity, now, "release", self.job)
        terms = first.receipt.release
        assert terms
        try:
            if terms.verdict_digest != self.verdict_digest:
                raise ValueError("it names another verdict")
            return self.inventory.chosen(terms.commitments)
        except ValueError as error:
            raise Refusal(
                Code.RELEASE_NOT_BOUND_TO_THESE_RESULTS, f"the receipt's commitments: {error}"
            ) from None

    def save(self, target: Path) -> str:
        """Copy every file to a new folder, which only this user can open, and git and senders pass over.

        Returns what to tell the operator.
        """
        try:
            target.mkdir(0o700, parents=True)
        except FileExistsError:
            raise ApplianceError(f"{target} is already there; name a new folder") from None
        (target / ".gitignore").write_bytes(b"*\n")
        renamed = []
        with ExitStack() as undo:
            undo.callback(shutil.rmtree, target)
            for file in self.inventory.files:
                if (path := _inert(file.path)) != file.path:
                    renamed.append(quote(path))
                try:
                    (target / path).parent.mkdir(parents=True, exist_ok=True)
                    # On a disk that ignores letter case, one file must not take another's place.
                    (target / path).touch(exist_ok=False)
                    shutil.copyfile(self.folder / file.path, target / path)
                except OSError as error:
                    raise ApplianceError(f"nothing was saved: {quote(path)}: {error.strerror}") from None
            undo.pop_all()
        said = (
            f"The held files are in {target}. A job made them, so open them with care, and then delete them."
        )
        return f"{said} So that no tool obeys them, these got a `_`: {some(renamed)}" if renamed else said


def _inert(path: str) -> str:
    """Git, editors and shells run commands from dot files, and git from any folder that has a `HEAD`."""
    return "/".join(f"_{part}" if re.match(r"(?i)_*(\.|head\Z)", part) else part for part in path.split("/"))
