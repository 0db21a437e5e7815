"""model/protocol.pml as text, and Spin's verifier for it."""

import re
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

CHECKOUT = Path(__file__).parents[2]
MODEL = CHECKOUT / "model" / "protocol.pml"
TEXT = MODEL.read_text()


def _numbered(heading):
    section = TEXT.split(f"/* ---- {heading} ")[1].split("/* ---- ")[0]
    return {name: int(number) for name, number in re.findall(r"#define (\w+) (\d+)", section)}


PROMISES, PROTECTIONS = _numbered("Promises"), _numbered("Protections")
# By number: the lines that report when a search gets to them.
WATCHED = {
    number: line.strip()
    for number, line in enumerate(TEXT.splitlines(), 1)
    if re.search(r'\b(STEP|SHARED_STEP|FAULT|POSSIBLE)\("', line)
}


class Bounds(NamedTuple):
    drops: int
    tickets: int
    faults: int


@dataclass(frozen=True)
class Search:
    """`error` is None only if every state was visited, and none broke a promise."""

    error: str | None
    states: int
    reached: set[int]
    steps: list[str]


class Verifier:
    def __init__(self, folder, memory_mib=4096):
        self._folder = folder
        subprocess.run(["spin", "-a", MODEL], cwd=folder, check=True)
        # Every state is stored whole, and no interleaving is skipped.
        options = ["-O2", "-w", "-DNOREDUCE", "-DNOFAIR", f"-DMEMLIM={memory_mib}"]
        subprocess.run(["gcc", *options, "-o", "pan", "pan.c"], cwd=folder, check=True)

    def search(self, bounds, *, removed=(), checked=PROMISES, cycles=False, depth=1000):
        """Raises if the search was cut short. `cycles` makes a run that never ends an error too."""
        settings = {name.upper(): value for name, value in bounds._asdict().items()}
        settings["REMOVED"] = sum(1 << PROTECTIONS[name] for name in removed)
        settings["CHECKED"] = sum(1 << PROMISES[name] for name in checked)
        table = "-w24" if cycles else "-w20"
        said = self._pan(settings, "-n", table, f"-m{depth}", *(["-a"] if cycles else []))
        assert "Full statespace search" in said, said
        assert "max search depth too small" not in said, "the search was cut short by its depth"
        error = re.search(r"^pan:1: (.*)", said, re.MULTILINE)
        assert error or ("errors: 0" in said and "Search not completed" not in said), said
        return Search(
            error and error[1],
            int(re.search(r"(\d+) states, stored", said)[1]),
            {int(number) for number in re.findall(r"reached line (\d+)", said)},
            re.findall(r"^> (.*)", self._pan(settings, "-S", "-r", f"{MODEL.name}.trail"), re.MULTILINE)
            if error
            else [],
        )

    def _pan(self, settings, *options):
        environment = {name: str(value) for name, value in settings.items()}
        command = [self._folder / "pan", *options]
        return subprocess.run(
            command, cwd=self._folder, env=environment, capture_output=True, text=True
        ).stdout
