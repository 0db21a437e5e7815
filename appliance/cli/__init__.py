"""The `appliance` command. Only the module that holds the command asked for is imported."""

import importlib
import io
import signal
import sys
from typing import Annotated

import typer
from typer.core import TyperGroup

from appliance import __version__
from appliance.cli.common import note_error
from appliance.cli.place import with_place_options
from appliance.core.codes import ApplianceError

# Each command's module, which has it in its `app`, and its line in `appliance --help`.
COMMANDS = {
    "login": ("login", "Keep a gateway's address, your token and your key."),
    "logout": ("login", "Forget them."),
    "submit": ("submit", "Queue a job and print its id."),
    "run": ("run", "Queue a job, follow it and fetch its outputs."),
    "grant": ("grant", "Ask for, list and show grants."),
    "climb": ("climb", "Plan, try, close and report on a climb."),
    "mcp": ("mcp", "Serve an agent's tools over MCP."),
    "pending": ("approve", "List what waits for a signature."),
    "approve": ("approve", "Review a job, sign its receipt and drop it."),
    "draft": ("approve", "Review a job and print its unsigned receipt."),
    "drop": ("approve", "Present a receipt that is already signed."),
    "release": ("release", "Review held results, and sign for those to publish."),
    "reject": ("approve", "Turn down a job, or its held results."),
    "wait": ("results", "Wait for a job's verdict."),
    "logs": ("results", "Print what a job printed."),
    "fetch": ("results", "Copy a run's outputs, or a climb's winner."),
    "status": ("results", "Show the appliance's state, and what is wrong."),
    "log": ("results", "List verdicts."),
    "audit": ("climb", "Run the cheat monitor over every attempt."),
    "export": ("evidence", "Write the evidence for one run or climb."),
    "verify": ("evidence", "Check exported evidence, or the whole log."),
    "checkpoint": ("evidence", "Print the log's checkpoint, to keep elsewhere."),
    "rehearse": ("rehearse", "Run files in the sandbox, with no appliance."),
    "init": ("admin", "Make a home."),
    "config": ("config", "Show, check and change the files in config/."),
    "signer": ("keys", "Add, list and revoke operators' keys."),
    "reader": ("keys", "Add, list and remove those who may read held results."),
    "route": ("routes", "Add, list, update and remove routes."),
    "image": ("image", "Build job images, and let go of a home's."),
    "dataset": ("datasets", "Store, list, update and remove data sets."),
    "scorer-log": ("scoring", "Print what a climb's scorer wrote."),
    "token": ("gateway", "Issue, list and revoke the gateway's tokens."),
    "serve": ("serve", "Run the worker."),
    "gateway": ("gateway", "Run the gateway."),
    "check": ("worker", "Say what would become of a receipt, spending nothing."),
    "health": ("worker", "Exit 0 if this worker is alive and well."),
    "doctor": ("worker", "Name each thing wrong with this host, and its fix."),
    "pause": ("control", "Refuse every receipt until `resume`."),
    "resume": ("control", "End a pause or a drain."),
    "drain": ("control", "Finish running jobs and admit no more."),
    "cancel": ("cancel", "Stop a job, keep it from running, or revoke a grant."),
    "backup": ("backup", "Copy the home while it serves."),
    "restore": ("backup", "Make a home from a backup."),
    "prune": ("prune", "Delete one job's files or all old ones, and keep the log whole."),
    "outdated": ("worker", "List the open climbs that this version will end."),
    "migrate": ("worker", "Move the ledger to PostgreSQL."),
}
_EXTRAS = {
    **dict.fromkeys(("fastapi", "starlette", "uvicorn", "jinja2", "prometheus_client"), "gateway"),
    **dict.fromkeys(("mcp", "mcp_types"), "mcp"),
    "psycopg": "postgres",
}


def _print_version(asked: bool) -> None:
    if asked:
        print(__version__)
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    """Runs what a person signed, at most once, in a sealed container."""


def _command_in(arguments: list[str]) -> str | None:
    words = iter(arguments)
    for word in words:
        if word in ("--home", "--url"):
            next(words, None)
        elif not word.startswith(("--home=", "--url=")):
            return word
    return None


def build(command: str | None) -> TyperGroup:
    """An app that can run `command`. For any other word it can only list the commands."""
    app = typer.Typer(
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    app.callback()(_root)
    if command in COMMANDS:
        app.add_typer(importlib.import_module(f"appliance.cli.{COMMANDS[command][0]}").app)
    else:
        for name, (_, summary) in COMMANDS.items():
            app.command(name, help=summary)(_misplaced)
    return with_place_options(typer.main.get_group(app))


def _misplaced() -> None:
    raise typer.BadParameter("only --home and --url may come before the command")


def _exit_on_signals() -> None:
    """Make SIGTERM and SIGHUP unwind the command as Ctrl-C does, and exit with 128 plus their number."""
    # Windows has no SIGHUP, and under `nohup` it stays ignored.
    known = (number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP"))
    numbers = [number for number in known if signal.getsignal(number) is not signal.SIG_IGN]

    def stop(received: int, _: object) -> None:
        # `timeout` and a closing terminal send theirs twice, and the second must not cut the clean-up short.
        for number in numbers:
            signal.signal(number, lambda *_: None)
        sys.exit(128 + received)

    for number in numbers:
        signal.signal(number, stop)


def main() -> None:
    """Run one command. A failure that a person can act on is one message on stderr, and exit 1."""
    _exit_on_signals()
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
        # A pipe on Windows has a code page that lacks most characters.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        build(_command_in(sys.argv[1:]))(prog_name="appliance")
    except (ApplianceError, OSError) as error:
        message = str(error)
    except ModuleNotFoundError as error:
        if not (extra := _EXTRAS.get((error.name or "").partition(".")[0])):
            raise
        message = f"this needs the `{extra}` extra: install 'receipt-appliance[{extra}]'"
    note_error(message)
    sys.exit(1)
