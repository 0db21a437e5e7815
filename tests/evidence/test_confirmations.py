"""What is checked of a version 3 climb's opening, rematches and answer, even if the appliance signs a lie."""

import json
import shutil

import pytest

from appliance.client import connect
from appliance.core.codes import Code
from appliance.evidence import outbox, walk
from appliance.evidence.export import export
from appliance.evidence.files import BadEvidence
from fuzz import reseal
from tests.evidence.keep import read_tree
from tests.evidence.test_bundle import command, faults, faults_when_resealed, verify
from tests.evidence.test_comparisons import ABSENT, CLOSING, WON, change, unpack, verify_log
from tests.support.home import write_files

OPENING, FIRST = "verdict.json", "attempts/0/verdict.json"
A_BASELINE = {"score": 0.25, "gauges": {"accuracy": 0.25}, "runs": [{"accuracy": 0.25}], "replaced": 0}


@pytest.fixture
def kept(tmp_path):
    """A bundle for each climb of `keep.comparisons`, the keys, and the outbox that they came from."""
    return unpack(tmp_path, "0.4.0")


def test_each_way_that_a_climb_can_end_verifies(kept):
    duel, stopped, generated, unopened = (
        verify(kept, kind).climb for kind in ("rematches", "stopped", "generated", "unopened")
    )
    assert (duel.opening.baseline.score, duel.closing.confirmation.worse) == (0.25, ["seconds"])
    found = stopped.closing.confirmation
    assert (found.result, found.runs) == ("NOT_CONFIRMED", 10) and found.replaced > 0
    found = generated.closing.confirmation
    assert (found.result, found.earlier_closings, found.gauges["seconds"].speed_up) == ("CONFIRMED", 0, 2.5)
    assert (unopened.opening.code, unopened.runs, unopened.closing.attempts) == (Code.BASELINE_AT_FLOOR, 1, 0)


@pytest.mark.parametrize(("climb", "kind"), [("duel", "rematches"), ("floored", "unopened")])
def test_export_writes_the_openings_runs_too(kept, climb, kind):
    export(connect(kept), climb, kept / "again")
    assert read_tree(kept / "again") == read_tree(kept / kind)
    assert json.loads((kept / "again/runs/0/admission.json").read_bytes())["run_for"] == climb


@pytest.mark.engine
def test_verify_prints_the_claim_what_got_worse_and_why_a_climb_did_not_open(kept, idle):
    def rows(kind):
        return {line[2:13].strip(): line[13:] for line in command(idle, kept, kind).stdout.splitlines()}

    shown = rows("rematches")
    assert shown["claim"] == verify(kept, "rematches").verdict.confirmation.claim
    assert shown["WORSE"].startswith("seconds: 1.8") and "0.25" in shown["baseline"]
    assert "WARNING" not in shown
    assert rows("unopened")["NOT OPENED"].startswith(Code.BASELINE_AT_FLOOR)


def lie(kept, kind, name, changes):
    for place, value in changes.items():
        change(kept / kind / name, place, value)
    return faults_when_resealed(kept, kind)


@pytest.mark.parametrize(
    ("kind", "name", "changes", "expected"),
    [
        ("rematches", OPENING, {"baseline": ABSENT}, "needs a baseline if and only if"),
        ("rematches", OPENING, {"code": "BASELINE_FAILED"}, "needs a baseline if and only if"),
        ("rematches", OPENING, {"code": "BASELINE_FAILED", "baseline": ABSENT}, "the climb had not opened"),
        ("rematches", OPENING, {"baseline.score": 0.1}, "do not follow from its runs"),
        ("rematches", OPENING, {"baseline.gauges.accuracy": 0.1}, "do not follow from its runs"),
        ("rematches", OPENING, {"baseline.runs": [{}]}, "has 1 runs, and should have 5"),
        ("rematches", OPENING, {"baseline.runs.2": {}}, "should have been BASELINE_FAILED"),
        ("rematches", OPENING, {"baseline.runs.2.accuracy": 0}, "should have been BASELINE_AT_FLOOR"),
        ("rematches", OPENING, {"baseline.runs.2.seconds": 3}, "should have been BASELINE_BREAKS_GUARD"),
        ("rematches", OPENING, {"baseline.replaced": 1}, "does not fit 6 runs with 1 replaced"),
        ("exact", OPENING, {"baseline": A_BASELINE}, "needs a baseline if and only if"),
        ("unopened", OPENING, {"code": "CLIMB_OPENED"}, "needs a baseline if and only if"),
        ("unopened", OPENING, {"code": "CLIMB_OPENED", "baseline": A_BASELINE}, "does not fit 2 runs"),
        ("unopened", CLOSING, {"best": 0.25}, "best is 0.25"),
        ("unopened", CLOSING, {"confirmation.look": 1}, "each needs a winner"),
        ("rematches", "runs/0/admission.json", {"run_for": ABSENT}, "is not the verdict of a comparison"),
        ("rematches", "runs/0/admission.json", {"run_for": "duel-0"}, "5 runs are on record for it"),
        ("unopened", "runs/0/admission.json", {"run_for": "nobody"}, "no result accounts for"),
        ("rematches", FIRST, {"rematch.leader_id": None}, "does not fit"),
        ("rematches", FIRST, {"rematch.leader_id": "duel-3"}, "leader_id is duel-3"),
        ("rematches", FIRST, {"rematch.pairs.0.leader": None}, "needs a leader's run"),
        ("rematches", FIRST, {"rematch.first_gauges.accuracy": 0.25}, "needs a rematch if and only if"),
        ("rematches", WON, {"rematch.pairs.0.leader.accuracy": 1}, "but replaying the climb gives"),
        ("rematches", WON, {"rematch.replaced": 1}, "does not fit 5 pairs with 1 replaced"),
    ],
)
def test_a_false_opening_run_or_rematch_fails(kept, kind, name, changes, expected):
    assert expected in lie(kept, kind, name, changes)


