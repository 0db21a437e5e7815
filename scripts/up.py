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


def confirm_upgrade(stack: Stack, *, yes: bool) -> None:
    """Name the open climbs that the new version will end, and go on only if the admin agrees."""
    if not (climbs := stack.admin("outdated").split()):
        return
    say("This version does not run the plans of these open climbs, and will end them with no answer:")
    say("".join(f"  {climb}\n" for climb in climbs))
    say("A sealed set stays unspent, unless its climb's closing has already begun.")
    say("`appliance climb start` on the same folder opens a successor.")
    if not (yes or _agrees("End them and upgrade?")):
        raise SetupError(
            "nothing was restarted. To get their answers first, run `appliance climb close ID` while the "
            "earlier version still serves. To end them, run `make up YES=1`"
        )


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
    parser.add_argument("--yes", action="store_true", help="upgrade without asking, even if that ends climbs")
    options = parser.parse_args()
    stack = Stack({})
    if options.down:
        say("Stopping, once any running jobs have ended")
        stack.compose("down")
        return

    key = read_public_key(options.signer) if options.signer else None
    write_env(ROOT / ".env", prepare())
    confirm_upgrade(stack, yes=options.yes)
    stack.start(key)
    print(f"\nThe appliance is running:\n{stack.pages()}", *next_steps(stack, options.signer), sep="\n\n")


if __name__ == "__main__":
    run_main(main)
