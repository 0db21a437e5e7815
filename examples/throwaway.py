"""What the climbing examples share: a throwaway appliance with a throwaway key, driven by its commands."""

import argparse
import csv
import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from appliance import scorekit

APPLIANCE = [sys.executable, "-m", "appliance.cli"]
PATIENCE = ["--timeout", "500"]


def appliance(*words: str | Path, status: int = 0, quiet: bool = False) -> None:
    """Show a command and run it. Any exit but `status` ends the example."""
    print(f"\n$ appliance {shlex.join(map(str, words))}", flush=True)
    done = subprocess.run([*APPLIANCE, *words], stdout=subprocess.DEVNULL if quiet else None)
    if done.returncode != status:
        sys.exit(f"That command exited with {done.returncode}, not {status}.")


@dataclass(frozen=True)
class Example:
    """`work` is a scratch folder, which holds the home and the key. `report` is what `--report` named."""

    work: Path
    report: Path

    def add_dataset(
        self, name: str, files: Mapping[str, Any], *, sealed: bool = False, public: bool = True
    ) -> None:
        """Store a data set of CSV and JSON files, given by their paths. Most examples' data is no secret."""
        for path, content in files.items():
            (self.work / name / path).parent.mkdir(parents=True, exist_ok=True)
            with open(self.work / name / path, "w", newline="") as file:
                if path.endswith(".csv"):
                    csv.writer(file).writerows(content)
                else:
                    json.dump(content, file)
        options = ["--sealed"] * sealed + ["--public"] * public
        appliance("dataset", "add", name, self.work / name, *options)

    def with_scorekit(self, folder: Path) -> Path:
        """A copy of an example's folder with scorekit.py beside each program, as `climb init` puts it."""
        copy = shutil.copytree(folder, self.work / "example", ignore=shutil.ignore_patterns("__pycache__"))
        for program in copy.rglob("main.py"):
            shutil.copyfile(scorekit.__file__, program.with_name("scorekit.py"))
        return copy

    def open(self, climb: str, plan: Path) -> None:
        appliance("climb", "plan", plan, "--id", climb)
        appliance("approve", climb, "--key", self.work / "key", "--yes")

    def attempt(self, climb: str, folder: Path, name: str = "", *, status: int = 0) -> None:
        """Try a candidate, under its folder's name unless another is given."""
        words = ["--id", name or folder.name, "--wait", *PATIENCE]
        appliance("climb", "try", climb, folder, *words, status=status)

    def close(self, climb: str, report: Path | None = None) -> None:
        """End a climb, show its answer and write its report."""
        appliance("climb", "close", climb, *PATIENCE, quiet=True)
        appliance("climb", "show", climb)
        appliance("climb", "report", climb, "--out", report or self.report)


@contextmanager
def serving(name: str, description: str | None) -> Iterator[Example]:
    """Read the command line, and serve a new home that has the route `python` until the block ends."""
    parser = argparse.ArgumentParser(description=description, epilog="It needs root, Docker and OpenSSH.")
    parser.add_argument("--image", default="appliance-python:local", help="any image with /usr/bin/python3")
    parser.add_argument("--report", type=Path, default=Path(f"{name}.html"), help="where the report goes")
    options = parser.parse_args()
    if os.geteuid():
        parser.error("run it as root, because a worker trusts only a config/ that root owns")
    if options.report.is_dir() or not options.report.parent.is_dir():
        parser.error("--report should name a file in a folder that exists")
    with tempfile.TemporaryDirectory(prefix=f"appliance-{name}-") as scratch:
        work = Path(scratch).resolve()
        os.environ["APPLIANCE_HOME"] = str(work / "home")
        os.environ.pop("APPLIANCE_URL", None)
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", work / "key"], check=True)
        appliance("init", "--signer", work / "key.pub")
        appliance(
            "route", "add", "python", "--image", options.image, "--", "/usr/bin/python3", "/input/main.py"
        )
        with (
            open(work / "worker.log", "wb") as log,
            subprocess.Popen([*APPLIANCE, "serve"], stderr=log) as worker,
        ):
            try:
                yield Example(work, options.report)
            except SystemExit:
                print("The worker's log:", (work / "worker.log").read_text(), sep="\n", file=sys.stderr)
                raise
            finally:
                worker.terminate()
                worker.wait()
                subprocess.run([*APPLIANCE, "image", "release"])
