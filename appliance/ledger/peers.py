"""Several workers on one PostgreSQL ledger: who is alive, who holds which image, who has claimed what.

A claim only saves work. That nothing runs twice rests on the spend.
"""

import os
import time
from collections.abc import Collection, Iterable

from appliance.ledger.database import Database


class Dead:
    """Workers that fell silent. `in` asks the database again, since one may have just been restarted.

    So whatever was seen of a worker before `in` said yes belongs to its life before the silence.
    """

    def __init__(self, database: Database, last_beats: dict[str, str]) -> None:
        self._database, self.last_beats = database, last_beats

    def __contains__(self, name: object) -> bool:
        if name not in self.last_beats:
            return False
        with self._database.transaction(write=False) as connection:
            beat = connection.value("SELECT beat FROM workers WHERE name = ?", name)
        return bool(beat == self.last_beats[str(name)])


class Peers:
    def __init__(self, database: Database, name: str) -> None:
        self._database, self._name = database, name
        self._images: dict[str, frozenset[str]] = {}
        # Each worker's latest beat, and when we first saw it. No two hosts' clocks are ever compared.
        self._beats: dict[str, tuple[str, float]] = {}
        self._heard_at = 0.0
        self.dead = Dead(database, {})

    def beat(self, images: Iterable[str] | None, lease_seconds: int) -> None:
        """Say that we live and, if known, what we hold, and note who has been silent for a whole lease."""
        self.dead = Dead(self._database, {})
        held = None if images is None else " ".join(sorted(images))
        with self._database.transaction(write=True) as connection:
            connection.run(
                "INSERT INTO workers (name, beat, images) VALUES (?, ?, coalesce(?, '')) ON CONFLICT (name) "
                "DO UPDATE SET beat = excluded.beat, images = coalesce(?, workers.images)",
                self._name,
                os.urandom(8).hex(),
                held,
                held,
            )
            rows = connection.run("SELECT name, beat, images FROM workers")
        now = time.monotonic()
        # While we could not reach the database, perhaps they could not either.
        earlier = self._beats if now - self._heard_at < lease_seconds * 2 / 3 else {}
        self._heard_at = now
        self._images = {name: frozenset(listed.split()) for name, _, listed in rows}
        self._beats = {
            name: seen if (seen := earlier.get(name)) and seen[0] == beat else (beat, now)
            for name, beat, _ in rows
        }
        silent = {name: beat for name, (beat, since) in self._beats.items() if now - since > lease_seconds}
        self.dead = Dead(self._database, silent)

    def silent_seconds(self, name: str) -> float:
        """For how long we have seen no new beat of a worker."""
        return time.monotonic() - seen[1] if (seen := self._beats.get(name)) else 0

    def is_for_another(self, images: Collection[str]) -> bool:
        """Whether we lack one of these images, and another worker has them all."""
        holders = {name for name, held in self._images.items() if held.issuperset(images)}
        return bool(holders) and self._name not in holders

    def claim(self, claim: str) -> bool:
        with self._database.transaction(write=True) as connection:
            connection.run(
                "INSERT INTO claims (claim, worker) VALUES (?, ?) ON CONFLICT DO NOTHING", claim, self._name
            )
            return bool(connection.value("SELECT worker FROM claims WHERE claim = ?", claim) == self._name)

    def release(self, claim: str) -> None:
        with self._database.transaction(write=True) as connection:
            connection.run("DELETE FROM claims WHERE claim = ? AND worker = ?", claim, self._name)

    def release_stale(self, held: Collection[str]) -> None:
        """Drop the claims of dead workers, and those of ours that are not in `held`."""
        with self._database.transaction(write=True) as connection:
            connection.run(
                "DELETE FROM claims WHERE worker = ANY(?) OR (worker = ? AND claim != ALL(?))",
                list(self.dead.last_beats),
                self._name,
                list(held),
            )
