"""The models in model/ as text, and Spin's verifier for each."""

import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

CHECKOUT = Path(__file__).parents[2]


class Model:
    def __init__(self, name):
        self.path = CHECKOUT / "model" / f"{name}.pml"
        self.text = self.path.read_text()
        self.promises, self.protections = self._numbered("Promises"), self._numbered("Protections")
        # By number: the lines that report when a search gets to them.
        self.watched = {
            number: line.strip()
            for number, line in enumerate(self.text.splitlines(), 1)
            if re.search(r'\b(STEP|SHARED_STEP|SUPERVISOR|FAULT|POSSIBLE)\("', line)
        }

    def __str__(self):
        return self.path.stem

    def _numbered(self, heading):
        section = self.text.split(f"/* ---- {heading} ")[1].split("/* ---- ")[0]
        return {name: int(number) for name, number in re.findall(r"#define (\w+) (\d+)", section)}


@dataclass(frozen=True)
class Search:
    """`error` is None only if every state was visited, and none broke a promise."""

    error: str | None
    states: int
    reached: set[int]
    steps: list[str]


class Verifier:
    def __init__(self, model, folder, memory_mib=4096):
        self._model, self._folder = model, folder
        subprocess.run(["spin", "-a", model.path], cwd=folder, check=True)
        # Every state is stored whole, and no interleaving is skipped.
        options = ["-O2", "-w", "-DNOREDUCE", "-DNOFAIR", f"-DMEMLIM={memory_mib}"]
        subprocess.run(["gcc", *options, "-o", "pan", "pan.c"], cwd=folder, check=True)

    def search(self, bounds, *, removed=(), checked=None, cycles=False, depth=1000):
        """Check every promise, or those in `checked`. Raises if the search was cut short.

        `cycles` makes a run that never ends an error too.
        """
        model = self._model
        checked = model.promises if checked is None else checked
        settings = {name.upper(): value for name, value in bounds._asdict().items()}
        settings["REMOVED"] = sum(1 << model.protections[name] for name in removed)
        settings["CHECKED"] = sum(1 << model.promises[name] for name in checked)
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
            re.findall(r"^> (.*)", self._pan(settings, "-S", "-r", f"{model.path.name}.trail"), re.MULTILINE)
            if error
            else [],
        )

    def _pan(self, settings, *options):
        environment = {name: str(value) for name, value in settings.items()}
        command = [self._folder / "pan", *options]
        return subprocess.run(
            command, cwd=self._folder, env=environment, capture_output=True, text=True
        ).stdout
