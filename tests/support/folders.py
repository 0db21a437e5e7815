"""Reading folders that a worker, a gateway or a pool may still be changing.

`Path.rglob` raises if a folder goes between being listed and being entered. These pass over what vanishes,
and over nothing else. They take no snapshot: to assert an exact state, first wait for it or stop the writer.
"""

import os
from contextlib import suppress
from pathlib import Path


def _unless_gone(error):
    if not isinstance(error, FileNotFoundError):
        raise error


def walk(*folders):
    """The path of everything under these folders. No link to a folder is followed."""
    for folder in folders:
        for parent, inner, names in os.walk(folder, onerror=_unless_gone):
            yield from (Path(parent, name) for name in inner + names)


def read_all(*folders):
    """Each path of `walk` with its bytes, or with None if it is not a regular file, or has just gone."""
    for path in walk(*folders):
        data = None
        with suppress(FileNotFoundError):
            data = path.read_bytes() if path.is_file() else None
        yield path, data


def contents(folder):
    """The bytes of each file, by its path from `folder`."""
    return {path.relative_to(folder): data for path, data in read_all(folder) if data is not None}
