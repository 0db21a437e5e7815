"""A route may mount several data sets, and a climb's routes may have sets of their own."""

import json

import pytest

from appliance.admin.datasets import add_dataset
from appliance.core.codes import ApplianceError, Code
from appliance.trust.root import read_route
from tests.climb.climber import SCORER, Climber, solver
from tests.support.home import IMAGE, PYTHON, write_files
from tests.support.private import MARKER, leaks
from tests.survival.faulty import verify

pytestmark = pytest.mark.engine

LISTS = "import glob, sys; print(sorted(glob.glob('/data*/**/*.*', recursive=True)), file=sys.stderr)\n"


@pytest.fixture(scope="module")
def served(shared):
    for name, public in ("model", True), ("table", True), ("people", False):
        files = write_files(shared.folder / name, {f"{name}.txt": name if public else MARKER})
        add_dataset(shared.home, name, files, sealed=False, public=public)
    return shared


def stderr_of(served, verdict):
    return served.home.job(verdict.job_id).stderr.read_text().strip()


def test_several_sets_are_each_under_their_name_and_one_private_set_holds_the_results(
    served, succeeds, fails
):
    def update(*names):
        succeeds(served.home, "route", "update", "both", *(f"--dataset={name}" for name in names))
        return read_route(served.home.route("both"))

    both = ["--dataset=table", "--dataset=model", "--dataset=table"]
    succeeds(served.home, "route", "add", "both", "--image", IMAGE, *both, "--", *PYTHON)
    seen = stderr_of(served, served.run(LISTS, route="both"))
    assert seen == str(["/data/model/model.txt", "/data/table/table.txt"])
    assert "the route both" in fails(served.home, "dataset", "remove", "table")

    succeeds(served.home, "dataset", "update", "table", "--private")
    assert [pin.private for pin in update().datasets] == [False, True]
    assert served.run(LISTS, route="both").held
    assert update("model").datasets == []
    assert stderr_of(served, served.run(LISTS, route="both")) == str(["/data/model.txt"])
    assert update("").data_sets == []


def test_in_a_climb_each_route_has_its_own_sets_beside_its_part_of_the_climbs(served):
    served.add_route("with-model", dataset="model", memory_bytes=128 << 20)
    climber = Climber(served)
    scorer = "import os; assert not os.path.exists('/datasets')" + SCORER
    climb = climber.open(candidate_route="with-model", scorer=scorer, sealed=climber.sealed())
    verdict = climber.attempt(climb, LISTS + solver(20, "open('/datasets/model/model.txt')"))
    assert stderr_of(served, verdict) == str(["/data/items.json", "/datasets/model/model.txt"])
    assert climber.close(climb).confirmation.result == "CONFIRMED"


@pytest.mark.parametrize(("other", "is_said"), [("model", True), ("people", False)])
def test_a_climbs_review_says_when_a_routes_own_set_can_be_published(served, other, is_said):
    for name in {"model", other}:
        served.add_route(f"has-{name}", dataset=name, memory_bytes=128 << 20)
    climb = Climber(served).plan(candidate_route="has-model", scorer_route=f"has-{other}")
    signed = served.cli("approve", climb, "--yes", "--key", served.key, "--out", served.folder / climb)
    assert ("NOT HELD" in signed.stdout + signed.stderr) is is_said


@pytest.mark.parametrize("role", ["candidate_route", "scorer_route"])
def test_a_private_set_of_either_route_makes_the_climb_private(served, role):
    served.add_route("with-people", dataset="people", memory_bytes=128 << 20)
    climber, route = Climber(served), {role: "with-people"}
    with pytest.raises(ApplianceError, match="feedback"):
        climber.plan(feedback=True, **route)
    plan = served.home.queue / (lying := climber.plan(**route)) / "input/plan.json"
    plan.write_text(json.dumps(json.loads(plan.read_bytes()) | {"private_routes": False}))
    assert climber.admit(lying).code is Code.ROUTE_MANIFEST_MISMATCH

    verdict = climber.attempt(climber.open(**route), "import os; os.system('cat /datasets/*/*')" + solver(20))

    assert (verdict.accepted, verdict.held, leaks(served.home)) == (True, True, [])
    served.await_checkpoint()
    assert verify(served.home.root).held


def test_a_route_that_mounts_the_climbs_own_set_would_show_its_labels_and_is_refused(served):
    climber = Climber(served)
    served.add_route("peeking", dataset=climber.dataset, memory_bytes=128 << 20)
    with pytest.raises(ApplianceError, match="labels and all"):
        climber.plan(candidate_route="peeking")


def test_a_rehearsal_needs_ones_own_copy_of_a_routes_set(served, succeeds, fails):
    served.add_route("rehearsed", dataset="model", memory_bytes=128 << 20)
    climber = Climber(served)
    plan = climber.plan_file(candidate_route="rehearsed")
    candidate = climber.folder(solver(20, "open('/datasets/model/model.txt')"))
    data = served.home.datasets / climber.dataset / "files"
    words = ["climb", "rehearse", plan, candidate, "--dataset", data, "--runs=1"]
    assert "--datasets DIR" in fails(served.home, *words)
    assert "would be accepted" in succeeds(served.home, *words, "--datasets", served.folder)
