"""The rules of admission, which no honest appliance gives a bundle to break."""

import pytest

from appliance.climb.records import AttemptVerdict
from appliance.climb.signed_plan import commit, read_signed_plan
from appliance.core.job import Job
from appliance.core.receipt import parse_receipt
from appliance.core.verdict import Admission, Verdict
from appliance.evidence.files import BadEvidence
from appliance.evidence.replay import Replay

pytestmark = pytest.mark.engine


def replay(finished, numbers, listed=(), **terms):
    """Replay the real climb's attempts of these numbers, as if under a plan with other terms."""
    files = finished.folder / "handed/climb"
    plan_job = Job.read((files / "job.json").read_bytes())
    signed_plan = read_signed_plan(plan_job, (files / "input/plan.json").read_bytes())
    scorer = parse_receipt((files / "receipt").read_bytes()).receipt.routes["scorer"]
    jobs = [Job.read((files / f"attempts/{number}/job.json").read_bytes()) for number in range(4)]
    methods = [commit(signed_plan, plan_job, scorer, jobs[number].files).method for number in listed]
    signed_plan = signed_plan.model_copy(
        update=terms | {"candidates": methods, "open_candidates": not listed}
    )
    referee = Replay(signed_plan, plan_job, scorer)
    for run in files / "runs/0", files / "runs/1":
        spend = Admission.read((run / "admission.json").read_bytes())
        referee.run("", spend, Verdict.read((run / "verdict.json").read_bytes()))
    referee.open("verdict.json", Verdict.read((files / "verdict.json").read_bytes()))
    for place, number in enumerate(numbers):
        folder, moved = files / f"attempts/{number}", {"attempt": place}
        admission = Admission.read((folder / "admission.json").read_bytes()).model_copy(update=moved)
        moved["attempts_left"] = signed_plan.attempts - place - 1
        verdict = AttemptVerdict.read((folder / "verdict.json").read_bytes()).model_copy(update=moved)
        referee.attempt(f"attempts/{place}/", admission, verdict, jobs[number])


@pytest.mark.parametrize(
    ("numbers", "terms", "rule"),
    [
        ([0, 1, 2], {"attempts": 2}, "the plan allows only 2 attempts"),
        ([0, 1, 1], {}, "the candidate had been tried before"),
        ([0, 1, 2], {"listed": [0, 1]}, "the plan does not list the candidate"),
    ],
)
def test_the_first_attempt_that_should_have_been_refused_is_named(finished, numbers, terms, rule):
    with pytest.raises(BadEvidence, match=f"^attempts/2/admission.json: should have been refused: {rule}$"):
        replay(finished, numbers, **terms)
