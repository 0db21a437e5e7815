"""Three workers and one PostgreSQL, while one of the former is killed and the latter restarts."""

import signal
import time
from collections import Counter
from functools import partial

from appliance.core.verdict import Admission
from appliance.home.records import read_record
from tests.support.events import Runs
from tests.support.home import Appliance, eventually

WORKERS = ("one", "two", "three")
COPIES = 3


def run_cluster(folder, postgres, jobs, lease_seconds):
    """Returns what was counted, by name."""
    settings = {"database_url": postgres.new_database(), "slots": 2, "lease_seconds": lease_seconds}
    with Appliance(folder, **settings) as appliance, Runs(appliance.home) as runs:
        home, patience = appliance.home, 120 + jobs
        # Long enough that the worker is killed in the middle of a run.
        ids = [appliance.submit("import time; time.sleep(0.1)") for _ in range(jobs)]
        receipts = [appliance.sign(appliance.fields(job_id)) for job_id in ids]
        for name in WORKERS:
            appliance.start(name)

        def admitted():
            return [Admission.read(path.read_bytes()) for path in home.jobs.glob("*/admission.json")]

        def is_mid_run(name):
            return any(a.worker == name and not home.job(a.job_id).verdict.exists() for a in admitted())

        def cut_a_run(signed):
            """Whether the worker "one" has been killed in a run, or else all these jobs have ended."""
            if len(admitted()) >= jobs // 4 and is_mid_run("one"):
                appliance.stop("one", signal.SIGKILL)
                return True
            return all(home.job(job_id).verdict.exists() for job_id in signed)

        started = time.monotonic()
        for number, receipt in enumerate(receipts):
            for _ in range(COPIES):
                appliance.drop(receipt)
            # The others may win every job so far, and then each further one is another chance.
            if number >= jobs // 2 and "one" in appliance.workers:
                eventually(partial(cut_a_run, ids[: number + 1]), "a run to cut", patience)
        assert "one" not in appliance.workers, "there was no run to cut"
        eventually(lambda: len(admitted()) >= jobs * 0.6, "most of the admissions", patience)
        postgres.stop()
        time.sleep(1)
        postgres.start()

        def is_quiet():
            time.sleep(0.2)
            waiting = any(home.inbox.glob("*.receipt"))
            return not waiting and all(home.job(job_id).verdict.exists() for job_id in ids)

        eventually(is_quiet, "every verdict", patience)
        seconds = time.monotonic() - started
        eventually(lambda: not (home.work / "one" / "sandboxes").exists(), "the dead worker's files to go")
        for name in WORKERS[1:]:
            appliance.stop(name)

        records = [read_record(entry) for entry in appliance.client.entries()]
        verdicts = [record for record in records if not isinstance(record, Admission)]
        finals = Counter(verdict.job_id for verdict in verdicts if verdict.admission_index is not None)
        return {
            "double runs": len(runs.doubled()),
            "runs seen by the engine": runs.counts().total(),
            "jobs without exactly one final verdict": sum(finals[job_id] != 1 for job_id in ids),
            "receipts without exactly one verdict": COPIES * jobs
            - sum(count == 1 for count in Counter(verdict.receipt_name for verdict in verdicts).values()),
            "codes": dict(Counter(verdict.code.value for verdict in verdicts)),
            "admissions by worker": dict(Counter(admission.worker for admission in admitted())),
            "the log verifies": appliance.cli("verify", check=False).returncode == 0,
            "seconds": round(seconds),
        }
