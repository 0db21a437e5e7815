"""python -m tests.survival.keep tests/fixtures/NAME

Keeps a home, as a crash left it, a backup of it and the folders of two of its climbs, for every later version
to open. The attestation key in them is a throwaway. The operator's private key is not kept.
"""

import signal
import sys
import tarfile
import tempfile
from pathlib import Path

from appliance.admin.backup import back_up
from appliance.admin.prune import prune
from appliance.home.config import RESERVE
from appliance.home.files import remove
from tests.climb.starters import edit, improve, start
from tests.evidence.keep import run_climb, run_grant, run_job, run_on_private_data
from tests.support.folders import contents
from tests.survival.rig import HELD, Rig


def start_starter(rig, name, attempt_id):
    """Open a climb from the folder `plans/NAME`, as `climb init` writes it, and have one attempt accepted."""
    rig.cli("climb", "init", folder := rig.folder / "plans" / name, "--kind", "classify")
    if name == "spent":
        edit(folder / "plan.toml", "open_candidates = true\n", "open_candidates = true\nrematch = 5\n")
    start(rig, folder)
    attempt = rig.client.submit(name, kind="candidate", input=improve(folder), id=attempt_id)
    assert rig.wait(attempt, 900).accepted


def keep(target):
    with tempfile.TemporaryDirectory() as folder, Rig(folder) as rig:
        rig.revive()
        assert rig.run(id="pruned").ok
        prune(rig.home, 0, on_each=str)
        run_job(rig)
        run_climb(rig)
        run_grant(rig)
        rig.cli("token", "add", "agent", "--role", "agent")
        run_on_private_data(rig)
        start_starter(rig, "spent", "spent-1")
        assert rig.wait(rig.client.submit("spent", kind="close"), 900).confirmation.result == "CONFIRMED"
        start_starter(rig, "unfinished", "leader")
        rig.present(b"junk")
        rig.submit(id="waiting")
        rig.approve(rig.submit(HELD, id="running"))
        rig.await_start("running")
        back_up(rig.home, rig.folder / "backup")
        rig.stop(number=signal.SIGKILL)
        for bulky in (rig.home.work / "worker" / "sandboxes", rig.home.config / RESERVE, *rig.home.reserves):
            remove(bulky)

        for part in ("home", "backup", "plans"):
            for path, data in contents(rig.folder / part).items():
                assert folder.encode() not in data and b"OPENSSH PRIVATE KEY" not in data, path
        # Mode "x": what has been kept is never replaced.
        with tarfile.open(target / "home.tar.gz", "x:gz") as archive:
            for part in ("home", "backup", "plans"):
                archive.add(rig.folder / part, part)


if __name__ == "__main__":
    keep(Path(sys.argv[1]) if len(sys.argv) == 2 else sys.exit(__doc__))
