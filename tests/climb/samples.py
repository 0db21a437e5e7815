"""Plans and records for the tests that need no worker."""

from appliance.climb.gate import decide
from appliance.climb.limits import LIMITS
from appliance.climb.records import AttemptVerdict, ClosingVerdict
from appliance.climb.signed_plan import SignedPlan
from appliance.core.canonical import digest_value
from appliance.core.codes import Code
from appliance.core.route import Manifest, Pin
from appliance.sandbox.pinning import make_limits

SEALED = {
    "dataset": {"name": "held", "digest": digest_value("held")},
    "baseline": digest_value("baseline"),
    "confirm_gauges": ["a"],
}
MANIFEST = Manifest(
    schema_version=1,
    name="python",
    image=digest_value("image"),
    platform="linux/amd64",
    argv=["/usr/bin/python3", "/input/main.py"],
    workdir="/input",
    env={},
    interpreter=Pin(path="/usr/bin/python3", digest=digest_value("python")),
    runtime="runc",
    limits=make_limits(grace_seconds=0),
    signers=1,
    policy_version=1,
)
_VERDICT = {"time": "2030-01-01T00:00:00Z", "audience": "a", "step": 10, "detail": "", "receipt_name": "r"}


def signed_plan(**fields):
    plain = {
        "schema_version": 3,
        "hypothesis": "It gets better.",
        "candidate_route": "python",
        "scorer_route": "python",
        "dataset": {"name": "open", "digest": digest_value("open")},
        "plan": {"gauges": {"a": {}}},
        "deadline": "2031-01-01T00:00:00Z",
        "attempts": 100_000,
        "open_candidates": True,
    }
    return SignedPlan.parse(plain | fields)


def attempts(plan, reports):
    """A record for each report of gauges, decided as the worker would. None is a scorer's failure."""
    records, best = [], None
    for index, gauges in enumerate(reports):
        decision = decide(plan.plan, gauges, best)
        best = decision.best
        records.append(
            AttemptVerdict(
                **_VERDICT | vars(decision),
                code=Code.SCORER_FAILED if gauges is None else Code.EXECUTION_COMPLETED,
                log_index=index,
                job_id=f"try-{index}",
                climb_id="c",
                attempt=index,
                submitter="agent",
                gauges=gauges or {},
                attempts_left=plan.attempts - index - 1,
                digests=None,
                findings=[],
            )
        )
    return records


def closing(records, confirmation):
    winner = next((record for record in reversed(records) if record.accepted), None)
    return ClosingVerdict(
        **_VERDICT,
        code=Code.CLIMB_CONCLUDED,
        climb_id="c",
        attempts=len(records),
        refused=0,
        winner_id=winner and winner.job_id,
        winner=winner and digest_value("winner"),
        best=winner and winner.score,
        confirmation=confirmation,
        limits=list(LIMITS),
    )
