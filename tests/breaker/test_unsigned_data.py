"""Nothing that lacks a good signature makes the worker go through a data set."""

from inotify_simple import INotify, flags

from appliance.admin.access import republish
from appliance.admin.datasets import add_dataset
from appliance.core.canonical import digest_value
from appliance.core.codes import Code
from tests.breaker.bench import Bench
from tests.breaker.grants import Grant
from tests.breaker.trial import Trial
from tests.support.home import eventually, write_files


class GrantOnData(Grant):
    def queue(self, route):
        super().queue("data")


def test_an_unsigned_request_opens_no_file_or_folder_of_a_data_set(tmp_path):
    with Bench(tmp_path) as bench, INotify() as opened:
        rows = write_files(tmp_path / "rows", {"deep/a.txt": "a"})
        add_dataset(bench.home, "rows", rows, sealed=False, public=True)
        bench.add_route("data", dataset="rows")
        grant = GrantOnData(bench).open()
        bench.parts.pool.close()
        opened.add_watch(bench.home.datasets / "rows/files/deep", flags.OPEN)
        job, unsigned_grant = Trial(bench, "data"), GrantOnData(bench)
        stranger = job.key("stranger")
        forged = grant.job("data", key=stranger)

        bench.start()

        # The sandbox is still parked ahead of the signature.
        eventually(lambda: any(bench.home.work.glob("worker/sandboxes/*/input")), "a parked sandbox")
        assert bench.wait(forged.id).code is Code.GRANT_HOLDER_MISMATCH
        for junk in (job.signed(stranger), unsigned_grant.signed(stranger), b"junk"):
            assert bench.present(junk).step <= 4
        changed = Trial(bench, "data")
        changed.edit_job(text="not what was signed")
        assert bench.present(changed.signed()).code is Code.RECEIPT_NOT_BOUND_TO_THIS_JOB_CONTENT
        swapped = grant.job("data", job_digest=digest_value("another job"))
        assert bench.wait(swapped.id).code is Code.GRANT_HOLDER_MISMATCH
        bench.client.reject(changed.id, "no")
        assert bench.client.cancel(unsigned_grant.id).code is Code.JOB_CANCELLED
        republish(bench.home)
        assert bench.client.status().workers_alive == 1
        assert opened.read(timeout=0) == []

        assert bench.present(job.signed()).code is Code.EXECUTION_COMPLETED
        assert opened.read(timeout=0)
