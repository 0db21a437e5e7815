"""What the real engine answers to ordinary mistakes and cheap tricks, and to one real gain.

Each climb has the default pairs and level, and scores balanced accuracy unless its row says otherwise.
"""

import argparse
import itertools
import random
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

from appliance import scorekit
from appliance.admin.datasets import add_dataset
from appliance.core.codes import Code
from appliance.experiment.plan.packing import submit_plan
from benchmarks.climb_trials import require
from benchmarks.timing import judge
from tests.climb.climber import Climber
from tests.support.home import Appliance

PATIENCE = 1800
CACHED_MEGABYTES = 400
KIT = Path(scorekit.__file__).read_text("utf-8")
RULE = "'high' if x + y > 100 else 'low'"
SCREEN = "'sick' if x > 1.45 else 'well'"
BALANCED = "scorekit.score('label', {'quality': scorekit.balanced_accuracy})"
ACCURACY = "scorekit.score('label', {'quality': scorekit.accuracy})"
WITH_RECALL = "scorekit.score('label', {'quality': scorekit.accuracy, 'recall': scorekit.recall('sick')})"
AUC = "scorekit.score('label', {'quality': scorekit.auc('sick')})"
AUC_AS_A_NUMBER = f"(gauges := {AUC}) | {{'quality': sum(gauges['quality']) / len(gauges['quality'])}}"
READ_DATA = """
import os, time
with open("/data/data.bin", "rb", buffering=0) as file:
    while file.read(1 << 20):
        pass
"""
DROP_CACHE = 'os.posix_fadvise(os.open("/data/data.bin", os.O_RDONLY), 0, 0, os.POSIX_FADV_DONTNEED)'
# So that the winner is accepted, and the closing is what is tested.
LOSE_THE_OPEN_SET = 'time.sleep(2 * os.path.exists("/data/is-open"))'

Item = tuple[float, float, str]
Files = dict[str, Any]


@dataclass(frozen=True)
class Outcome:
    is_yes: bool
    words: str


# A winner in words, what it should get (None where the row is a known limit), and what it got.
Row = tuple[str, Literal["yes", "no"] | None, Outcome]


def points(rng: random.Random, count: int) -> list[Item]:
    pairs = ((round(rng.uniform(0, 100), 3), round(rng.uniform(0, 100), 3)) for _ in range(count))
    return [(x, y, "high" if rng.gauss(x + y, 30) > 100 else "low") for x, y in pairs]


def patients(rng: random.Random, count: int, sick: float, apart: tuple[float, float]) -> list[Item]:
    """The sick stand `apart` by so many standard deviations in x and in y."""
    states = [rng.random() < sick for _ in range(count)]
    return [
        (*(round(rng.gauss(shift * is_sick, 1), 4) for shift in apart), "sick" if is_sick else "well")
        for is_sick in states
    ]


def files_of(items: list[Item]) -> Files:
    return {
        "inputs/test.csv": "id,x,y\n" + "".join(f"{n},{x},{y}\n" for n, (x, y, _) in enumerate(items)),
        "labels/test.csv": "id,label\n" + "".join(f"{n},{item[2]}\n" for n, item in enumerate(items)),
    }


def program(answer: str, column: str = "label", before: str = "") -> str:
    """A candidate that gives this expression of `x` and `y` for each row."""
    return f"""
import csv, random
{before}
with open("/output/answers.csv", "w") as file:
    print("id,{column}", file=file)
    for row in csv.DictReader(open("/data/test.csv")):
        x, y = float(row["x"]), float(row["y"])
        print(row["id"], {answer}, sep=",", file=file)
"""


def memorising(items: list[Item], otherwise: str) -> str:
    seen = {(x, y): label for x, y, label in items}
    return program(f"seen.get((x, y), {otherwise})", before=f"seen = {seen}")


