"""Start, upgrade or stop the appliance that `.env` names."""

import argparse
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
    options = parser.parse_args()
    stack = Stack({})
    if options.down:
        say("Stopping, once any running jobs have ended")
        stack.compose("down")
        return

    key = read_public_key(options.signer) if options.signer else None
    write_env(ROOT / ".env", prepare())
    stack.start(key)
    print(f"\nThe appliance is running:\n{stack.pages()}", *next_steps(stack, options.signer), sep="\n\n")


if __name__ == "__main__":
    run_main(main)
