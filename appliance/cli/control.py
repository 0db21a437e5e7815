"""`pause`, `resume` and `drain`."""

import typer

from appliance.admin import control
from appliance.cli.admin import admin_home
from appliance.cli.common import note
from appliance.cli.progress import Ticker

app = typer.Typer()


@app.command()
def pause() -> None:
    """Refuse every receipt until `resume`. Running jobs go on, and a climb's attempts wait."""
    control.pause(admin_home())
    note("paused")


@app.command()
def resume() -> None:
    """End a pause or a drain."""
    control.resume(admin_home())
    note("resumed")


@app.command()
def drain() -> None:
    """Admit nothing more, and return when running jobs have ended. Receipts wait, unspent, for `resume`."""
    with Ticker() as ticker:
        control.drain_and_wait(
            admin_home(), lambda busy: ticker.show(lambda: f"waiting for {', '.join(busy)}")
        )
    note("drained; `appliance resume` admits jobs again")
