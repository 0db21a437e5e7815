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
from tests.survival.faulty import HELD, FaultyAppliance


def start_starter(faulty, name, attempt_id):
    """Open a climb from the folder `plans/NAME`, as `climb init` writes it, and have one attempt accepted."""
    faulty.cli("climb", "init", folder := faulty.folder / "plans" / name, "--kind", "classify")
    if name == "spent":
        edit(folder / "plan.toml", "open_candidates = true\n", "open_candidates = true\nrematch = 5\n")
    start(faulty, folder)
    attempt = faulty.client.submit(name, kind="candidate", input=improve(folder), id=attempt_id)
    assert faulty.wait(attempt, 900).accepted


def keep(target):
    with tempfile.TemporaryDirectory() as folder, FaultyAppliance(folder) as faulty:
        faulty.revive()
        assert faulty.run(id="pruned").ok
        prune(faulty.home, 0, on_each=str)
        run_job(faulty)
        run_climb(faulty)
        run_grant(faulty)
        faulty.cli("token", "add", "agent", "--role", "agent")
        run_on_private_data(faulty)
        start_starter(faulty, "spent", "spent-1")
        assert (
            faulty.wait(faulty.client.submit("spent", kind="close"), 900).confirmation.result == "CONFIRMED"
        )
        start_starter(faulty, "unfinished", "leader")
        faulty.present(b"junk")
        faulty.submit(id="waiting")
        faulty.approve(faulty.submit(HELD, id="running"))
        faulty.await_start("running")
        back_up(faulty.home, faulty.folder / "backup")
        faulty.stop(number=signal.SIGKILL)
        for bulky in (
            faulty.home.work / "worker" / "sandboxes",
            faulty.home.config / RESERVE,
            *faulty.home.reserves,
        ):
            remove(bulky)

        for part in ("home", "backup", "plans"):
            for path, data in contents(faulty.folder / part).items():
                assert folder.encode() not in data and b"OPENSSH PRIVATE KEY" not in data, path
        # Mode "x": what has been kept is never replaced.
        with tarfile.open(target / "home.tar.gz", "x:gz") as archive:
            for part in ("home", "backup", "plans"):
                archive.add(faulty.folder / part, part)


if __name__ == "__main__":
    keep(Path(sys.argv[1]) if len(sys.argv) == 2 else sys.exit(__doc__))
