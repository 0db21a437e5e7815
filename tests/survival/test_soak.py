"""The soak and the flood, cut short."""

import pytest

from benchmarks.flood import flood
from benchmarks.soak.faults import FAULTS
from benchmarks.soak.run import soak

pytestmark = pytest.mark.engine


def test_a_short_soak_runs_nothing_twice_loses_nothing_and_leaves_nothing(tmp_path):
    report = soak(jobs=30, faults=18, seed=1, log=tmp_path / "log", pool_size=2)

    assert {name: found for name, found in report.findings.items() if found} == {}
    assert report.faults.keys() == set(FAULTS)
    assert report.work["signed jobs"] + report.work["jobs sent under them"] > 30
    assert report.work["grants"] and report.work["climbs"]
    assert report.codes["EXECUTION_COMPLETED"] > 0


def test_a_flood_is_counted_in_full_kept_within_a_bound_and_overtaken_by_a_good_receipt(idle):
    report = flood(idle, 3000, good=1)

    assert (report.refused, report.logged) == (3000, 0)
    assert report.kept_files < 1100
    history = list(idle.client.history())
    assert not history[-1].ok and sum(verdict.ok for verdict in history) == 2
