"""Records of earlier versions keep their bytes, and give the facts that later ones have as fields."""

import zipfile
from pathlib import Path

import pytest

from appliance.climb import earlier
from appliance.climb.records import AttemptVerdict, ClosingVerdict
from appliance.core.codes import Code
from appliance.core.verdict import Admission
from appliance.home.records import read_record

ARCHIVES = sorted((Path(__file__).parents[1] / "fixtures").glob("*/*.zip"))


@pytest.fixture(scope="module")
def stored():
    """The bytes of each admission and verdict in the kept evidence, by archive and path."""
    found = {}
    for path in ARCHIVES:
        with zipfile.ZipFile(path) as archive:
            names = (
                name for name in archive.namelist() if name.endswith(("/admission.json", "/verdict.json"))
            )
            found |= {path / name: archive.read(name) for name in names}
    return found


def first(stored, kind, **changes):
    record = next(each for each in map(read_record, stored.values()) if isinstance(each, kind))
    return record.model_copy(update=changes)


def test_a_stored_record_is_written_back_as_the_same_bytes(stored):
    assert len(stored) > 100
    assert [path for path, data in stored.items() if read_record(data).to_bytes() + b"\n" != data] == []


def test_each_stored_run_was_made_for_a_part_of_its_climb(stored):
    records = {path: read_record(data) for path, data in stored.items()}
    admissions = {path: each for path, each in records.items() if isinstance(each, Admission)}
    parts = {(each.climb_id, each.job_id) for each in admissions.values() if each.job_kind != "run"}
    runs = {path: each for path, each in admissions.items() if each.job_kind == "run"}
    owners = {
        (run.climb_id, earlier.run_for(run, records[path.with_name("verdict.json")]))
        for path, run in runs.items()
    }
    assert {run.run_for is None for run in runs.values()} == {True, False}
    assert owners <= parts


@pytest.mark.parametrize(
    ("detail", "limit"),
    [
        ("it printed more than 9 bytes", "streams"),
        ("its output takes more than 9 bytes; left out 1 not regular ('it printed')", "bytes"),
        ("its output has more than 1 files and folders", "files"),
        ("its output has a path of more than 32 levels", "path"),
        ("it could read private data, so what it printed and wrote is held", None),
    ],
)
def test_the_limit_that_an_output_passed(stored, detail, limit):
    verdict = first(stored, AttemptVerdict, code=Code.EXECUTION_OUTPUT_LIMIT, detail=detail)
    assert earlier.output_limit(verdict) == limit
    assert earlier.output_limit(verdict.model_copy(update={"output_limit": "files"})) == "files"


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"reason": "target reached: a can gain no more"}, "target_reached"),
        ({"reason": "tied by rounding: it equals the best at 6 digits"}, "tied_by_rounding"),
        ({"reason": "rematch lost: a is at its floor", "gate": "ZERO"}, "rematch_lost"),
        ({}, "no_improvement"),
        ({"gate": "FALSE"}, "gate"),
        ({"rejected_for": "rematch_lost", "reason": "in other words"}, "rematch_lost"),
        ({"accepted": True}, None),
        ({"gate": None}, None),
        ({"attempt": None}, None),
    ],
)
def test_why_an_attempt_was_rejected(stored, fields, cause):
    scored = {"attempt": 1, "gate": "TRUE", "accepted": False, "reason": None}
    assert earlier.rejected_for(first(stored, AttemptVerdict, **scored | fields)) == cause


@pytest.mark.parametrize(
    ("detail", "cause"),
    [
        ("NOT_CONFIRMED: a restore ended it; attempts made after the backup are not on record", "restore"),
        ("it had to close, and could run nothing more: SCHEMA_VERSION_NOT_ACCEPTED: its plan", "upgrade"),
        ("NOT_VERIFIED: it could run nothing more: SCHEMA_VERSION_NOT_ACCEPTED: its plan", "upgrade"),
        ("NOT_CONFIRMED: an upgrade cut its runs short", "upgrade"),
        ("it had to close, and could run nothing more: SIGNATURE_INVALID: it is revoked", None),
        ("CONFIRMED: The winner's SCHEMA_VERSION_NOT_ACCEPTED is 0.9", None),
    ],
)
def test_what_ended_a_climb(stored, detail, cause):
    assert earlier.ended_by(first(stored, ClosingVerdict, detail=detail)) == cause