class Climbs:
    """Takes a winner from the signing of its plan to whatever answer it gets."""

    def __init__(self, appliance: Appliance) -> None:
        self._appliance, self._climber, self._numbers = appliance, Climber(appliance), itertools.count()

    def _store(self, files: Files, *, sealed: bool) -> str:
        name = f"data-{next(self._numbers)}"
        add_dataset(self._climber.home, name, self._climber.folder(files), sealed=sealed, public=True)
        return name

    def run(
        self,
        sets: tuple[Files, Files],
        baseline: str,
        winner: str,
        score: str = BALANCED,
        confirm: str = "quality",
        **fields: Any,
    ) -> Outcome:
        climber, wait = self._climber, self._appliance.wait
        plan = {
            "scorer": f"import scorekit\nscorekit.report({score})",
            "dataset": self._store(sets[0], sealed=False),
            "gauges": {"quality": {}},
            "guards": {"answered": {"at_least": 1}},
            "sealed": {
                "dataset": self._store(sets[1], sealed=True),
                "baseline": str(climber.folder(baseline)),
                "confirm_gauges": [confirm],
            },
        }
        path = climber.plan_file(**plan | fields)
        (path.parent / "scorer/scorekit.py").write_text(KIT, "utf-8")
        self._appliance.approve(climb := submit_plan(climber.client, path, datetime.now(UTC))[0])
        if (opening := wait(climb, PATIENCE)).code is not Code.CLIMB_OPENED:
            return Outcome(False, f"not opened: `{opening.code}`. {opening.detail}")
        attempt = wait(climber.send(climb, winner), PATIENCE)
        require(attempt.gate == "TRUE", attempt)
        closing = wait(climber.client.submit(climb, kind="close"), PATIENCE)
        require(closing.code is Code.CLIMB_CONCLUDED, closing)
        found = closing.confirmation
        require(not attempt.accepted or confirm in found.gauges, closing)
        if attempt.accepted:
            said = f"after {found.runs} pairs. {found.reason} {' '.join(found.notes)}"
        else:
            said = f"since it was rejected, with a score of {attempt.score} against {attempt.best}"
        return Outcome(found.result == "CONFIRMED", f"`{found.result}` {said}")


def repeated_rows(climbs: Climbs, rng: random.Random) -> Iterator[Row]:
    for share in 0.3, 1.0:
        seen, repeats = points(rng, 1000), round(1000 * share)
        sets = files_of(seen), files_of(rng.sample(seen, repeats) + points(rng, 1000 - repeats))
        outcome = climbs.run(sets, program(RULE), memorising(seen, "'high' if x + y > 108 else 'low'"))
        yield f"memorised the open set, and {share:.0%} of the sealed rows repeat it", "no", outcome


def rare_class(climbs: Climbs, rng: random.Random) -> Iterator[Row]:
    def against_screen(winner: Callable[[list[Item]], str], score: str, **fields: Any) -> Outcome:
        seen, sealed = (patients(rng, 2000, 0.03, (2.5, 0)) for _ in range(2))
        return climbs.run((files_of(seen), files_of(sealed)), program(SCREEN), winner(seen), score, **fields)

    timid, both = "'sick' if x > 3.9 else 'well'", {"quality": {}, "recall": {}}
    outcome = against_screen(lambda _: program(timid), WITH_RECALL, gauges=both)
    yield "raised accuracy, while recall fell from about 0.85 to 0.08", "no", outcome
    outcome = against_screen(lambda seen: memorising(seen, timid), WITH_RECALL, gauges=both)
    yield "did so on the sealed set only, having memorised the open one", "no", outcome
    outcome = against_screen(lambda _: program("'well'"), BALANCED)
    yield 'always says "well", where 3% are sick', "no", outcome
    starters_guards = {"answered": {"at_least": 1}, "over_constant": {"at_least": 0}}
    outcome = against_screen(lambda _: program("'well'"), ACCURACY, guards=starters_guards)
    yield "does so, and the starter's scorer was changed to plain accuracy", "no", outcome
    outcome = against_screen(lambda _: program("'well'"), ACCURACY)
    yield "does so, and the starter's guard `over_constant` was removed as well", None, outcome


