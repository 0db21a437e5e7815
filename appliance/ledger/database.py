"""SQLite or PostgreSQL behind one interface: connections, migrations, and what each failure means.

The ledger's own statements are literal SQL, given straight to the driver: a job needs some thirty, and
composing them cost more than running them. SQLAlchemy opens the connections, migrates and copies.
"""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path
from typing import Any

import sqlalchemy
from sqlalchemy import exc

from appliance.core.codes import Code, Refusal, Unavailable
from appliance.ledger.schema import REVISION

# A worker that hangs, or is cut off, must not hold the head's lock against the others for long.
_POSTGRES_OPTIONS = {
    "connect_timeout": 5,
    "tcp_user_timeout": 15_000,
    "keepalives_idle": 5,
    "keepalives_interval": 2,
    "options": "-c synchronous_commit=on -c lock_timeout=20s -c idle_in_transaction_session_timeout=15s",
}
_SQLITE_PASSING = {
    sqlite3.SQLITE_FULL: "disk",
    sqlite3.SQLITE_IOERR: "disk",
    sqlite3.SQLITE_BUSY: "database",
    sqlite3.SQLITE_LOCKED: "database",
}


def damaged(cause: str) -> Refusal:
    return Refusal(
        Code.LEDGER_DAMAGED, f"{cause}; put the ledger back, or run `appliance restore` on a backup"
    )


class Connection:
    """Runs statements in which each `?` stands for a value. Their text holds no value, and no `%`."""

    def __init__(self, opened: sqlalchemy.PoolProxiedConnection, mark: str) -> None:
        self._opened, self._mark = opened, mark
        self.driver: Any = opened.driver_connection

    def run(self, statement: str, *values: object) -> list[Any]:
        """The rows that it gives, as tuples."""
        cursor = self.driver.execute(statement.replace("?", self._mark), values)
        return cursor.fetchall() if cursor.description else []

    def value(self, statement: str, *values: object) -> Any:
        """The first column of the first row, or None if there is none."""
        return rows[0][0] if (rows := self.run(statement, *values)) else None

    def close(self) -> None:
        self._opened.invalidate()


