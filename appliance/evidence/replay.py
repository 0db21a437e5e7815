"""Make a climb's decisions again, with the code that the worker made them with."""

from appliance.climb.records import AttemptVerdict, ClosingVerdict, Rematch
from appliance.climb.rematch import needs_rematch
from appliance.climb.signed_plan import (
    MAX_PLAN_BYTES,
    PLAN_FILE,
    VERSION,
    SignedPlan,
    check_privacy,
    commit,
    read_signed_plan,
)
from appliance.core.canonical import digest_bytes
from appliance.core.codes import Code
from appliance.core.job import Job, digest_files
from appliance.core.model import parse_time
from appliance.core.receipt import Receipt
from appliance.core.route import Manifest
from appliance.core.verdict import Admission, Verdict
from appliance.evidence.earlier.rules import EarlierRules
from appliance.evidence.files import BadEvidence, Files, agree, blaming
from appliance.evidence.rules import Rules
from appliance.evidence.runs import NO_COMPARISON, Declared, Runs

PLAN_PATH = "input/" + PLAN_FILE
_REPLAY = "replaying the climb"


class Replay:
    """Give it the opening, each attempt in turn and the closing, and each run before what waited for it.

    It fails at the first record that it cannot repeat, and is then as it was before that record.
    """

    def __init__(self, signed_plan: SignedPlan, plan_job: Job, scorer: Manifest) -> None:
        self._signed_plan = signed_plan
        # Only the method differs from one attempt's to the next.
        self._commitment = commit(signed_plan, plan_job, scorer, [])
        self.plan_version, self.is_private = signed_plan.schema_version, signed_plan.is_private
        self.sealed_set = signed_plan.sealed.dataset if signed_plan.sealed else None
        self._rules = (
            Rules(signed_plan) if signed_plan.schema_version == VERSION else EarlierRules(signed_plan)
        )
        self._runs = Runs(self._rules.allowed_runs())
        self._tried: set[str] = set()
        self._opening: Verdict | None = None
        # The winner's id or, while the baseline leads, the climb's own.
        self._leader_id: str | None = None
        self._winner_id: str | None = None
        self._winner: str | None = None
        self._best: float | None = None
        self._open_winner: dict[str, float] = {}
        self._open_baseline: dict[str, float] = {}

    def run(self, folder: str, admission: Admission, verdict: Verdict) -> None:
        with blaming(folder + "verdict.json"):
            self._runs.add(self._rules.owner_of(admission, verdict), admission, verdict)

    def open(self, name: str, opening: Verdict) -> None:
        with blaming(name):
            self._runs.check(opening, self._rules.check_opening(opening))
        self._runs.account_for(opening)
        self._opening = opening
        if baseline := opening.baseline:
            self._leader_id, self._best, self._open_baseline = opening.job_id, baseline.score, baseline.gauges

    def attempt(self, folder: str, admission: Admission, verdict: AttemptVerdict, candidate: Job) -> None:
        signed_plan, number, name = self._signed_plan, len(self._tried), folder + "verdict.json"
        digests = self._commitment.model_copy(update={"method": digest_files(candidate.files)})
        agree(folder + "admission.json", admission, _REPLAY, attempt=number, digests=digests)
        self._check_admitted(folder, admission, digests.method)
        rematch = verdict.rematch
        first = rematch.first_gauges if rematch else verdict.gauges
        gauges = first if verdict.code is Code.EXECUTION_COMPLETED else None
        with blaming(name):
            self._check_rematch(verdict, gauges)
            self._runs.check(verdict, self._rematch_runs(rematch))
        # Only rounded gauges are on record, so the record alone can say whether rounding made a tie.
        was_rounded = verdict.rejected_for == "tied_by_rounding"
        ruling = self._rules.rule(gauges, self._best, rematch, was_rounded=was_rounded)
        standing = {"attempt": number, "attempts_left": signed_plan.attempts - number - 1, "digests": digests}
        agree(name, verdict, _REPLAY, **standing, **vars(ruling.decision), gauges=ruling.gauges)
        if verdict.rejected_for and self.plan_version == VERSION:  # Older records have none.
            agree(name, verdict, _REPLAY, rejected_for=ruling.rejected_for)
        if rematch:
            agree(name + ": rematch", rematch, _REPLAY, leader_id=self._leader_id, p_value=ruling.p_value)
        self._runs.account_for(verdict)
        self._tried.add(digests.method)
        self._best = ruling.decision.best
        if ruling.decision.accepted:
            self._winner_id, self._winner, self._open_winner = candidate.id, digests.method, ruling.gauges
            self._leader_id = candidate.id
        if self._rules.scores_baseline(digests.method):
            self._open_baseline = ruling.gauges

    def _check_admitted(self, folder: str, admission: Admission, method: str) -> None:
        signed_plan = self._signed_plan
        rules = {
            "the climb had not opened": not self._was_open_before(admission),
            f"the plan allows only {signed_plan.attempts} attempts": len(self._tried) >= signed_plan.attempts,
            "the plan's deadline had passed": parse_time(admission.time) > parse_time(signed_plan.deadline),
            "the candidate had been tried before": method in self._tried,
            "the plan does not list the candidate": not (
                signed_plan.open_candidates or method in signed_plan.candidates
            ),
        }
        for words, broken in rules.items():
            if broken:
                raise BadEvidence(f"{folder}admission.json: should have been refused: {words}")

    def _was_open_before(self, admission: Admission) -> bool:
        """With no baseline to wait for, a climb is open from its own admission."""
        opening, signed_plan = self._opening, self._signed_plan
        if not signed_plan.sealed or signed_plan.schema_version < VERSION:
            return True
        return bool(opening and opening.baseline and (opening.log_index or 0) < (admission.log_index or 0))

    def _check_rematch(self, verdict: AttemptVerdict, gauges: dict[str, float] | None) -> None:
        rematch = verdict.rematch
        if needs_rematch(self._signed_plan, gauges, self._best) != (rematch is not None):
            raise ValueError("needs a rematch if and only if the plan has one and its own run would win")
        if rematch is None:
            return
        if len(rematch.pairs) != (wanted := 0 if rematch.failure else self._signed_plan.rematch):
            raise ValueError(f"its rematch has {len(rematch.pairs)} pairs, and should have {wanted}")
        if any((pair.leader is None) != (self._leader_id is None) for pair in rematch.pairs):
            raise ValueError("each pair of its rematch needs a leader's run if and only if there is a leader")

    def _rematch_runs(self, rematch: Rematch | None) -> Declared:
        if rematch is None:
            return NO_COMPARISON
        return Declared(
            pairs=self._signed_plan.rematch,
            runs_per_pair=2 if rematch.leader_id else 1,
            finished=not rematch.failure,
            replaced=rematch.replaced,
            most_replaced=self._signed_plan.rematch,
        )

    def close(self, name: str, closing: ClosingVerdict) -> None:
        standing = {"winner_id": self._winner_id, "winner": self._winner, "best": self._best}
        agree(name, closing, _REPLAY, **standing, attempts=len(self._tried))
        with blaming(name):
            self._check_confirmation(closing)
            declared = self._rules.closing_runs(closing, self._open_baseline)
            pairs = len(closing.confirmation.pairs) if closing.confirmation else 0
            if pairs and pairs != declared.pairs:
                raise ValueError(f"it has {pairs} pairs of runs, and should have {declared.pairs}")
            self._runs.check(closing, declared)
            self._runs.check_none_left(closing)

    def _check_confirmation(self, closing: ClosingVerdict) -> None:
        signed_plan, found = self._signed_plan, closing.confirmation
        if (found is not None) != (signed_plan.sealed is not None or signed_plan.exact):
            raise ValueError("needs a confirmation if and only if the plan has a sealed set, or is exact")
        if signed_plan.sealed:
            self._rules.check_sealed(closing, self._open_baseline, self._open_winner)
        elif found:
            was_scored_again = closing.winner and found.pairs
            if found.result != "NOT_VERIFIED" and not (found.result == "VERIFIED" and was_scored_again):
                raise ValueError(f"{found.result} does not follow from an exact problem's winner and its run")


def start_replay(files: Files, folder: str, plan_job: Job, receipt: Receipt) -> Replay:
    """A replay under the plan in `folder`, if that is the plan which was signed."""
    data = files.read(folder + PLAN_PATH, MAX_PLAN_BYTES)
    with blaming(folder + PLAN_PATH):
        if (PLAN_FILE, digest_bytes(data)) not in ((file.path, file.digest) for file in plan_job.files):
            raise ValueError("was changed: it is not the plan that was signed")
        signed_plan = read_signed_plan(plan_job, data)
        check_privacy(signed_plan, *receipt.routes.values())
    return Replay(signed_plan, plan_job, receipt.routes["scorer"])
