"""SQLite or PostgreSQL behind one interface: connections, transactions and migrations.

The ledger's own statements are literal SQL, given straight to the driver: a job needs some thirty, and
composing them cost more than running them. SQLAlchemy opens the connections, migrates and copies.

On PostgreSQL no setting, lock or prepared statement outlives its transaction, so a pooler may stand between.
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
from appliance.ledger import failures
from appliance.ledger.failures import damaged
from appliance.ledger.schema import REVISION

# The URL's own parameters override these.
_CONNECTION_DEFAULTS = {
    "connect_timeout": "5",
    "tcp_user_timeout": "15000",
    "keepalives_idle": "5",
    "keepalives_interval": "2",
}


def _at_most(setting: str, seconds: int) -> str:
    own = f"extract(epoch FROM nullif(current_setting('{setting}'), '0')::interval)"
    return f"set_config('{setting}', (1000 * least({own}, {seconds}))::int::text, true)"


# Each transaction begins with this, which says whether the server is read-only. A spend must be durable, and
# a worker that hangs must not hold the head's lock for long. Stricter settings of the URL or the server stay.
_BEGIN_POSTGRES = f"""SELECT current_setting('transaction_read_only')::bool,
    set_config(
        'synchronous_commit',
        CASE current_setting('synchronous_commit') WHEN 'remote_apply' THEN 'remote_apply' ELSE 'on' END,
        true
    ),
    {_at_most("lock_timeout", 20)},
    {_at_most("idle_in_transaction_session_timeout", 15)}"""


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
                address.set(query={**_CONNECTION_DEFAULTS, **address.query}),
                connect_args={"prepare_threshold": None},
                isolation_level="READ COMMITTED",
                poolclass=sqlalchemy.NullPool,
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

    def _meaning(self, error: BaseException) -> BaseException:
        """A driver's error as `Unavailable` or `LEDGER_DAMAGED`. Any other error is returned as it is."""
        cause = error.orig if isinstance(error, exc.DBAPIError) else error
        if not (cause and isinstance(cause, self._errors.Error)):
            return error
        return failures.of_postgres(cause, self._errors) if self.is_shared else failures.of_sqlite(cause)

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
            is_read_only = False
            try:
                self._is_busy = True
                if not self._kept:
                    self._kept = Connection(self._engine.raw_connection(), "%s" if self.is_shared else "?")
                if self.is_shared:
                    is_read_only = self._kept.value(_BEGIN_POSTGRES)
                elif write:
                    self._kept.run("BEGIN IMMEDIATE")
                if write and is_read_only:
                    raise failures.read_only()
                yield self._kept
                self._kept.driver.commit()
            except BaseException as error:
                self._roll_back()
                meaning = self._meaning(error)
                if is_read_only and isinstance(meaning, Refusal) and meaning.code is Code.LEDGER_DAMAGED:
                    meaning = failures.read_only()  # A standby may only be behind.
                if isinstance(meaning, Unavailable) and meaning.part == "database":
                    self._disconnect()  # This connection may stay read-only, where a new one would not be.
                if meaning is error:
                    raise
                raise meaning from error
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
                elif not write:
                    connection.exec_driver_sql("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ READ ONLY")
                if self.is_shared and connection.exec_driver_sql(_BEGIN_POSTGRES).scalar() and write:
                    raise failures.read_only()
                yield connection
        except exc.DBAPIError as error:
            raise self._meaning(error) from error

    @contextmanager
    def bulk(self, *, write: bool) -> Iterator[sqlalchemy.Connection]:
        """A long transaction, on a connection of its own. A read sees one moment, and holds up no writer."""
        self._make_current()
        with self._apart(write=write) as connection:
            if self.is_shared:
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
                    Code.LEDGER_DAMAGED, "the ledger is from a later version", "upgrade the appliance"
                ) from None

    def close(self) -> None:
        with self._lock:
            self._disconnect()