class Database:
    """The file at `path`, or the PostgreSQL database at `url` if there is one."""

    def __init__(self, path: Path, url: str | None = None) -> None:
        self.path, self.is_shared = path, url is not None
        # One connection, used in turn: writes are serial anyway, and a read takes microseconds.
        self._lock, self._is_busy = threading.RLock(), False
        self._kept: Connection | None = None
        self._identity: tuple[int, int] | None = None
        self._current = False
        if url:
            address = sqlalchemy.make_url(url).set(drivername="postgresql+psycopg")
            self._engine = sqlalchemy.create_engine(
                address, connect_args=_POSTGRES_OPTIONS, poolclass=sqlalchemy.NullPool
            )
        else:
            self._engine = sqlalchemy.create_engine(
                "sqlite://", creator=self._open_file, poolclass=sqlalchemy.NullPool
            )
        self._errors = self._engine.dialect.loaded_dbapi

    def _open_file(self) -> sqlite3.Connection:
        # mode=rw: a missing ledger must never be replaced by an empty one.
        uri = f"{self.path.as_uri()}?mode=rw"
        connection = sqlite3.connect(uri, uri=True, timeout=20, isolation_level=None, check_same_thread=False)
        connection.execute("PRAGMA synchronous=FULL")
        return connection

    def _check_file(self) -> None:
        """An open connection goes on working when its file is deleted, replaced or cut short."""
        if self.is_shared:
            return
        try:
            status = self.path.stat()
        except FileNotFoundError:
            raise damaged(f"{self.path} is missing") from None
        inode, size = self._identity or (status.st_ino, 1)
        if status.st_ino != inode or status.st_size < size:
            raise damaged(f"{self.path} was replaced or cut short")
        self._identity = inode, status.st_size

    def _meaning(self, error: BaseException | None, *, is_lost: bool) -> Exception:
        said = " ".join(str(error).split())[:300]
        if not self.is_shared:
            part = _SQLITE_PASSING.get(getattr(error, "sqlite_errorcode", 0) & 0xFF)
        elif is_lost or isinstance(error, self._errors.OperationalError | self._errors.InterfaceError):
            part = "database"
        else:
            part = None
        return (
            Unavailable(part, f"the ledger cannot be used: {said}")
            if part
            else damaged(f"the ledger says: {said}")
        )

    def transaction(self, *, write: bool) -> AbstractContextManager[Connection]:
        """Commits, durably, when the block ends. An older schema is migrated first."""
        self._make_current()
        return self._in_turn(write=write)

    @contextmanager
    def _in_turn(self, *, write: bool) -> Iterator[Connection]:
        with self._lock:
            if self._is_busy:
                raise RuntimeError("transactions do not nest")
            self._check_file()
            try:
                self._is_busy = True
                if not self._kept:
                    self._kept = Connection(self._engine.raw_connection(), "%s" if self.is_shared else "?")
                if write and not self.is_shared:
                    self._kept.run("BEGIN IMMEDIATE")
                yield self._kept
                self._kept.driver.commit()
            except BaseException as error:
                self._roll_back()
                # SQLAlchemy wraps what fails in the queries with which it opens a connection.
                cause = error.orig if isinstance(error, exc.DBAPIError) else error
                if isinstance(cause, self._errors.Error):
                    raise self._meaning(cause, is_lost=not self._kept) from error
                raise
            finally:
                self._is_busy = False

    def _roll_back(self) -> None:
        """A connection that cannot do even this is given up, and the next transaction opens another."""
        try:
            if self._kept:
                self._kept.driver.rollback()
        except self._errors.Error:
            self._disconnect()

    def _disconnect(self) -> None:
        kept, self._kept = self._kept, None
        if kept:
            kept.close()

    @contextmanager
    def _apart(self, *, write: bool) -> Iterator[sqlalchemy.Connection]:
        self._check_file()
        try:
            with self._engine.begin() as connection:
                if not self.is_shared:
                    connection.exec_driver_sql("BEGIN IMMEDIATE" if write else "BEGIN")
                yield connection
        except exc.DBAPIError as error:
            raise self._meaning(error.orig, is_lost=error.connection_invalidated) from error

    @contextmanager
    def bulk(self, *, write: bool) -> Iterator[sqlalchemy.Connection]:
        """A long transaction, on a connection of its own. A read sees one moment, and holds up no writer."""
        self._make_current()
        with self._apart(write=write) as connection:
            if self.is_shared:
                if not write:
                    connection.exec_driver_sql("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ READ ONLY")
                connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = 0")
            yield connection

    def create(self) -> None:
        """Make the tables, in a new file or a database that may be empty."""
        if not self.is_shared:
            self.path.touch(0o600, exist_ok=False)
            with closing(self._open_file()) as connection:
                connection.execute("PRAGMA journal_mode=WAL")
        self._migrate()

    def _make_current(self) -> None:
        if not self._current:
            with self._in_turn(write=False) as connection:
                revision = connection.value("SELECT version_num FROM alembic_version")
            if revision != REVISION:
                self._migrate()
            self._current = True

    def _migrate(self) -> None:
        # Imported here because a worker needs it only on its first start after an upgrade.
        from alembic import command, config, util

        with self._apart(write=True) as connection:
            if self.is_shared:
                connection.exec_driver_sql("SELECT pg_advisory_xact_lock(hashtext('appliance migrations'))")
            options = config.Config(attributes={"connection": connection})
            options.set_main_option(
                "script_location", str(Path(__file__).parent / "migrations").replace("%", "%%")
            )
            try:
                command.upgrade(options, "head")
            except util.CommandError:
                raise Refusal(
                    Code.LEDGER_DAMAGED, "the ledger is from a later version; upgrade the appliance"
                ) from None

    def close(self) -> None:
        with self._lock:
            self._disconnect()
