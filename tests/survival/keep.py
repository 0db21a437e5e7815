"""python -m tests.survival.keep tests/fixtures/vN

Keeps a home, as a crash left it, and a backup of it, for every later version to open. The attestation key in
them is a throwaway. The operator's private key is not kept.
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
from tests.evidence.keep import candidate, open_climb, run_climb, run_exact, run_grant, run_job
from tests.support.folders import contents
from tests.support.home import write_files
from tests.survival.rig import HELD, Rig


def run_on_data(rig):
    """The token `agent`, and the job `reading` on the route `reader`, which mounts the set `table`."""
    rig.cli("token", "add", "agent", "--role", "agent")
    rig.cli("dataset", "add", "table", write_files(rig.folder / "table", {"rows": "1,2\n"}))
    rig.add_route("reader", dataset="table")
    assert rig.run("print(open('/data/rows').read())", route="reader", id="reading").ok


def keep(target):
    with tempfile.TemporaryDirectory() as folder, Rig(folder) as rig:
        rig.revive()
        assert rig.run(id="pruned").ok
        prune(rig.home, 0, on_each=str)
        run_job(rig)
        run_climb(rig)
        run_grant(rig)
        run_exact(rig)
        run_on_data(rig)
        open_climb(rig, "unfinished", schema_version=2, digits=9)
        assert rig.wait(rig.submit(candidate(9), route="unfinished", kind="candidate", id="leader")).accepted
        rig.present(b"junk")
        rig.submit(id="waiting")
        rig.approve(rig.submit(HELD, id="running"))
        rig.await_start("running")
        back_up(rig.home, rig.folder / "backup")
        rig.stop(number=signal.SIGKILL)
        for bulky in (rig.home.work / "worker" / "sandboxes", rig.home.config / RESERVE, *rig.home.reserves):
            remove(bulky)

        for part in ("home", "backup"):
            for path, data in contents(rig.folder / part).items():
                assert folder.encode() not in data and b"OPENSSH PRIVATE KEY" not in data, path
        # Mode "x": what has been kept is never replaced.
        with tarfile.open(target / "home.tar.gz", "x:gz") as archive:
            for part in ("home", "backup"):
                archive.add(rig.folder / part, part)


if __name__ == "__main__":
    keep(Path(sys.argv[1]) if len(sys.argv) == 2 else sys.exit(__doc__))