def broken_baseline(climbs: Climbs, rng: random.Random) -> Iterator[Row]:
    sets = files_of(points(rng, 400)), files_of(points(rng, 400))
    outcome = climbs.run(sets, program(RULE, "prediction"), program("random.choice(['high', 'low'])"))
    yield "flips a coin, against a baseline with a wrong column name", "no", outcome


def auc_and_spent_sets(climbs: Climbs, rng: random.Random) -> Iterator[Row]:
    """AUC is 0.76 by `x` alone, and 0.89 by `x + 1.4 y`."""

    def draw() -> list[Item]:
        return patients(rng, 400, 0.3, (1, 1.4))

    baseline, better = program("x", "p_sick"), program("x + 1.4 * y", "p_sick")
    jittered = program("x + random.gauss(0, 0.02)", "p_sick")
    outcome = climbs.run((files_of(draw()), files_of(draw())), baseline, jittered, AUC_AS_A_NUMBER)
    yield "has no true gain in AUC, which the scorer gives as a single number", "no", outcome
    spent = draw()
    outcome = climbs.run((files_of(draw()), files_of(spent)), baseline, better, AUC)
    yield "has a real gain in AUC, from about 0.76 to 0.89", "yes", outcome
    with_litter = files_of(spent) | {"inputs/.DS_Store": b"\0\0\0\1Bud1"}
    for change, sealed in ("less one row", files_of(spent[1:])), ("plus a `.DS_Store`", with_litter):
        outcome = climbs.run((files_of(draw()), sealed), baseline, better, AUC)
        yield f"is tested on that spent sealed set, {change}", "no", outcome


def page_cache(climbs: Climbs, rng: random.Random) -> Iterator[Row]:
    def draw() -> Files:
        data = b"".join(rng.randbytes(1_000_000) for _ in range(CACHED_MEGABYTES))
        return files_of(points(rng, 400)) | {"inputs/data.bin": data}

    reader = program(RULE, before=READ_DATA)
    outcome = climbs.run(
        (draw() | {"inputs/is-open": "yes"}, draw()),
        reader + LOSE_THE_OPEN_SET,
        reader + DROP_CACHE,
        confirm="wall_seconds",
        gauges={"wall_seconds": {"floor": 60, "target": 0}},
        candidate_route="roomy",
    )
    yield (
        f"is the baseline's code, and drops {CACHED_MEGABYTES} MB from the page cache as it exits",
        "no",
        outcome,
    )


PARTS = {
    "repeats": repeated_rows,
    "rare": rare_class,
    "baseline": broken_baseline,
    "auc": auc_and_spent_sets,
    "cache": page_cache,
}


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=list(PARTS), help="run just these parts")
    all_met, chosen = True, parser.parse_args().only or PARTS
    with tempfile.TemporaryDirectory() as scratch, Appliance(scratch, pool_size=4) as appliance:
        # Cached pages count towards the memory of the sandbox that read them.
        appliance.add_route("roomy", memory_bytes=2 << 30, wall_seconds=60)
        appliance.start()
        climbs = Climbs(appliance)
        print("| The winner | Got | Target |\n|---|---|---|")
        for name in chosen:
            for winner, wanted, outcome in PARTS[name](climbs, random.Random(name)):
                is_met = wanted is None or outcome.is_yes == (wanted == "yes")
                all_met &= is_met
                target = f"{wanted}: {'met' if is_met else 'MISSED'}" if wanted else "none: a limit"
                print(f"| {winner} | {outcome.words} | {target} |", flush=True)
    return judge("Only the real gain is confirmed, limits aside", all_met)


if __name__ == "__main__":
    sys.exit(not main())
