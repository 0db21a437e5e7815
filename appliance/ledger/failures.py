"""What a database's error means: the ledger is damaged, or work must wait for it."""

import sqlite3
from typing import Any

from appliance.core.codes import Code, Refusal, Unavailable

# SQLite's primary result codes that may pass, each with the part to blame. Any other is damage.
_SQLITE_PASSING = {
    **dict.fromkeys((sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR), "disk"),
    **dict.fromkeys(
        (
            *(sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_PROTOCOL, sqlite3.SQLITE_NOMEM),
            *(sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_PERM),
        ),
        "database",
    ),
}
# The SQLSTATEs, by prefix, that are about what is stored: a bad value, a broken constraint, a missing schema,
# table or column, and a corrupt page or index. Any other is about the server, a pooler or the way to them.
_POSTGRES_DAMAGE = ("22", "23", "3F", "42", "XX001", "XX002")
_INSUFFICIENT_PRIVILEGE = "42501"


def damaged(cause: str) -> Refusal:
    return Refusal(Code.LEDGER_DAMAGED, cause, "put the ledger back, or run `appliance restore` on a backup")


def read_only() -> Unavailable:
    return Unavailable(
        "database",
        "the ledger's database is read-only, as during a failover; work waits, unspent, until it is writable",
    )


def _meaning(error: BaseException, passing_part: str | None) -> Refusal | Unavailable:
    said = " ".join(str(error).split())[:300]
    if passing_part:
        return Unavailable(passing_part, f"the ledger cannot be used: {said}")
    return damaged(f"the ledger says: {said}")


def of_sqlite(error: BaseException) -> Refusal | Unavailable:
    return _meaning(error, _SQLITE_PASSING.get(getattr(error, "sqlite_errorcode", 0) & 0xFF))


def of_postgres(error: Any, driver: Any) -> Refusal | Unavailable:
    """An error with no SQLSTATE is the driver's own, as when it cannot connect."""
    if error.sqlstate:
        passes = error.sqlstate == _INSUFFICIENT_PRIVILEGE or not error.sqlstate.startswith(_POSTGRES_DAMAGE)
    else:
        passes = isinstance(error, driver.OperationalError | driver.InterfaceError)
    return _meaning(error, "database" if passes else None)
