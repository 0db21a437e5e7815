"""python -m tests.evidence.keep tests/fixtures/vN

Runs a job, three climbs and a grant on a real appliance, and keeps bundles for every later version to verify.
"""

import shutil
import sys
import tempfile
import zipfile
from pathlib import Path

from appliance.client.holder import Holder
from appliance.climb.protocol import Protocol
from appliance.core.grant import GrantTerms, HolderStatement
from appliance.core.job import Job, Request, digest_files
from appliance.evidence.export import export
from appliance.home.tree import snapshot
from tests.support.folders import contents
from tests.support.home import Appliance, stamp, write_files

JOB = """\
import os, sys
print("hello,", sys.stdin.read())
print("a warning", file=sys.stderr)
os.mkdir("/output/tables")
open("/output/tables/größe.bin", "wb").write(bytes(range(256)))
"""
SCORER = """\
import json
right = int(open("/answers/right").read())
print(json.dumps({"gauges": {"accuracy": [1] * right + [0] * (20 - right)}}))
"""


def candidate(right):
    return f"print('trying')\nopen('/output/right', 'w').write('{right}')\n"


def run_job(appliance):
    verdict = appliance.run(JOB, id="hello", text="auditor", files={"data/notes.txt": "some notes\n"})
    assert verdict.ok, verdict


def open_climb(appliance, climb_id, *, sealed=False, **terms):
    """The baseline gets 5 of 20 items right. The plan is of version 1 unless `terms` say otherwise."""
    for name, option in (f"{climb_id}-open", "--public"), (f"{climb_id}-sealed", "--sealed"):
        items = write_files(appliance.folder / name, {"inputs/items": name, "labels/items": name})
        if sealed or option == "--public":
            appliance.cli("dataset", "add", name, items, option)
    stored = appliance.client.identity().datasets
    pins = {name.removeprefix(climb_id): {"name": name, "digest": stored[name].digest} for name in stored}
    folder = appliance.folder / climb_id
    write_files(folder, {"scorer/main.py": SCORER, "baseline/main.py": candidate(5)})
    fields = {
        "hypothesis": "More items can be got right.",
        "candidate_route": "python",
        "scorer_route": "python",
        "attempts": 6,
        "open_candidates": True,
        "dataset": pins["-open"],
        "plan": {"gauges": {"accuracy": {}}},
        "deadline": stamp(3600),
        **terms,
    }
    if sealed:
        baseline = digest_files(snapshot(folder / "baseline"))
        fields["sealed"] = {"dataset": pins["-sealed"], "baseline": baseline, "confirm_gauges": ["accuracy"]}
    write_files(folder, {"plan.json": Protocol.parse(fields).to_bytes()})
    appliance.client.submit("python", id=climb_id, kind="climb", text=fields["hypothesis"], input=folder)
    appliance.approve(climb_id)
    assert appliance.wait(climb_id).ok


def run_climb(appliance):
    """Accepted, worse, a resubmission, a crash, and the winner; then confirmed."""
    open_climb(appliance, "ascent", sealed=True)
    tries = candidate(10), candidate(7), candidate(10), "raise SystemExit(3)\n", candidate(18)
    for number, code in enumerate(tries):
        appliance.wait(appliance.submit(code, route="ascent", kind="candidate", id=f"try-{number}"))
    closing = appliance.wait(appliance.client.submit("ascent", kind="close", id="finish"))
    assert closing.confirmation.result == "CONFIRMED", closing


def climb_through(appliance, climb_id, tries):
    """Try each of these programs, and close the climb. Returns its confirmation."""
    for number, code in enumerate(tries):
        sent = appliance.submit(code, route=climb_id, kind="candidate", id=f"{climb_id}-{number}")
        appliance.client.wait(sent, 900)
    closing = appliance.client.submit(climb_id, kind="close", id=f"{climb_id}-end")
    return appliance.client.wait(closing, 900).confirmation


