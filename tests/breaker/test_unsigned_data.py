"""Nothing that lacks a good signature makes the worker go through a data set."""

import pytest
from inotify_simple import INotify, flags

from appliance.admin.access import republish
from appliance.admin.datasets import add_dataset
from appliance.core.canonical import digest_value
from appliance.core.codes import Code
from tests.breaker.grants import Grant
from tests.breaker.in_process import InProcessAppliance
from tests.breaker.signed_job import SignedJob
from tests.support.home import eventually, write_files

pytestmark = pytest.mark.engine


class GrantOnData(Grant):
    def queue(self, route):
        super().queue("data")


def test_an_unsigned_request_opens_no_file_or_folder_of_a_data_set(tmp_path):
    with InProcessAppliance(tmp_path) as in_process, INotify() as opened:
        rows = write_files(tmp_path / "rows", {"deep/a.txt": "a"})
        add_dataset(in_process.home, "rows", rows, sealed=False, public=True)
        in_process.add_route("data", dataset="rows")
        grant = GrantOnData(in_process).open()
        in_process.parts.pool.close()
        opened.add_watch(in_process.home.datasets / "rows/files/deep", flags.OPEN)
        job, unsigned_grant = SignedJob(in_process, "data"), GrantOnData(in_process)
        stranger = job.key("stranger")
        forged = grant.job("data", key=stranger)

        in_process.start()

        # The sandbox is still parked ahead of the signature.
        eventually(lambda: any(in_process.home.work.glob("worker/sandboxes/*/input")), "a parked sandbox")
        assert in_process.wait(forged.id).code is Code.GRANT_HOLDER_MISMATCH
        for junk in (job.signed(stranger), unsigned_grant.signed(stranger), b"junk"):
            assert in_process.present(junk).step <= 4
        changed = SignedJob(in_process, "data")
        changed.edit_job(text="not what was signed")
        assert in_process.present(changed.signed()).code is Code.RECEIPT_NOT_BOUND_TO_THIS_JOB_CONTENT
        swapped = grant.job("data", job_digest=digest_value("another job"))
        assert in_process.wait(swapped.id).code is Code.GRANT_HOLDER_MISMATCH
        in_process.client.reject(changed.id, "no")
        assert in_process.client.cancel(unsigned_grant.id).code is Code.JOB_CANCELLED
        republish(in_process.home)
        assert in_process.client.status().workers_alive == 1
        assert opened.read(timeout=0) == []

        assert in_process.present(job.signed()).code is Code.EXECUTION_COMPLETED
        assert opened.read(timeout=0)
