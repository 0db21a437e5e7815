"""What `make` and `./admin` run. Standard library only, since these run before anything is installed."""

import sys

# Every script imports this first, so it must be readable by any Python 3.
if sys.version_info < (3, 11):  # noqa: UP036
    sys.exit(
        "error: this needs Python 3.11 or later, and "
        + sys.executable
        + " is "
        + sys.version.split()[0]
        + ". "
        "Name a newer one, as in `make PYTHON=python3.11 ...` or `python3.11 admin ...`"
    )
