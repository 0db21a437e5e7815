"""Saying on stderr how slow work is going."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from appliance.cli.common import note
from appliance.core.text import printable
from appliance.core.units import format_duration, format_size

if TYPE_CHECKING:
    from rich.live import Live

    from appliance.client import Client, Verdict


class Ticker:
    """A line of progress on stderr. Quick work shows nothing, and a log gets a line only now and then."""

    def __init__(self) -> None:
        self._terminal = sys.stderr.isatty()
        self._start = time.monotonic()
        self._due = self._start + (0.5 if self._terminal else 2)
        self._live: Live | None = None

    def show(self, describe: Callable[[], str], done: int = 0, total: int = 0) -> None:
        """Show what `describe` returns, which is called only when a line is due. A `total` adds a bar."""
        if (now := time.monotonic()) < self._due:
            return
        line = f"{printable(describe())} ({format_duration(now - self._start)})"
        if self._terminal:
            self._draw(line, done, total)
        else:
            note(line)
        self._due = time.monotonic() + (0.25 if self._terminal else min(max(now - self._start, 5), 300))

    def _draw(self, line: str, done: int, total: int) -> None:
        from rich.console import Console
        from rich.live import Live
        from rich.progress_bar import ProgressBar
        from rich.table import Table
        from rich.text import Text

        row = Table.grid(padding=(0, 1))
        row.add_row(*([ProgressBar(total, done, width=20)] if total else []), Text(line))
        if not self._live:
            self._live = Live(
                console=Console(stderr=True),
                auto_refresh=False,
                transient=True,
                redirect_stdout=False,
                redirect_stderr=False,
            )
            self._live.start()
        self._live.update(row, refresh=True)

    def clear(self) -> None:
        """Take the line off the terminal, to make way for other text."""
        if self._live:
            self._live.stop()
        self._live = None

    def __enter__(self) -> "Ticker":
        return self

    def __exit__(self, *_: object) -> None:
        self.clear()


@contextmanager
def copying(label: str) -> Iterator[Callable[[int, int], None]]:
    """A `Progress` that shows a big copy. A total of 0 means that it is not known."""
    with Ticker() as ticker:
        yield lambda done, total: ticker.show(
            lambda: f"{label}: {format_size(done)}" + (f" of {format_size(total)}" if total else ""),
            done,
            total,
        )


@contextmanager
def counting() -> Iterator[Callable[[str, int], None]]:
    """A callback that shows a label and how many things are done."""
    with Ticker() as ticker:
        yield lambda label, count: ticker.show(lambda: f"{label}: {count:,}")


def await_verdict(client: "Client", job_id: str, timeout: float | None = None) -> "Verdict":
    """`Client.wait`, saying meanwhile what is being waited for."""
    from appliance.client.advice import describe_wait

    with Ticker() as ticker:
        return client.wait(job_id, timeout, lambda state: ticker.show(lambda: describe_wait(client, state)))
