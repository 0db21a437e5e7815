"""What is checked before a climb opens, on a real appliance. No refusal spends the sealed set."""

import json

import pytest

from appliance.admin import control
from appliance.core.codes import Code
from tests.climb.climber import SCORER, answering, solver
from tests.support.home import eventually

pytestmark = pytest.mark.engine

ONE_NUMBER = SCORER.replace('"a": correct', '"a": sum(correct) / 20')
NOT_ANSWERED = SCORER.replace('"spy": [', '"answered": int(9 not in answers), "spy": [')
GUARDED = {"scorer": NOT_ANSWERED, "guards": {"answered": {"at_least": 1}}}


def with_baseline(climber, code, **fields):
    return climber.sealed(baseline=str(climber.folder(code)), **fields)


def runs_for(climber, climb):
    return [
        each.job_id for each in climber.client.climb_records(climb) if getattr(each, "run_for", None) == climb
    ]


def test_the_baseline_is_the_first_leader_and_no_sealed_figure_is_published(climber):
    verdict = climber.admit(climb := climber.plan(sealed=with_baseline(climber, solver(8, when_sealed=13))))
    assert (verdict.code, verdict.baseline.score, len(runs_for(climber, climb))) == (
        Code.CLIMB_OPENED,
        0.4,
        2,
    )
    assert [run["a"] for run in verdict.baseline.runs] == [0.4]
    assert not any(
        b"0.65" in entry.replace(verdict.time.encode(), b"") for entry in climber.client.climb_entries(climb)
    )
    worse, better = climber.attempt(climb, solver(7)), climber.attempt(climb, solver(9))
    assert (worse.gate, worse.accepted, worse.best, better.accepted) == ("TRUE", False, 0.4, True)
    assert climber.markers_in(climber.home.outbox) == set()


@pytest.mark.parametrize(
    ("baseline", "plan", "code", "runs"),
    [
        (solver(8, "sys.exit(3)"), {}, Code.BASELINE_FAILED, 1),
        (solver(8, "assert not data['marker'], data"), {}, Code.BASELINE_FAILED, 2),
        (answering("'crash' if data['marker'] else [0] * 20"), {}, Code.BASELINE_FAILED, 2),
        (solver(8), {"guards": {"absent": {"at_least": 0}}}, Code.BASELINE_FAILED, 1),
        (solver(8, when_sealed=0), {}, Code.BASELINE_AT_FLOOR, 2),
        (solver(8, when_sealed=20), {}, Code.BASELINE_AT_TARGET, 2),
        ("pass", GUARDED, Code.BASELINE_BREAKS_GUARD, 1),
        (solver(8), {"scorer": ONE_NUMBER}, Code.GAUGE_NOT_PER_UNIT, 1),
    ],
    ids=[
        "crash",
        "sealed-crash",
        "sealed-scorer",
        "abstain",
        "sealed-zero",
        "sealed-perfect",
        "guard",
        "one-number",
    ],
)
def test_a_baseline_that_fails_a_check_keeps_the_climb_shut(climber, baseline, plan, code, runs):
    climb = climber.plan(sealed=with_baseline(climber, baseline), **plan)
    early = climber.send(climb, solver(20))
    verdict = climber.admit(climb)
    assert (verdict.code, verdict.baseline, len(runs_for(climber, climb))) == (code, None, runs)
    assert f"scorer-log {climb}" in verdict.detail
    assert (climber.home.scoring / runs_for(climber, climb)[-1] / "fault").stat().st_size
    refused = climber.appliance.wait(early)
    assert (refused.code, climber.ran(refused)) == (Code.CLIMB_CLOSED, False)
    closing = eventually(lambda: climber.overview(climb).closing, "the closing")
    assert (closing.attempts, closing.confirmation.result, closing.confirmation.look) == (
        0,
        "NOT_CONFIRMED",
        None,
    )
    assert climber.markers_in(climber.home.outbox) == set()


