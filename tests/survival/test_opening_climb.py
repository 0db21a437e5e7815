"""The admin's commands, and a crash, while a climb's baseline is being run."""

import os
import signal

import pytest

from appliance.admin import control
from appliance.admin.backup import back_up
from appliance.admin.datasets import remove_dataset
from appliance.admin.prune import prune
from appliance.admin.restore import restore
from appliance.client import connect
from appliance.core.codes import ApplianceError, Code
from appliance.evidence.export import export
from appliance.home.layout import Home
from tests.climb.climber import Climber, solver
from tests.evidence import test_bundle
from tests.evidence.keep import gather
from tests.support.home import eventually
from tests.survival.faulty import HELD, verify

pytestmark = pytest.mark.engine


def begin_opening(faulty):
    """The climber, the id of a climb whose baseline runs until `let_go`, and the name of its sealed set."""
    faulty.revive()
    climber = Climber(faulty)
    sealed = climber.sealed(min_attempts=0, baseline=str(climber.folder(solver(8, before=HELD))))
    faulty.approve(climb := climber.plan(sealed=sealed))
    eventually(faulty.printing_runs)
    return climber, climb, sealed["dataset"]


def test_it_is_backed_up_and_kept_whole_and_a_restore_or_a_cancellation_ends_it(pooled, tmp_path):
    home = pooled.home
    climber, climb, sealed = begin_opening(pooled)
    assert pooled.verify().unsettled == 2
    assert prune(home, 0, on_each=str).runs == 0
    with pytest.raises(ApplianceError, match=f"the open climb {climb}"):
        remove_dataset(home, sealed)
    with pytest.raises(ApplianceError, match="still running"):
        export(pooled.client, climb, tmp_path / "early")

    assert back_up(home, tmp_path / "backup").damaged == []
    assert verify(tmp_path / "backup").replayed_climbs == 1
    restored = Home(tmp_path / "restored")
    assert restore(restored, tmp_path / "backup").ended == [climb]
    client = connect(restored.root)
    assert client.state(climb).verdict.code is Code.CLIMB_NOT_OPENED
    closing = client.climb_records(climb)[-1]
    assert (closing.confirmation.look, closing.ended_by) == (None, "restore")
    summary = verify(restored.root)
    assert (summary.unsettled, summary.replayed_climbs) == (0, 1)

    assert "will not open" in control.cancel(home, climb)
    assert pooled.wait(climb).code is Code.CLIMB_NOT_OPENED
    eventually(home.climb_attestation(climb).exists, "the climb to be ended")
    assert climber.admit(climber.plan(sealed=climber.sealed(dataset=sealed))).code is Code.CLIMB_OPENED
    pooled.audit()
    proven = test_bundle.verify(gather(pooled, tmp_path / "handed", climb=climb), "climb").climb
    assert (proven.opening.code, proven.runs) == (Code.CLIMB_NOT_OPENED, 1)

    (run,) = (each.job_id for each in pooled.records() if getattr(each, "run_for", None) == climb)
    assert run in os.listdir(home.scoring)
    prune(home, 0, on_each=str)
    assert run not in os.listdir(home.scoring) and pooled.verify().replayed_climbs == 2


def test_a_run_that_dies_with_its_worker_is_made_again_and_the_evidence_counts_it(pooled, tmp_path):
    climber, climb, _ = begin_opening(pooled)
    pooled.stop(number=signal.SIGKILL)
    pooled.kill_sandbox(pooled.records()[-1].job_id)
    pooled.revive()
    eventually(lambda: pooled.let_go() or pooled.home.job(climb).verdict.exists(), "the climb to open")

    assert pooled.wait(climb).baseline.replaced == 1
    climber.close(climb)
    pooled.audit()
    assert test_bundle.verify(gather(pooled, tmp_path / "handed", climb=climb), "climb").climb.runs == 3
