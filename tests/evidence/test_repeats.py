"""A repeat's figures are held to those of the attempt that it names."""

import json
import shutil

import pytest

from appliance.evidence import outbox
from appliance.home.layout import Home
from tests.evidence.test_bundle import edit, faults_when_resealed
from tests.evidence.test_whole_log import changed, entries, faults, rewrite

pytestmark = pytest.mark.engine

LIES = [
    ({"score": 0.9}, "score is 0.9, but repeating try-0 gives 0.5"),
    ({"gauges": {"accuracy": 0.9}}, "gauges is {'accuracy': 0.9}, but repeating try-0 gives"),
    ({"gate": "ZERO"}, "gate is ZERO, but repeating try-0 gives TRUE"),
    ({"code": "CANDIDATE_NOT_LISTED"}, "code is CANDIDATE_NOT_LISTED"),
    ({"accepted": True}, "accepted is True"),
    ({"repeat_of": "try-1", "score": 0.35, "gauges": {"accuracy": 0.35}}, "digests is "),
    ({"repeat_of": "try-4"}, "repeats try-4, which is no earlier attempt of ascent"),
    ({"repeat_of": "hello"}, "repeats hello, which is no earlier attempt of ascent"),
    ({"repeat_of": None}, "gate is TRUE, but a candidate that did not run gives None"),
]


@pytest.mark.parametrize(("changes", "fault"), LIES, ids=range(len(LIES)))
def test_a_bundle_with_a_false_repeat_fails_though_the_appliance_signed_it(handed, changes, fault):
    (index,) = json.loads((handed / "climb/bundle.json").read_bytes())["refused"]
    edit(handed / f"climb/refused/{index}.json", **changes)
    assert faults_when_resealed(handed, "climb").startswith(f"refused/{index}.json: {fault}")


def test_so_does_the_whole_log(finished, tmp_path, monkeypatch):
    monkeypatch.setattr(outbox, "PATIENCE_SECONDS", 0)
    shutil.copytree(finished.home.outbox, (home := Home(tmp_path)).outbox)
    changes, fault = LIES[0]
    lines = [changed(line, **changes) if b'"repeat_of"' in line else line for line in entries(home)]
    rewrite(home, lines, signer=finished)
    assert fault in faults(home)
