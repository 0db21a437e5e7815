"""A whole ledger, copied between databases of either kind."""

from sqlalchemy import Connection, Table, func, insert, select

from appliance.core.codes import ApplianceError
from appliance.home.tree import Progress
from appliance.ledger import schema
from appliance.ledger.database import Database
from appliance.ledger.transaction import Transaction

# Claims and beats belong to the workers of the moment, and not to the record.
_TABLES = [table for table in schema.metadata.sorted_tables if table not in (schema.claims, schema.workers)]
_BATCH = 500


def _count(connection: Connection, table: Table) -> int:
    return connection.scalar(select(func.count()).select_from(table)) or 0


def extends(later: Database, earlier: Database) -> bool:
    """Whether both hold one appliance's ledger, and the log of `later` begins with all of `earlier`'s."""
    with later.transaction(write=False) as first, earlier.transaction(write=False) as second:
        if not all(each.value("SELECT count(*) FROM head") for each in (first, second)):
            return False
        whole, start = Transaction(first, lock_head=False), Transaction(second, lock_head=False)
        return whole.audience == start.audience and whole.root_at(start.size) == start.root_at(start.size)


def copy_ledger(
    source: Database, target: Database, progress: Progress | None = None, replace: bool = False
) -> int:
    """Copy one snapshot of `source`, which may be in use, all or nothing. Returns the number of entries.

    `target` must have its tables (see `Database.create`). Unless told to `replace` it, it may hold no ledger.
    """
    with source.bulk(write=False) as reading, target.bulk(write=True) as writing:
        for table in reversed(_TABLES) if replace else ():
            writing.execute(table.delete())
        if any(_count(writing, table) for table in _TABLES):
            raise ApplianceError("the database already holds a ledger; give an empty one")
        copied = 0
        for table in _TABLES:
            rows = reading.execute(select(table), execution_options={"yield_per": _BATCH})
            for batch in rows.mappings().partitions(_BATCH):
                writing.execute(insert(table), [dict(row) for row in batch])
                copied += sum(
                    len(value) for row in batch for value in row.values() if isinstance(value, bytes)
                )
                if progress:
                    progress(copied, 0)
            if _count(writing, table) != _count(reading, table):
                raise ApplianceError(f"the table {table.name} did not arrive whole; nothing was copied")
        return _count(writing, schema.entries)
