"""python -m tests.evidence.keep tests/fixtures/NAME

Runs jobs, climbs and a grant on a real appliance, and keeps bundles for every later version to verify.
"""

import shutil
import sys
import tempfile
import zipfile
from pathlib import Path

from appliance.client.holder import Holder
from appliance.climb.signed_plan import VERSION, SignedPlan
from appliance.core.grant import GrantTerms, HolderStatement
from appliance.core.job import Job, Request, digest_files
from appliance.evidence.export import export
from appliance.home.tree import snapshot
from tests.support.folders import contents
from tests.support.home import Appliance, eventually, stamp, write_files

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
print(json.dumps({"gauges": {"accuracy": [1] * right + [0] * (20 - right), "seconds": right / 10}}))
"""


def candidate(right):
    return f"print('trying')\nopen('/output/right', 'w').write('{right}')\n"


def run_job(appliance):
    verdict = appliance.run(JOB, id="hello", text="auditor", files={"data/notes.txt": "some notes\n"})
    assert verdict.ok, verdict


def run_on_private_data(appliance):
    """The jobs `held` and `released` on the route `reader`, which mounts the private set `table`."""
    appliance.cli("dataset", "add", "table", write_files(appliance.folder / "table", {"rows": "1,2\n"}))
    appliance.add_route("reader", dataset="table")
    for job_id in "held", "released":
        program = "print(open('/data/rows').read())\nopen('/output/sum', 'w').write('3')\n"
        assert appliance.run(program, route="reader", id=job_id).held
    appliance.cli("release", "released", "--key", appliance.key, "--yes", "--file=output/sum")


def admit_climb(appliance, climb_id, *, sealed=None, baseline=None, **terms):
    """Returns the opening's verdict. `sealed` has terms for that table. The baseline gets 5 of 20 right."""

    def pin(name, option):
        items = write_files(appliance.folder / name, {"inputs/items": name, "labels/items": name})
        appliance.cli("dataset", "add", name, items, option)
        return {"name": name, "digest": appliance.client.identity().datasets[name].digest}

    folder = write_files(appliance.folder / climb_id, {"scorer/main.py": SCORER})
    fields = {
        "schema_version": VERSION,
        "hypothesis": "More items can be got right.",
        "candidate_route": "python",
        "scorer_route": "python",
        "attempts": 6,
        "open_candidates": True,
        "plan": {"gauges": {"accuracy": {}}},
        "deadline": stamp(3600),
        **terms,
    }
    if "dataset" not in fields:
        fields["dataset"] = pin(f"{climb_id}-open", "--public")
    if sealed:
        files = snapshot(write_files(folder / "baseline", {"main.py": baseline or candidate(5)}))
        fields["sealed"] = {"baseline": digest_files(files), "confirm_gauges": ["accuracy"]} | sealed
        if not sealed.get("generated"):
            fields["sealed"]["dataset"] = pin(f"{climb_id}-sealed", "--sealed")
    write_files(folder, {"plan.json": SignedPlan.parse(fields).to_bytes()})
    appliance.client.submit("python", id=climb_id, kind="climb", text=fields["hypothesis"], input=folder)
    appliance.approve(climb_id)
    return appliance.wait(climb_id)


def open_climb(appliance, climb_id, **terms):
    assert (opening := admit_climb(appliance, climb_id, **terms)).ok, opening


def run_climb(appliance):
    """Accepted, worse, a resubmission, a crash, and the winner; then confirmed."""
    open_climb(appliance, "ascent", sealed={"runs": 1})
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
    """One that beats the baseline, a worse one, one that fails in its rematch, and the winner.

    The winner is confirmed. It takes more `seconds` than the baseline, within the guard.
    """
    plan = {"gauges": {"accuracy": {}}, "guards": {"seconds": {"at_most": 2}}}
    open_climb(appliance, "duel", sealed={"runs": 5}, rematch=5, seed=2**40, plan=plan)
    lucky = f"assert '{2**40}' in input()\n{candidate(20)}"
    confirmation = climb_through(appliance, "duel", [candidate(10), candidate(7), lucky, candidate(18)])
    assert confirmation.result == "CONFIRMED", confirmation


def run_futile(appliance):
    """A winner that is better only under the plan's seed, and a baseline that fails under a fifth of others.

    The worker draws those seeds, so in about one try of three this fails, and must be run again.
    """
    seed = "import json\nseed = json.loads(input())['seed']\n"
    flaky = f"{seed}assert seed == 0 or seed % 5\n{candidate(5)}"
    open_climb(appliance, "futile", sealed={"runs": 30}, baseline=flaky)
    lucky = f"{seed}open('/output/right', 'w').write('5' if seed else '18')\n"
    confirmation = climb_through(appliance, "futile", [lucky])
    assert confirmation.runs == 10 and confirmation.replaced, confirmation


def run_generated(appliance):
    """With no data set, and a time that the scorer reports."""
    plan = {"gauges": {"seconds": {"floor": 2, "target": 0, "time": True}}}
    sealed = {"runs": 5, "generated": True, "confirm_gauges": ["seconds"]}
    open_climb(appliance, "sprint", sealed=sealed, plan=plan, dataset=None)
    confirmation = climb_through(appliance, "sprint", [candidate(2)])
    assert confirmation.result == "CONFIRMED", confirmation


def run_unopened(appliance):
    assert (
        admit_climb(appliance, "floored", sealed={"runs": 5}, baseline=candidate(0)).code
        == "BASELINE_AT_FLOOR"
    )
    eventually(appliance.home.climb_attestation("floored").exists, "the climb to be ended")


def run_exact(appliance):
    """A record, a worse answer, and a better one."""
    open_climb(appliance, "record", exact=True, dataset=None)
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
    run_on_private_data(appliance)
    gather(
        appliance, folder, job="hello", climb="ascent", granted="unread-1", held="held", released="released"
    )


def comparisons(appliance, folder):
    """With the outbox too, so that the whole log can be tested without making its 90 runs again."""
    run_exact(appliance)
    run_rematches(appliance)
    run_futile(appliance)
    run_generated(appliance)
    run_unopened(appliance)
    appliance.stop()
    ids = {"rematches": "duel", "stopped": "futile", "generated": "sprint", "unopened": "floored"}
    gather(appliance, folder, exact="record", **ids)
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
