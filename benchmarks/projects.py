"""Real tools on small projects, in the appliance and in a plain container: each must print the same.

It builds an image of about 2 GB, with the network.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.timing import judge
from tests.support.home import Appliance, write_files

TAG = "appliance-projects:local"
APT = ["git", "make", "gcc", "libc6-dev", "golang-go", "cargo", "python3-pip", "python3-venv"]
PIP = ["setuptools", "wheel", "nbconvert", "ipykernel"]
_CELL = {"cell_type": "code", "metadata": {}, "outputs": [], "execution_count": None}
_NOTEBOOK = {"nbformat": 4, "nbformat_minor": 4, "metadata": {}}
# Each has `run.sh`. A file whose name starts with "old" is an hour older than the rest.
PROJECTS = {
    "git": {
        "notes.txt": "one\n",
        "change.patch": "--- a/notes.txt\n+++ b/notes.txt\n@@ -1 +1,2 @@\n one\n+two\n",
        "run.sh": "git init -q; git add .; git -c user.name=a -c user.email=a@b commit -qm first\n"
        "git apply change.patch; git status --short; git ls-files --stage; cat notes.txt",
    },
    "make": {
        "Makefile": "old-program: main.c\n\tcc -o $@ $<\nfresh: old-source\n\texit 1\n",
        "main.c": 'int puts(const char *); int main() { return puts("rebuilt") < 0; }',
        **dict.fromkeys(["old-program", "old-source", "fresh"], ""),
        "run.sh": "make old-program fresh; ./old-program",
    },
    "Go": {
        "go.mod": "module greet\ngo 1.19\n",
        "static/hello.txt": "embedded",
        "main.go": 'package main\nimport "embed"\n//go:embed static\nvar files embed.FS\n'
        'func main() { data, _ := files.ReadFile("static/hello.txt"); println(string(data)) }',
        "run.sh": "go run . 2>&1",
    },
    "cargo": {
        "Cargo.toml": '[package]\nname = "sum"\nversion = "0.1.0"\n',
        "Cargo.lock": "version = 3\n",
        "src/main.rs": 'fn main() { println!("{}", (1..11).sum::<i32>()) }',
        "run.sh": "cargo run --offline --quiet; cat Cargo.lock",
    },
    "pip install -e": {
        "pyproject.toml": '[project]\nname = "shapes"\nversion = "1"\n',
        "src/shapes/__init__.py": "SIDES = 3",
        "run.sh": "python3 -m venv --system-site-packages /tmp/v\n"
        "/tmp/v/bin/pip install -q --no-index --no-build-isolation -e .; echo '+1' >>src/shapes/__init__.py\n"
        "cd /; /tmp/v/bin/python -c 'import shapes; print(shapes.SIDES)'",
    },
    "a notebook": {
        "study.ipynb": json.dumps(_NOTEBOOK | {"cells": [_CELL | {"source": "print(6 * 7)"}]}),
        "run.sh": "python3 -m nbconvert --to notebook --execute --inplace study.ipynb\n"
        "grep '\"42' study.ipynb",
    },
}


def outside(folder: Path) -> str:
    """On a copy of the folder, in a container with Docker's defaults."""
    script = "cp -a /project /copy && cd /copy && sh -e run.sh"
    command = [
        "docker",
        "run",
        "--rm",
        "--network=none",
        f"--volume={folder}:/project:ro",
        TAG,
        "sh",
        "-c",
        script,
    ]
    return subprocess.check_output(command, text=True, stderr=subprocess.DEVNULL)


def main() -> bool:
    with tempfile.TemporaryDirectory() as scratch, Appliance(Path(scratch, "appliance")) as appliance:
        packages = [*(f"--apt={name}" for name in APT), *(f"--pip={name}" for name in PIP)]
        appliance.cli("image", "build", TAG, *packages)
        for route, options in ("memory", []), ("disk", ["--disk=1g"]):
            appliance.cli("route", "add", route, "--image", TAG, *options, "--", "sh", "-e", "run.sh")
        appliance.start()
        print("| Project | in memory | with `--disk` | files that come back |\n|---|---|---|--:|")
        met = True
        for number, (name, files) in enumerate(PROJECTS.items()):
            folder = write_files(Path(scratch, str(number)), files)
            for path in folder.glob("old*"):
                os.utime(path, (0, path.stat().st_mtime - 3600))
            expected, said = outside(folder), []
            for route in ("memory", "disk"):
                appliance.approve(job_id := appliance.client.submit(route, input=folder))
                is_same = (verdict := appliance.wait(job_id, 600)).ok and appliance.stdout(job_id) == expected
                said.append("the same" if is_same else f"DIFFERS: {verdict.detail}")
                met &= is_same
            print(f"| {name} | {' | '.join(said)} | {len(verdict.outputs) - 2} |", flush=True)
    return judge("Each prints what it prints outside", met)


if __name__ == "__main__":
    sys.exit(not main())
