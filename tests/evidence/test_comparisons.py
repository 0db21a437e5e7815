"""Evidence of exact problems, and of the comparisons of version 2. Most is kept: runs are slow to make."""

import json
import shutil
import zipfile

import pytest

from appliance.client import connect
from appliance.climb.records import ClosingVerdict
from appliance.core.canonical import canonical
from appliance.core.codes import ApplianceError
from appliance.evidence import outbox
from appliance.evidence.export import export
from appliance.evidence.files import BadEvidence
from appliance.evidence.runs import Declared
from appliance.evidence.trusted import ApplianceKey
from tests.evidence import keep
from tests.evidence.test_bundle import command, faults, faults_when_resealed, verify
from tests.evidence.test_whole_log import changed, entries, rewrite
from tests.support.home import CHECKOUT, Appliance


def unpack(folder, version="v2"):
    with zipfile.ZipFile(CHECKOUT / "tests/fixtures" / version / "comparisons.zip") as archive:
        archive.extractall(folder)
    return folder


@pytest.fixture
def kept(tmp_path):
    """The bundles `exact` and `rematches`, the keys, and the outbox that they came from."""
    return unpack(tmp_path)


def verify_log(root):
    client = connect(root)
    return outbox.verify_outbox(client, ApplianceKey(client.identity()))


@pytest.mark.parametrize(
    "path", sorted(CHECKOUT.glob("tests/fixtures/*/comparisons.zip")), ids=lambda p: p.parent.name
)
def test_kept_comparisons_and_their_log_still_verify(path, tmp_path):
    unpack(tmp_path, path.parent.name)
    assert verify(tmp_path, "rematches").verdict.confirmation.result == "CONFIRMED"
    assert verify(tmp_path, "exact").verdict.confirmation.result == "VERIFIED"
    summary = verify_log(tmp_path)
    assert summary.replayed_climbs == summary.climbs >= 2


@pytest.mark.engine
def test_export_writes_every_run_and_verify_prints_the_records_own_answer(kept, idle):
    export(connect(kept), "duel", kept / "again")
    assert keep.read_tree(kept / "again") == keep.read_tree(kept / "rematches")
    found = ClosingVerdict.read((kept / "again/closing/verdict.json").read_bytes()).confirmation
    shown = command(idle, kept, "again").stdout
    for words in (
        f"CONFIRMED: {found.reason}",
        *found.notes,
        "runs       28 ",
        "WARNING    a plan of version 2",
        "+0.65 on the sealed one",
    ):
        assert words in shown
    run_id = json.loads((kept / "again/runs/0/admission.json").read_bytes())["job_id"]
    with pytest.raises(ApplianceError, match="is part of the climb duel"):
        export(connect(kept), run_id, kept / "run")


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        ("exact", "attempts/2/output/right"),
        ("exact", "input/scorer/main.py"),
        ("exact", "runs/0/admission.json"),
        ("rematches", "runs/27/verdict.json"),
    ],
)
def test_the_answer_the_scorer_and_each_run_are_bound(kept, kind, name):
    path = kept / kind / name
    path.write_bytes(b"1" + path.read_bytes()[1:].replace(b"8", b"9"))
    assert faults(kept, kind).startswith(name)
    path.unlink()
    assert faults(kept, kind) == f"{name}: is missing"


def test_a_run_that_is_left_out_or_given_twice_fails(kept):
    runs = kept / "rematches/runs"
    shutil.rmtree(runs / "27")
    assert "10 runs are on record for it, 0 of them lost, which does not fit 5 pairs" in faults(
        kept, "rematches"
    )
    shutil.copytree(runs / "26", runs / "27")
    assert "was spent a second time" in faults(kept, "rematches")
    shutil.rmtree(runs / "3")
    assert faults(kept, "rematches") == "runs/3/admission.json: is missing"


ABSENT = "absent"
WON, CLOSING = "attempts/3/verdict.json", "closing/verdict.json"


def change(path, place, value):
    """Set the part of a record at a dotted `place`."""
    inside = record = json.loads(path.read_bytes())
    *steps, last = (int(step) if step.isdigit() else step for step in place.split("."))
    for step in steps:
        inside = inside[step]
    inside[last] = value
    if value is ABSENT:
        del inside[last]
    path.write_bytes(canonical(record) + b"\n")