def run_rematches(appliance):
    """The first to pass, a worse one, one that fails in its rematch, and the winner; then confirmed."""
    open_climb(appliance, "duel", sealed=True, schema_version=2, rematch=5, seed=2**40)
    lucky = f"assert '{2**40}' in input()\n{candidate(20)}"
    confirmation = climb_through(appliance, "duel", [candidate(10), candidate(7), lucky, candidate(18)])
    assert confirmation.result == "CONFIRMED", confirmation


def run_exact(appliance):
    """A record, a worse answer, and a better one."""
    open_climb(appliance, "record", schema_version=2, exact=True, dataset=None)
    confirmation = climb_through(appliance, "record", [candidate(10), candidate(7), candidate(18)])
    assert confirmation.result == "VERIFIED", confirmation


def run_grant(appliance):
    """The grant `night` of three jobs: `unread-0` and `unread-1` run, and then it is revoked."""
    client, holder = appliance.client, Holder.load_or_make(appliance.folder / "holder")
    appliance.cli("route", "update", "python", "--allow-grants")
    terms = GrantTerms(
        schema_version=1, jobs=3, ends_at=stamp(3600), purpose="A night's work.", holder=holder.public_key
    )
    client.submit("python", id="night", kind="grant", text=terms.to_bytes().decode())
    appliance.cli("approve", "night", "--key", appliance.key, "--holder", holder.fingerprint, "--yes")
    opened = appliance.wait("night")
    folder = write_files(appliance.folder / "unread", {"main.py": JOB})
    for job_id in "unread-0", "unread-1":
        request = Request(schema_version=1, id=job_id, route="python", text="auditor")
        statement = HolderStatement(
            schema_version=1,
            audience=opened.audience,
            grant_id="night",
            nonce=opened.nonce,
            job_id=job_id,
            job_digest=Job.of(request, snapshot(folder)).to_digest(),
        )
        client.enqueue(request, folder, holder_file=holder.sign(statement))
        assert appliance.wait(job_id).ok
    assert client.cancel("night", 120).code == "GRANT_REVOKED"


def gather(appliance, folder, **ids):
    """What an auditor is handed: a bundle for each of `ids`, under its keyword, and the two files of keys."""
    for name, job_id in ids.items():
        export(appliance.client, job_id, folder / name)
    shutil.copy(appliance.home.identity, folder)
    shutil.copy(appliance.home.allowed_signers, folder)
    return folder


def read_tree(folder):
    return {path.as_posix(): data for path, data in sorted(contents(folder).items())}


def first_bundles(appliance, folder):
    run_job(appliance)
    run_climb(appliance)
    run_grant(appliance)
    gather(appliance, folder, job="hello", climb="ascent", granted="unread-1")


def comparisons(appliance, folder):
    """With the outbox too, so that the whole log can be tested without making its 30 runs again."""
    run_exact(appliance)
    run_rematches(appliance)
    appliance.stop()
    gather(appliance, folder, exact="record", rematches="duel")
    for name in "jobs", "climbs", "log":
        shutil.copytree(appliance.home.outbox / name, folder / "outbox" / name)
    shutil.copy(appliance.home.identity, folder / "outbox")


def keep(target):
    """What has been kept is never replaced."""
    target.mkdir(parents=True, exist_ok=True)
    for name, make in ("bundles.zip", first_bundles), ("comparisons.zip", comparisons):
        if (target / name).exists():
            continue
        with tempfile.TemporaryDirectory() as folder, Appliance(folder) as appliance:
            appliance.start()
            make(appliance, Path(folder, "kept"))
            files = read_tree(Path(folder, "kept"))
        with zipfile.ZipFile(target / name, "x", zipfile.ZIP_DEFLATED) as archive:
            for path, data in files.items():
                archive.writestr(path, data)


if __name__ == "__main__":
    keep(Path(sys.argv[1]) if len(sys.argv) == 2 else sys.exit(__doc__))