def test_a_baseline_may_be_at_the_floor_if_the_plan_says_so_but_must_still_keep_the_guards(climber):
    silent = with_baseline(climber, "pass", baseline_at_floor=True)
    assert climber.admit(climber.plan(sealed=silent, **GUARDED)).code is Code.BASELINE_BREAKS_GUARD
    climb = climber.open(sealed=silent | {"baseline": str(climber.folder(solver(0)))}, **GUARDED)
    assert climber.attempt(climb, solver(12)).accepted
    found = climber.close(climb).confirmation
    assert (found.result, found.look, found.score.baseline) == ("CONFIRMED", 1, 0)
    assert "floor" in found.claim


def test_a_cancellation_during_the_baselines_runs_keeps_the_climb_shut(climber):
    climb = climber.plan(sealed=with_baseline(climber, solver(8, "time.sleep(50)")))
    climber.appliance.approve(climb)
    eventually(lambda: climber.home.climb(climb).exists() and runs_for(climber, climb))
    control.cancel(climber.home, climb)
    assert climber.appliance.wait(climb).code is Code.CLIMB_NOT_OPENED


@pytest.mark.parametrize("version", [1, 2])
def test_a_plan_of_an_earlier_version_is_refused_unspent(climber, version):
    verdict = climber.admit(climber.plan(version=version))
    assert (verdict.code, climber.appliance.is_spent(verdict.nonce)) == (
        Code.SCHEMA_VERSION_NOT_ACCEPTED,
        False,
    )


def refusal_of(climber, **plan):
    verdict = climber.admit(climber.plan(**plan))
    assert not climber.appliance.is_spent(verdict.nonce)
    return verdict


def test_a_sealed_set_must_be_new_beside_every_set_that_a_climb_has_had_open(climber):
    items = climber.fresh_items()
    seen = climber.add_dataset(items=items)
    sealed = climber.sealed(
        dataset=climber.add_dataset(sealed=True, items=items[:14] + climber.fresh_items()[:6])
    )
    own = refusal_of(climber, dataset=seen, sealed=sealed)
    assert (own.code, "'inputs/items.json'" in own.detail) == (Code.SEALED_SET_NOT_NEW, True)

    # No climb has had `seen` open yet. Once one has, the climb that is open on this sealed set cannot use it.
    climb = climber.open(sealed=sealed)
    assert climber.attempt(climb, solver(20)).accepted
    climber.open(dataset=seen)
    assert refusal_of(climber, sealed=sealed | {"reuse": True}).code is Code.SEALED_SET_NOT_NEW
    closing = climber.close(climb)
    assert (closing.code, closing.confirmation.look) == (Code.SEALED_SET_NOT_NEW, None)


def test_a_spent_set_is_known_by_its_items_and_a_later_look_cannot_say_yes(climber):
    items = climber.fresh_items()
    first = climber.open(sealed=climber.sealed(dataset=climber.add_dataset(sealed=True, items=items)))
    stray = climber.sealed(
        dataset=climber.add_dataset(sealed=True, items=items, more={"inputs/.DS_Store": "\0"})
    )
    rival = climber.open(sealed=stray)
    assert climber.attempt(first, solver(20)).accepted and climber.attempt(rival, solver(19)).accepted
    assert climber.close(first).confirmation.result == "CONFIRMED"

    late = climber.close(rival)
    assert (late.code, late.confirmation.look) == (Code.SEALED_SET_ALREADY_USED, None)
    shorter = climber.sealed(dataset=climber.add_dataset(sealed=True, items=items[1:]))
    for sealed in stray, shorter:
        assert refusal_of(climber, sealed=sealed).code is Code.SEALED_SET_ALREADY_USED

    again = climber.open(sealed=shorter | {"reuse": True})
    assert climber.attempt(again, solver(18)).accepted
    found = climber.close(again).confirmation
    assert (found.result, found.look, found.gauges["a"].passed, found.claim) == (
        "NOT_CONFIRMED",
        2,
        True,
        None,
    )
    assert (found.overlap.items, found.overlap.shared) == (19 + 1, 19)  # The file's object is an item too.