@pytest.mark.parametrize(
    ("kind", "name", "place", "value", "expected"),
    [
        ("rematches", WON, "rematch", ABSENT, "needs a rematch if and only if"),
        ("rematches", WON, "rematch.first_gauges.accuracy", 0.1, "needs a rematch if and only if"),
        ("rematches", WON, "rematch.pairs", [], "has 0 pairs, and should have 5"),
        ("rematches", WON, "rematch.pairs.0.leader", None, "needs a leader's run"),
        ("rematches", WON, "rematch.pairs.0.challenger.accuracy", 0.4, "score is 0.9, but replaying"),
        ("rematches", WON, "rematch.p_value", 0.01, "p_value is 0.01"),
        ("rematches", WON, "rematch.leader_id", "duel-1", "leader_id is duel-1"),
        ("rematches", WON, "rematch.replaced", 1, "does not fit 5 pairs with 1 replaced"),
        ("rematches", WON, "rematch.replaced", 6, "the plan allows 5"),
        ("rematches", WON, "gauges.accuracy", 1, "gauges is"),
        ("rematches", "attempts/2/verdict.json", "accepted", True, "accepted is True"),
        ("rematches", "runs/0/verdict.json", "code", "EXECUTION_INDETERMINATE", "1 of them lost"),
        (
            "rematches",
            "runs/0/verdict.json",
            "code",
            "EXECUTION_FAILED",
            "is not the verdict of a comparison",
        ),
        ("rematches", "runs/0/admission.json", "climb_id", "record", "climb_id is record"),
        (
            "rematches",
            "runs/5/verdict.json",
            "detail",
            "a run for duel-1",
            "was made for duel-1, which already had its verdict",
        ),
        ("rematches", "runs/0/verdict.json", "detail", "a run for duel-3", "does not fit"),
        ("rematches", "runs/5/verdict.json", "detail", "a run for nobody", "no result accounts for"),
        ("rematches", CLOSING, "confirmation.runs", 10, "should come from 5 pairs"),
        ("rematches", CLOSING, "confirmation.result", "VERIFIED", "VERIFIED does not follow"),
        ("rematches", CLOSING, "confirmation.gauges.accuracy.sealed_gain", -0.1, "passed does not follow"),
        ("rematches", CLOSING, "confirmation.gauges.accuracy.p_value", None, "passed does not follow"),
        ("rematches", CLOSING, "confirmation.gauges.accuracy.low", 0.7, "its interval does not hold"),
        ("exact", CLOSING, "confirmation.pairs", ABSENT, "VERIFIED does not follow"),
        ("exact", CLOSING, "confirmation.result", "CONFIRMED", "CONFIRMED does not follow"),
        ("exact", CLOSING, "confirmation", None, "needs a confirmation"),
    ],
)
def test_a_signed_record_that_breaks_the_rules_fails(kept, kind, name, place, value, expected):
    change(kept / kind / name, place, value)
    assert expected in faults_when_resealed(kept, kind)


@pytest.mark.parametrize(
    ("outcomes", "replaced", "failure", "fits"),
    [
        ("x..........", 1, None, True),
        (".x..........", 1, None, True),
        ("..x..........", 1, None, False),
        ("...........", 1, None, False),
        ("...........", 0, None, False),
        ("xxxxxx", 5, "too many faults", True),
        ("xxxxxx", 4, "too many faults", False),
        ("", 0, "it was cancelled", True),
    ],
)
def test_a_pair_is_replaced_only_for_a_lost_run(outcomes, replaced, failure, fits):
    """`x` is a lost run, in a rematch of five pairs."""
    declared = Declared(pairs=5, runs_per_pair=2, finished=not failure, replaced=replaced, most_replaced=5)
    if fits:
        declared.check(len(outcomes), outcomes.count("x"))
    else:
        with pytest.raises(ValueError, match="does not fit"):
            declared.check(len(outcomes), outcomes.count("x"))


def test_a_pruned_plan_leaves_its_climb_out_of_the_whole_logs_replay(kept):
    shutil.rmtree(kept / "outbox/jobs/duel/input")
    (kept / "outbox/jobs/duel/pruned").touch()
    summary = verify_log(kept)
    assert (summary.climbs, summary.replayed_climbs) == (2, 1)


@pytest.mark.engine
def test_a_live_exact_climb_verifies_and_a_further_run_in_its_log_does_not(tmp_path, monkeypatch):
    with Appliance(tmp_path) as appliance:
        appliance.start()
        keep.run_exact(appliance)
        appliance.stop()
        proven = verify(keep.gather(appliance, tmp_path / "handed", exact="record"), "exact").climb
        assert ([file.path for file in proven.answer], proven.runs) == (["attempts/2/output/right"], 1)
        assert (tmp_path / "handed/exact/attempts/2/output/right").read_text() == "18"
        home = appliance.home
        assert verify_log(home.root).replayed_climbs == 1

        monkeypatch.setattr(outbox, "PATIENCE_SECONDS", 0)
        lines = entries(home)
        (run,) = (line for line in lines if b'"job_kind":"run"' in line)
        for changes, expected in ({}, "a second time"), ({"job_id": "run-more"}, "after its closing"):
            rewrite(home, [*lines, changed(run, log_index=len(lines), **changes)], signer=appliance)
            with pytest.raises(BadEvidence, match=expected):
                verify_log(home.root)
