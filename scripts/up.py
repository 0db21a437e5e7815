"""Start, upgrade or stop the appliance that `.env` names."""

import argparse
import shlex
import sys
from collections.abc import Iterator
from pathlib import Path

from scripts.enroll import read_public_key
from scripts.host import ROOT, SetupError, run_main, say
from scripts.prepare import prepare, write_env
from scripts.stack import Stack

_ENDED = {
    "climb": (
        "These open climbs will end with no answer. A sealed set stays unspent, unless its climb's "
        "closing has already begun. `appliance climb start` on the same folder opens a successor:"
    ),
    "grant": "These open grants will be void:",
    "receipt": "The receipts that wait for these jobs will be void, so they must be approved again:",
}


def confirm_upgrade(stack: Stack, *, yes: bool) -> bool:
    """Name what the new version will end, and go on only if the admin agrees.

    Returns whether the sandbox's policy changes, in which case running jobs must end first.
    """
    outdated = [line.split() for line in stack.admin("outdated").splitlines()]
    if routes := [name for kind, name in outdated if kind == "route"]:
        say(f"This version has a new sandbox policy, and pins these routes again: {', '.join(routes)}")
    for kind, heading in _ENDED.items():
        if names := [name for each, name in outdated if each == kind]:
            say("".join([f"{heading}\n", *(f"  {name}\n" for name in names)]))
    if len(outdated) > len(routes) and not (yes or _agrees("End them and upgrade?")):
        raise SetupError(
            "nothing was restarted. To get a climb's answer first, run `appliance climb close ID` while the "
            "earlier version still serves. To end them all, run `make up YES=1`"
        )
    return bool(routes)


def _agrees(question: str) -> bool:
    if not sys.stdin.isatty():
        return False
    print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def next_steps(stack: Stack, signer: Path | None) -> Iterator[str]:
    if stack.admin("token", "list"):
        yield "After an upgrade, update every client too: make install"
    else:
        key = shlex.quote(str(signer)) if signer else "~/.ssh/id_ed25519.pub"
        yield f"To log in, so that you can submit and approve jobs: ./admin enroll {key}"
    if not stack.admin("signer", "list"):
        yield "No key can approve a job yet. `./admin enroll` adds yours, and `./admin signer add` any other."
        return
    yield from (line for line in stack.admin("status").splitlines() if line.startswith("PROBLEM"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--signer", type=Path, metavar="KEY.pub", help="trust this key to approve jobs")
    parser.add_argument("--down", action="store_true", help="stop the appliance, and keep its data")
    parser.add_argument("--yes", action="store_true", help="upgrade without asking, whatever that ends")
    options = parser.parse_args()
    stack = Stack({})
    if options.down:
        stack.stop_worker()
        stack.compose("down")
        return

    key = read_public_key(options.signer) if options.signer else None
    write_env(ROOT / ".env", prepare())
    if confirm_upgrade(stack, yes=options.yes):
        stack.stop_worker()
    stack.start(key)
    print(f"\nThe appliance is running:\n{stack.pages()}", *next_steps(stack, options.signer), sep="\n\n")


if __name__ == "__main__":
    run_main(main)
