"""Every version must open the homes and backups that earlier ones made. See `keep.py`."""

import shutil
import subprocess
from pathlib import Path

import pytest

from appliance.admin import control
from appliance.admin.restore import restore
from appliance.core.codes import Code
from appliance.home.layout import Home
from tests.support.home import eventually
from tests.survival.rig import verify


@pytest.fixture(params=["v1", "v2"])
def earlier(request, pooled):
    """The kept home in the place of the rig's own, and the kept backup beside it."""
    shutil.rmtree(pooled.home.root)
    archive = Path(__file__).parents[1] / "fixtures" / request.param / "home.tar.gz"
    subprocess.run(["tar", "--extract", "--file", archive, "--directory", pooled.folder], check=True)
    return pooled


def test_an_earlier_version_s_home_is_recovered_remembers_its_spends_and_serves(earlier):
    home, log = earlier.home, earlier.home.entries.read_bytes()
    assert earlier.verify().unsettled == 1
    earlier.key = earlier.add_signer("successor")
    # Its image was built on another machine.
    home.route("python").unlink()
    earlier.add_route("python", memory_bytes=256 << 20, wall_seconds=60)
    control.cancel(home, "unfinished")

    earlier.revive()

    assert earlier.wait("running").code is Code.EXECUTION_INDETERMINATE
    eventually(home.climb_attestation("unfinished").exists, "the open climb to close")
    assert earlier.client.climb_records("unfinished")[-1].winner_id == "leader"
    reused = earlier.fields("waiting", nonce=earlier.wait("hello").nonce)
    assert earlier.present(earlier.sign(reused)).code is Code.NONCE_ALREADY_SPENT
    assert earlier.present(earlier.sign(earlier.fields("waiting"))).ok
    earlier.audit()
    assert home.entries.read_bytes().startswith(log)
    assert earlier.runs.counts() == {"waiting": 1}


def test_an_earlier_version_s_backup_restores(earlier):
    restored = restore(home := Home(earlier.folder / "restored"), earlier.folder / "backup")

    assert (restored.indeterminate, restored.ended) == (["running"], ["unfinished"])
    summary = verify(home.root)
    assert (summary.unsettled, summary.pruned, len(summary.restorations)) == (0, 1, 1)
