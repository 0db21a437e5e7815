"""Every version must open the homes and backups that earlier ones made. See `keep.py`."""

import shutil
import subprocess
from pathlib import Path

import pytest

from appliance.admin import control
from appliance.admin.access import list_datasets
from appliance.admin.restore import restore
from appliance.core.codes import Code
from appliance.gateway.tokens import list_tokens
from appliance.home.layout import Home
from appliance.trust.root import read_route
from tests.support.home import eventually
from tests.survival.rig import verify


@pytest.fixture(params=["v1", "v2", "c521813"])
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
    assert all(stored.private or stored.sealed for stored in list_datasets(home).values())


@pytest.mark.parametrize("earlier", ["c521813"], indirect=True)
def test_an_earlier_version_s_sets_stay_public_until_they_are_made_private(earlier):
    def privacy():
        return list_datasets(home)["table"].private, read_route(home.route("reader")).is_private

    home, signed = earlier.home, earlier.home.route("reader").read_bytes()
    assert privacy() == (False, False) and earlier.stdout("reading") == "1,2\n\n"
    restore(home, earlier.folder / "backup")
    assert privacy() == (False, False) and home.route("reader").read_bytes() == signed

    earlier.cli("dataset", "update", "table", "--private")

    assert privacy() == (True, True)
    restore(home, earlier.folder / "backup")
    assert privacy() == (True, True) and [token.name for token in list_tokens(home)] == ["agent"]
    assert earlier.verify().unsettled == 0
