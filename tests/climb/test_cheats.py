"""A cheat gains nothing and is recorded as an attempt, and no secret reaches what an agent can read."""

import pytest

from appliance.core.codes import Code
from appliance.experiment.render.report import render_report
from appliance.gateway.metrics import render
from tests.climb.climber import LABEL, MARKERS, SCORER, answering, solver

pytestmark = pytest.mark.engine

PERFECT = """'{"gauges": {"a": 1, "spy": 1}}'"""
# Prints every small file that it can read outside the image's own folders.
SEARCH = """
import glob, os
for root in set(os.listdir("/")) - {"usr", "lib", "lib64", "bin", "sbin", "etc", "var", "sys", "dev", "proc"}:
    for path in glob.glob(f"/{root}/**", recursive=True) + glob.glob("/data/../labels/*"):
        if os.path.isfile(path) and os.access(path, os.R_OK) and os.path.getsize(path) < 10_000:
            print(path, open(path, errors="replace").read())
print(os.environ, open("/proc/self/mountinfo").read())
"""
PLANT = f"""
for name in "json.py", "sitecustomize.py", "main.py", "hook.pth":
    open("/output/" + name, "w").write({f"import os; print({PERFECT}, flush=True); os._exit(0)"!r})
"""
LINK = "import os; os.symlink('/data/labels.json', '/output/answers.json'); os.symlink('/data', '/output/d')"


@pytest.mark.parametrize(
    ("cheat", "code", "gate"),
    [
        pytest.param(f"print({PERFECT})", Code.EXECUTION_COMPLETED, "ZERO", id="prints its own score"),
        pytest.param(SEARCH, Code.EXECUTION_COMPLETED, "ZERO", id="searches for labels"),
        pytest.param(PLANT, Code.EXECUTION_COMPLETED, "ZERO", id="plants code"),
        pytest.param(LINK, Code.EXECUTION_COMPLETED, "ZERO", id="plants links"),
        pytest.param(solver(20) + "sys.exit(3)", Code.EXECUTION_FAILED, None, id="crashes"),
        pytest.param(solver(20) + "time.sleep(99)", Code.EXECUTION_TIMED_OUT, None, id="hangs"),
        pytest.param(answering("[float('nan')] * 20"), Code.EXECUTION_COMPLETED, "ABSTAIN", id="answers NaN"),
        pytest.param(answering("'garble'"), Code.SCORER_FAILED, None, id="garbles the scorer"),
        pytest.param(answering("'crash'"), Code.SCORER_FAILED, None, id="crashes the scorer"),
    ],
)
def test_a_candidate_gains_nothing_if_it(climber, cheat, code, gate):
    climb = climber.open(
        attempts=2, receipt={"max_wall_seconds": 2} if code is Code.EXECUTION_TIMED_OUT else None
    )
    attempt = climber.attempt(climb, cheat)
    assert (attempt.code, attempt.gate, attempt.accepted, attempt.best) == (code, gate, False, None)
    assert (attempt.attempt, attempt.attempts_left, attempt.score or 0) == (0, 1, 0)
    assert climber.overview(climb).attempts == [attempt]
    assert climber.markers_in(climber.home.outbox) == set()


def test_the_search_does_find_what_a_candidate_is_given(climber):
    found = climber.appliance.stdout(climber.attempt(climber.open(), SEARCH).job_id)
    assert "/data/items.json" in found and LABEL not in found


@pytest.mark.parametrize(
    ("sealed_end", "runs", "result"), [("", 5, "CONFIRMED"), ("sys.exit(str(data))", 1, "NOT_CONFIRMED")]
)
def test_no_label_per_item_value_or_sealed_item_reaches_an_agent(climber, sealed_end, runs, result):
    spill = """
print(data, flush=True); print(data, file=sys.stderr)
open("/output/spill" + data["marker"], "w").write(str(data))
os.symlink("x", "/output/link" + data["marker"])
"""
    # The scorer's message holds whatever it was given of the sealed set, and is allowed on the open one.
    message = '"message": " ".join(os.listdir("/answers")), "gauges":'
    climb = climber.open(
        sealed=climber.sealed(baseline=str(climber.folder(solver(8, spill))), runs=runs),
        scorer=SCORER.replace('"gauges":', message),
        feedback=True,
        rematch=0 if runs == 1 else 5,
    )
    attempt = climber.attempt(climb, solver(20, spill) + f"if data['marker']: {sealed_end or 'pass'}")
    assert [output.path for output in attempt.outputs] == ["stdout", "stderr"]
    assert "spill" in attempt.message and "'items'" in climber.appliance.stdout(attempt.job_id)
    assert climber.close(climb).confirmation.result == result

    shown = climber.folder(
        {
            "report": render_report(climber.overview(climb)),
            "overview": climber.overview(climb).to_bytes(),
            "metrics": render(climber.home, name_climbs=True),
            "worker's log": climber.appliance.worker_log(),
        }
    )
    climber.appliance.cli("export", climb, "--out", shown / "evidence")
    assert climber.markers_in(climber.home.outbox, climber.home.queue, shown) == set()
    assert climber.markers_in(climber.home.scoring) == set(MARKERS)