def test_a_training_file_may_be_in_both_sets_if_the_plan_lists_it(climber):
    rows = "x,label\n" + "".join(f"{x},odd\n" for x in climber.fresh_items())
    more = {"inputs/train.csv": rows}
    opened = climber.add_dataset(more=more)
    sealed = climber.sealed(
        dataset=climber.add_dataset(sealed=True, more=more | {"inputs/weights.npy": "\0\1"})
    )
    assert "'inputs/train.csv'" in refusal_of(climber, dataset=opened, sealed=sealed).detail
    everything = sealed | {"shared": ["inputs", "labels/"]}
    assert refusal_of(climber, dataset=opened, sealed=everything).code is Code.SEALED_SET_NOT_NEW
    climb = climber.open(dataset=opened, sealed=sealed | {"shared": ["train.csv"]})
    assert climber.attempt(climb, solver(20)).accepted
    found = climber.close(climb).confirmation
    assert (found.result, found.overlap.shared, found.overlap.unsplit) == (
        "CONFIRMED",
        0,
        ["inputs/weights.npy"],
    )


def test_sealed_rows_that_a_training_table_has_by_nature_are_counted_in_the_answer(climber):
    rows = climber.fresh_items()
    more = {
        "inputs/test.csv": "id,x\n" + "".join(f"0,{x}\n" for x in rows),
        "inputs/train.csv": "x,label\n" + "".join(f"{x},odd\n" for x in rows[:5] + climber.fresh_items()),
    }
    climb = climber.open(
        sealed=climber.sealed(dataset=climber.add_dataset(sealed=True, more=more), shared=["train.csv"])
    )
    assert climber.attempt(climb, solver(20)).accepted
    assert climber.close(climb).confirmation.overlap.shared == 5


def test_the_training_array_of_a_json_file_may_be_in_both_sets_but_not_its_test_array(climber):
    train, test = climber.fresh_items(), climber.fresh_items()

    def saved(test):
        return {"inputs/all.json": json.dumps({"train": train, "test": test})}

    opened = climber.add_dataset(more=saved(test))
    copied, fresh = (
        climber.sealed(dataset=climber.add_dataset(sealed=True, more=saved(each)), shared=["all.json/train"])
        for each in (test, climber.fresh_items())
    )
    refusal = refusal_of(climber, dataset=opened, sealed=copied)
    # The file is named without the array, since a key can be private data.
    assert (refusal.code, "'inputs/all.json'" in refusal.detail) == (Code.SEALED_SET_NOT_NEW, True)
    assert climber.admit(climber.plan(dataset=opened, sealed=fresh)).code is Code.CLIMB_OPENED


def test_a_training_file_must_not_hold_the_sealed_rows_with_their_labels(climber):
    items = climber.fresh_items()
    tested = {
        "inputs/test.csv": "id,x\n" + "".join(f"0,{x}\n" for x in items),
        "labels/test.csv": "id,label\n",
    }
    opened = climber.add_dataset(
        more={"inputs/train.csv": "x,label\n" + "".join(f"{x},odd\n" for x in items)}
    )
    sealed = climber.sealed(dataset=climber.add_dataset(sealed=True, more=tested), shared=["train.csv"])
    verdict = refusal_of(climber, dataset=opened, sealed=sealed)
    assert (verdict.code, f"'inputs/train.csv' of {opened}" in verdict.detail) == (
        Code.SEALED_SET_NOT_NEW,
        True,
    )


GAME = """
import json, random, sys
draw = random.Random(json.load(sys.stdin)["seed"])
items = [draw.randrange(1000) for _ in range(30)]
"""
GAME_SCORER = (
    GAME
    + """
answers = json.load(open("/answers/answers.json"))
print(json.dumps({"gauges": {"a": [int(answer == x % 2) for answer, x in zip(answers, items)]}}))
"""
)


def player(expression):
    return GAME + f"json.dump([{expression} for x in items], open('/output/answers.json', 'w'))"


def test_a_scorer_can_make_its_items_from_each_pairs_seed(climber):
    sealed = {
        "generated": True,
        "baseline": str(climber.folder(player("1"))),
        "confirm_gauges": ["a"],
        "runs": 5,
    }
    found = []
    for code in player("x % 2"), player("x & 1"):
        climb = climber.open(dataset=None, sealed=sealed, scorer=GAME_SCORER, guards=None)
        assert climber.attempt(climb, code).accepted
        found.append(climber.close(climb).confirmation)
    assert [(each.result, each.earlier_closings, each.overlap) for each in found] == [
        ("CONFIRMED", 0, None),
        ("CONFIRMED", 1, None),
    ]
