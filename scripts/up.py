"""Start, upgrade or stop the appliance that `.env` names."""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path

from scripts.host import ROOT, SetupError, run_main, say
from scripts.prepare import prepare, write_env
from scripts.stack import Stack


def read_public_key(path: Path) -> str:
    try:
        key = path.expanduser().read_text(encoding="utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise SetupError(f"{path} cannot be read as a public key: {error}") from None
    if "PRIVATE KEY" in key:
        raise SetupError(f"{path} is a private key, which stays with its owner: give {path}.pub")
    return key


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
        yield f"""To run a job on it:
  make install && . .venv/bin/activate
  export APPLIANCE_URL={stack.url("gateway")}
  export APPLIANCE_TOKEN=$({" ".join(stack.command)} run --rm -T admin token add me --role operator)
  mkdir job && echo 'print("hello")' >job/main.py
  appliance submit python --id hello --input job
  appliance approve hello --key {str(signer or "KEY").removesuffix(".pub")}
  appliance logs hello -f"""
    if not stack.admin("signer", "list"):
        yield "No key can approve a job yet. Add one with: make up KEY=~/.ssh/id_ed25519.pub"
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
