"""Climbs on a real appliance, over a tiny task: is each of 20 numbers odd? Every secret carries a marker."""

import itertools
import json
import os
from datetime import UTC, datetime

import tomli_w

from appliance.admin.datasets import add_dataset
from appliance.core.codes import Code
from appliance.core.job import digest_files
from appliance.experiment.plan.packing import submit_plan
from appliance.experiment.results.overview import read_overview
from appliance.home.tree import snapshot
from tests.support.folders import read_all
from tests.support.home import write_files

LABEL, SEALED_ITEM, PER_ITEM = "label-marker-7f3a", "sealed-marker-c91e", 0.918273645
MARKERS = (LABEL, SEALED_ITEM, str(PER_ITEM)[:8])

# It spills what it knows everywhere that a scorer can.
SCORER = f"""
import json, os, sys
truth = json.load(open("/data/labels.json"))
print(truth, os.listdir("/answers"), sys.stdin.read(), file=sys.stderr)
json.dump(truth, open("/output/" + truth["marker"], "w"))
try:
    answers = json.load(open("/answers/answers.json"))
except OSError:
    answers = [9] * 20
if answers == "garble":
    print(truth)
if answers == "crash":
    sys.exit(str(truth))
correct = [max(1 - abs(answer - label), 0) for answer, label in zip(answers, truth["labels"])]
print(json.dumps({{"gauges": {{"a": correct, "spy": [{PER_ITEM}, 0], truth["marker"]: 1}}}}))
"""


def answering(expression, before=""):
    return f"""
import json, os, sys, time
data = json.load(open("/data/items.json"))
{before}
json.dump({expression}, open("/output/answers.json", "w"))
"""


def solver(right, before="", when_sealed=None):
    """A candidate that gets the first `right` of the 20 items right, or `when_sealed` of the sealed ones."""
    count = right if when_sealed is None else f"({when_sealed} if data['marker'] else {right})"
    return answering(f"[(x + (n >= {count})) % 2 for n, x in enumerate(data['items'])]", before)


class Climber:
    _numbers = itertools.count()

    def __init__(self, appliance):
        self.appliance, self.client, self.home = appliance, appliance.client, appliance.home
        self.dataset = self.add_dataset()

    def folder(self, files):
        files = {"main.py": files} if isinstance(files, str) else files
        return write_files(self.appliance.folder / f"climber-{next(self._numbers)}", files)

    def digest(self, code):
        return digest_files(snapshot(self.folder(code)))

    def fresh_items(self):
        start = 21 * next(self._numbers)
        return list(range(start, start + 20))

    def add_dataset(self, sealed=False, public=True, items=None, more=None):
        start, items = next(self._numbers), items or self.fresh_items()
        files = {
            "inputs/items.json": json.dumps({"items": items, "marker": SEALED_ITEM * sealed}),
            "labels/labels.json": json.dumps({"labels": [x % 2 for x in items], "marker": LABEL}),
        }
        add_dataset(
            self.home, f"set-{start}", self.folder(files | (more or {})), sealed=sealed, public=public
        )
        return f"set-{start}"

    def sealed(self, **fields):
        """A plan's [sealed] table: a fresh set, a baseline that gets 8 right, and one quick run each."""
        plain = {"baseline": str(self.folder(solver(8))), "confirm_gauges": ["a"], "runs": 1}
        return {"dataset": fields.pop("dataset", None) or self.add_dataset(sealed=True)} | plain | fields

    def plan_file(self, scorer=SCORER, **fields):
        plain = {
            "hypothesis": "Odd numbers can be told from even ones.",
            "candidate_route": "python",
            "scorer_route": "python",
            "dataset": self.dataset,
            "attempts": 20,
            "deadline": "1h",
            "open_candidates": "candidates" not in fields,
            "gauges": {"a": {}},
            "guards": {"spy": {"at_least": 0}},
        }
        given = {name: value for name, value in (plain | fields).items() if value is not None}
        return self.folder({"plan.toml": tomli_w.dumps(given), "scorer/main.py": scorer}) / "plan.toml"

    def plan(self, version=None, **fields):
        climb = submit_plan(self.client, self.plan_file(**fields), datetime.now(UTC))[0]
        if version:  # which no command makes any more
            plan = json.loads((path := self.home.queue / climb / "input/plan.json").read_bytes())
            path.write_text(json.dumps(plan | {"schema_version": version}))
        return climb

    def admit(self, climb, **changes):
        self.appliance.approve(climb, **changes)
        return self.appliance.wait(climb)

    def open(self, receipt=None, **fields):
        verdict = self.admit(climb := self.plan(**fields), **receipt or {})
        assert verdict.code is Code.CLIMB_OPENED, verdict.detail
        return climb

    def send(self, climb, code, **request):
        return self.appliance.submit(code, route=climb, kind="candidate", **request)

    def attempt(self, climb, code, **request):
        return self.appliance.wait(self.send(climb, code, **request))

    def close(self, climb):
        return self.appliance.wait(self.client.submit(climb, kind="close"))

    def overview(self, climb):
        return read_overview(self.client, climb)

    def ran(self, verdict):
        return verdict.admission_index is not None or self.home.job(verdict.job_id).stdout.exists()

    def queued(self):
        """The queue's entries, less those that the worker is deleting. A finished one may go at any time."""
        return {name for name in os.listdir(self.home.queue) if not name.startswith(".spent-")}

    def markers_in(self, *folders):
        """The markers in any name or content under `folders`, leaving out the scorer's own source."""
        found = set()
        for path, data in read_all(*folders):
            is_text = data and not path.name.startswith(".") and not path.match("scorer/main.py")
            text = str(path) + (data.decode(errors="replace") if is_text else "")
            found.update(marker for marker in MARKERS if marker in text)
        return found
