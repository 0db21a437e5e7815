"""python -m fuzz [receipt|signature|bundle] --seconds 600"""

import argparse
import importlib
import random
import subprocess
import sys
import tempfile
from pathlib import Path

import atheris

from fuzz import TARGETS
from fuzz.mutate import mutate_json

FINDINGS = Path(__file__).parent / "findings"


def run(name: str, seconds: int, corpus: Path) -> None:
    """Hand this process over to libFuzzer, which exits when the time is up or at the first fault."""
    with atheris.instrument_imports(include=["appliance", "rfc8785"]):
        target = importlib.import_module(f"fuzz.{name}")
    findings = FINDINGS / name
    findings.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate([*target.seeds(), *map(Path.read_bytes, findings.iterdir())]):
        (corpus / str(number)).write_bytes(seed)

    def mutate(data: bytes, max_size: int, seed: int) -> bytes:
        # Byte mutations nearly always break JSON, and then never reach the checks behind the decoder.
        changed = mutate_json(data, random.Random(seed)) if seed % 2 else None
        return (changed or atheris.Mutate(data, max_size))[:max_size]

    options = [f"-max_total_time={seconds}", "-max_len=32768", "-timeout=30", "-print_final_stats=1"]
    # Seeds that take the same path through the code still differ in which file or field they change.
    options.append("-keep_seed=1")
    arguments = [sys.argv[0], *options, f"-artifact_prefix={findings}/", str(corpus)]
    atheris.Setup(arguments, atheris.instrument_func(target.check), custom_mutator=mutate)
    atheris.Fuzz()


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m fuzz", description="A fault is saved in fuzz/findings/.")
    parser.add_argument("target", nargs="?", choices=TARGETS, help="default: each in turn")
    parser.add_argument("--seconds", type=int, default=600, help="for each target")
    parser.add_argument("--corpus", type=Path, help="keep the target's growing corpus in this folder")
    options = parser.parse_args()
    if options.seconds < 1 or (options.corpus and not options.target):
        parser.error("--seconds must be at least 1, and --corpus needs a target")
    if options.corpus:
        options.corpus.mkdir(parents=True, exist_ok=True)
        run(options.target, options.seconds, options.corpus)
    failed = False
    for name in [options.target] if options.target else TARGETS:
        # libFuzzer exits without unwinding, so the folder belongs to a parent process.
        with tempfile.TemporaryDirectory() as corpus:
            command = [sys.executable, "-m", "fuzz", name, f"--seconds={options.seconds}", "--corpus", corpus]
            failed |= subprocess.run(command).returncode != 0
    return int(failed)


sys.exit(main())
