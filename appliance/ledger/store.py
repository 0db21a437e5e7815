"""Opening the ledger. No transaction begins on one that has lost something it published."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from appliance.home.layout import Home
from appliance.ledger import keys, notes, rollback
from appliance.ledger.database import Database
from appliance.ledger.failures import damaged
from appliance.ledger.transaction import Transaction, new_audience


class Ledger:
    """Failures are `Unavailable` if they may pass, and otherwise `LEDGER_DAMAGED`."""

    def __init__(self, home: Home, url: str | None = None) -> None:
        self.database = Database(home.ledger, url)
        self._home = home
        try:
            self.key = keys.load(home.key.read_bytes())
        except FileNotFoundError:
            raise damaged(f"{home.key} is missing (a new home needs `appliance init`)") from None
        except ValueError as error:
            raise damaged(f"{home.key}: {error}") from None
        self.verifier_key = keys.verifier_key(self.key)
        self._known: tuple[bytes, notes.Checkpoint | None] = (b"", None)
        # While the published log is damaged: the size and root of the ledger that passed the long check.
        self._examined: tuple[int, bytes | None] | None = None

    def create(self) -> None:
        self.database.create()
        with self.database.transaction(write=True) as connection:
            connection.run(
                "INSERT INTO head (id, size, length, audience, frontier) VALUES (1, 0, 0, ?, ?)",
                new_audience(),
                b"",
            )

    def sign_checkpoint(self, size: int, root: bytes) -> bytes:
        note = notes.sign_checkpoint(self.key, size, root)
        self._known = note, notes.Checkpoint(keys.origin(self.key.public_key()), size, root)
        return note

    def published_checkpoint(self) -> notes.Checkpoint | None:
        """None if the outbox holds no signed note: it is new, or the file is lost, blank or cut short."""
        try:
            note = self._home.checkpoint.read_bytes().rstrip(b"\0")
        except FileNotFoundError:
            return None
        if b"\n\n" not in note or not note.endswith(b"=\n"):
            return None
        if (known := self._known)[0] != note:
            try:
                known = self._known = note, notes.open_checkpoint(note, self.verifier_key)
            except ValueError as error:
                raise damaged(f"{self._home.checkpoint} is not this ledger's: {error}") from None
        return known[1]

    @contextmanager
    def _transaction(self, *, write: bool) -> Iterator[Transaction]:
        # Read first: whatever was published by now was committed before this transaction began.
        checkpoint = self.published_checkpoint()
        with self.database.transaction(write=write) as connection:
            # On SQLite a write already holds the whole file.
            transaction = Transaction(connection, lock_head=write and self.database.is_shared)
            self._check_extends(transaction, checkpoint)
            yield transaction

    def _check_extends(self, transaction: Transaction, checkpoint: notes.Checkpoint | None) -> None:
        """A checkpoint vouches for the entries that it covers. The rest are compared one by one."""
        home, vouched = self._home, checkpoint.size if checkpoint else 0
        if checkpoint:
            rollback.check_root(transaction, checkpoint.size, checkpoint.root)
        if checkpoint and not rollback.is_cut_short(home, transaction, vouched):
            rollback.check_log_from(home, transaction, vouched)
            self._examined = None
        elif self._examined:
            rollback.check_root(transaction, *self._examined)
        else:
            # The log is about to be rebuilt, which would wipe out these traces of a rollback.
            rollback.check_log_from(home, transaction, vouched)
            rollback.check_copies_from(home, transaction, vouched)
            self._examined = transaction.size, transaction.root_at(transaction.size)

    def reading(self) -> AbstractContextManager[Transaction]:
        return self._transaction(write=False)

    def writing(self) -> AbstractContextManager[Transaction]:
        return self._transaction(write=True)

    def close(self) -> None:
        self.database.close()