@pytest.mark.parametrize(
    ("kind", "changes", "expected"),
    [
        ("rematches", {"result": "NOT_CONFIRMED"}, "NOT_CONFIRMED does not follow"),
        ("rematches", {"claim": ABSENT}, "needs a claim if and only if"),
        ("rematches", {"look": 2}, "which the plan does not declare"),
        ("rematches", {"look": None}, "should come from one look"),
        ("rematches", {"sealed_gate": "FALSE"}, "CONFIRMED does not follow"),
        ("rematches", {"score": ABSENT}, "score is None, but its values give"),
        ("rematches", {"score.baseline": 0.2}, "but its values give baseline=0.25"),
        ("rematches", {"score.winner": 0.91}, "but its values give baseline=0.25 winner=0.9"),
        ("rematches", {"worse": ABSENT}, "but its values give ['seconds']"),
        ("rematches", {"worse": ABSENT, "values.seconds": ABSENT}, "seconds is left out"),
        ("rematches", {"values.luck": {"baseline": 0, "winner": 1}}, "luck is no gauge or guard"),
        ("rematches", {"values.accuracy.winner": 0.95}, "other figures than `values`"),
        ("rematches", {"gauges": {}}, "CONFIRMED does not follow"),
        ("rematches", {"gauges.accuracy.items": ABSENT}, "is one number and not a time"),
        ("rematches", {"gauges.accuracy.p_value": 0.06}, "passed does not follow"),
        ("rematches", {"gauges.accuracy.open_gain": 0.7}, "open_gain does not follow"),
        ("rematches", {"gauges.accuracy.low": 0.7}, "its interval does not hold"),
        ("rematches", {"gauges.accuracy.speed_up": 0.65}, "needs a speed-up if and only if"),
        ("rematches", {"runs": 30}, "should come from one look, and up to 5 pairs"),
        ("rematches", {"runs": 4, "pairs.4": ABSENT}, "stopped after 4 of 5 pairs"),
        ("rematches", {"earlier_closings": 0}, "needs earlier_closings if and only if"),
        ("generated", {"earlier_closings": ABSENT}, "needs earlier_closings if and only if"),
        ("generated", {"look": 2}, "which the plan does not declare"),
        ("generated", {"gauges.seconds.speed_up": ABSENT}, "needs a speed-up if and only if"),
        ("stopped", {"result": "CONFIRMED"}, "CONFIRMED does not follow"),
        ("stopped", {"claim": "it is better"}, "needs a claim if and only if"),
        ("stopped", {"runs": 9, "pairs.9": ABSENT}, "stopped after 9 of 30 pairs"),
        ("stopped", {"replaced": ABSENT}, "does not fit 10 pairs with 0 replaced"),
        ("stopped", {"replaced": 31}, "the plan allows 30"),
        (
            "stopped",
            {f"gauges.accuracy.{name}": 0.01 for name in ("p_value", "sealed_gain", "high")}
            | {"gauges.accuracy.passed": True},
            "stopped after 10 of 30 pairs",
        ),
    ],
)
def test_a_false_answer_fails(kept, kind, changes, expected):
    changes = {f"confirmation.{place}": value for place, value in changes.items()}
    assert expected in lie(kept, kind, CLOSING, changes)


def test_a_yes_whose_score_is_not_above_the_baselines_fails(kept):
    figures = ("score", "values.accuracy", "gauges.accuracy")
    changes = {f"confirmation.{place}.winner": 0.25 for place in figures}
    assert "CONFIRMED does not follow" in lie(kept, "rematches", CLOSING, changes)


def test_a_failed_run_of_the_leader_counts_for_its_challenger(kept):
    change(kept / "rematches" / WON, "rematch.pairs.0.leader", {})
    write_files(kept / "rematches", reseal.reseal(read_tree(kept / "rematches")))
    assert verify(kept, "rematches", reseal.KEY).verdict.winner_id == "duel-3"


def test_the_words_of_a_runs_verdict_are_not_read(kept):
    change(kept / "rematches/runs/0/verdict.json", "detail", "a run for nobody")
    write_files(kept / "rematches", reseal.reseal(read_tree(kept / "rematches")))
    assert verify(kept, "rematches", reseal.KEY).verdict.ok


def test_an_opening_without_its_run_on_the_sealed_set_fails(kept):
    runs = kept / "generated/runs"
    shutil.rmtree(runs / "1")
    for number in range(2, len(list(runs.iterdir())) + 1):
        (runs / str(number)).rename(runs / str(number - 1))
    assert faults(kept, "generated").startswith("verdict.json: 1 runs are on record for it")


def test_the_whole_log_takes_no_second_closing_for_the_same_look(kept, monkeypatch):
    """The two plans are made to name one sealed set, since an honest worker gives no such log."""

    def start_replay(*arguments):
        replay = start(*arguments)
        if replay.sealed_set:
            replay.sealed_set = replay.sealed_set.model_copy(update={"digest": "sha256:" + "0" * 64})
        return replay

    start = walk.start_replay
    monkeypatch.setattr(walk, "start_replay", start_replay)
    monkeypatch.setattr(outbox, "PATIENCE_SECONDS", 0)
    with pytest.raises(BadEvidence, match=r"^jobs/futile-end/verdict\.json: claims look 1 .* duel took"):
        verify_log(kept)
