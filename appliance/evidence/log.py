"""Check the whole log against its checkpoint, and against a checkpoint kept elsewhere."""

import itertools
import tempfile
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from typing import IO

from appliance.client import Client
from appliance.client.waiting import poll
from appliance.core.codes import ApplianceError
from appliance.core.verdict import Record
from appliance.evidence.files import BadEvidence, blaming
from appliance.evidence.trusted import ApplianceKey
from appliance.home.layout import Home
from appliance.ledger import merkle, merkle_proofs
from appliance.ledger.merkle import HASH_BYTES
from appliance.ledger.notes import Checkpoint

CHECKPOINT_WAIT_SECONDS = 5

# Told what is being done, and to how many entries so far.
Watch = Callable[[str, int], None]


def entry_name(index: int) -> str:
    return f"entry {index} (line {index + 1} of log/entries.jsonl)"


def covering_checkpoint(client: Client, key: ApplianceKey, size: int) -> tuple[bytes, Checkpoint]:
    """A checkpoint of at least `size` entries. The worker signs one a moment after each verdict."""
    for _ in poll(CHECKPOINT_WAIT_SECONDS):
        data = client.checkpoint()
        checkpoint = key.open_checkpoint("log/checkpoint", data)
        if checkpoint.size >= size:
            return data, checkpoint
    raise BadEvidence(
        f"{entry_name(checkpoint.size)}: no checkpoint covers it. If the worker was killed, start it and "
        "try again; otherwise the entry was added, or log/checkpoint is an old one"
    )


class Log:
    """The log as it stood at one checkpoint. Its hashes are held in memory, and its entries in `spool`."""

    def __init__(self, client: Client, key: ApplianceKey, spool: IO[bytes], watch: Watch) -> None:
        self._client, self._key, self._spool, self._watch = client, key, spool, watch
        self._frontier: list[bytes] = []
        self._stored = bytearray()
        self.size = 0
        client.require_whole_log()
        # First, so that a fault of the checkpoint is not laid on an entry.
        covering_checkpoint(client, key, 0)
        self._take(client.entries())
        _, self.checkpoint = covering_checkpoint(client, key, self.size)
        if newer := self.checkpoint.size - self.size:
            self._take(itertools.islice(client.entries(self.size), newer))
        if self.size < self.checkpoint.size:
            raise BadEvidence(
                f"{entry_name(self.size)}: is missing: the checkpoint is of {self.checkpoint.size} entries"
            )

    def _naming_faults(self, entries: Iterable[bytes]) -> Iterator[bytes]:
        try:
            yield from entries
        except ApplianceError as error:
            raise BadEvidence(f"{entry_name(self.size)}: cannot be read: {error}") from None

    def _take(self, entries: Iterable[bytes]) -> None:
        for entry in self._naming_faults(entries):
            with blaming(entry_name(self.size)):
                if (claimed := Record.read(entry).log_index) != self.size:
                    raise ValueError(f"was changed, dropped or moved: entry {claimed} stands in its place")
            self._frontier, added = merkle.append(self._frontier, self.size, merkle.leaf_hash(entry))
            self._stored += b"".join(added)
            self._spool.write(entry + b"\n")
            self.size += 1
            self._watch("reading the log", self.size)

    def __iter__(self) -> Iterator[bytes]:
        self._spool.seek(0)
        return (line[:-1] for line in self._spool)

    def _hash_at(self, position: int) -> bytes:
        return bytes(self._stored[position * HASH_BYTES : (position + 1) * HASH_BYTES])

    def leaf(self, index: int) -> bytes:
        return self._hash_at(merkle.stored_count(index))

    def _root_at(self, size: int) -> bytes:
        return merkle.root(merkle_proofs.stored_frontier(self._hash_at, size))

    def _is_proven(self, leaf: bytes, index: int, checkpoint: Checkpoint) -> bool:
        try:
            proof = self._client.inclusion_proof(index, checkpoint.size)
            merkle_proofs.verify_inclusion(leaf, index, checkpoint.size, proof, checkpoint.root)
        except ValueError:
            return False
        return True

    def holds(self, index: int, entry: bytes) -> bool:
        """Whether this is the log's entry of that number, which may be newer than the checkpoint."""
        leaf = merkle.leaf_hash(entry)
        if index < self.size:
            return index >= 0 and self.leaf(index) == leaf
        try:
            return self._is_proven(leaf, index, covering_checkpoint(self._client, self._key, index + 1)[1])
        except BadEvidence:
            return False

    def _goes_wrong_by(self, index: int) -> bool:
        try:
            proof = self._client.consistency_proof(index + 1, self.size)
            merkle_proofs.verify_consistency(
                index + 1, self._root_at(index + 1), self.size, self.checkpoint.root, proof
            )
        except ValueError:
            return True
        return False

    def _first_changed(self) -> int | None:
        """Bisect with the appliance's proofs. None if they fail throughout, and so point at no entry."""
        last = self.size - 1
        try:
            index = bisect_left(range(last), True, key=self._goes_wrong_by)
            sure = index > 0 or last == 0 or self._is_proven(self.leaf(last), last, self.checkpoint)
        except ApplianceError:
            return None
        return index if sure else None

    def check_root(self) -> None:
        if merkle.root(self._frontier) == self.checkpoint.root:
            return
        if self.size and (index := self._first_changed()) is not None:
            raise BadEvidence(f"{entry_name(index)}: was changed: it is not what the checkpoint signs")
        raise BadEvidence(
            "log/entries.jsonl: was changed: it is not what the checkpoint signs, and log/hashes does not "
            "show at which entry"
        )

    def check_hashes(self, home: Home | None) -> None:
        """The file that proofs are made from. A gateway does not serve it, so there one proof is tried."""
        if not self.size:
            return
        if home is None:
            intact = self._is_proven(self.leaf(0), 0, self.checkpoint)
        elif intact := home.hashes.is_file():
            with home.hashes.open("rb") as file:
                intact = file.read(len(self._stored)) == self._stored
        if not intact:
            raise BadEvidence("log/hashes: is missing or was changed: it does not follow from the entries")

    def check_extends(self, name: str, kept: Checkpoint) -> None:
        if kept.size > self.size:
            raise BadEvidence(
                f"{name}: is of {kept.size} entries, and the log has only {self.size}: it was rolled back, "
                "or restored from an earlier backup"
            )
        if self._root_at(kept.size) != kept.root:
            raise BadEvidence(
                f"{name}: the log does not begin with the {kept.size} entries that it signs: the log was "
                "rewritten, or restored from an earlier backup"
            )


def proven_entries(client: Client, watch: Watch) -> Iterator[bytes]:
    """Every entry of the log, once all are shown to be the ones that its checkpoint signs."""
    with tempfile.TemporaryFile() as spool:
        log = Log(client, ApplianceKey(client.identity()), spool, watch)
        log.check_root()
        yield from log
