"""The main job, through the commands."""

import json
import sys

import pytest

from tests.support.home import eventually, write_files

pytestmark = [pytest.mark.engine, pytest.mark.smoke]


def test_a_signed_job_runs_once_and_its_results_can_be_fetched(appliance, tmp_path):
    code = "import sys; print(sys.stdin.read().upper()); open('/output/answer', 'w').write('42')"
    folder = write_files(tmp_path / "job", {"main.py": code})
    job_id = appliance.cli("submit", "python", "--input", folder, "--text", "hello").stdout.strip()
    appliance.cli("approve", job_id, "--key", appliance.key, "--yes")

    verdict = json.loads(appliance.cli("wait", job_id, "--json").stdout)

    assert (verdict["code"], verdict["step"], verdict["exit_code"]) == ("EXECUTION_COMPLETED", 10, 0)
    assert [output["path"] for output in verdict["outputs"]] == ["stdout", "stderr", "output/answer"]
    assert appliance.cli("logs", job_id).stdout == "HELLO\n"
    assert (appliance.home.job(job_id).output / "answer").read_text() == "42"
    assert appliance.present(appliance.home.job(job_id).receipt.read_bytes()).code == "NONCE_ALREADY_SPENT"
    eventually(lambda: not any(appliance.home.queue.iterdir()), "the queue to empty")


def test_a_worker_that_is_stopped_leaves_no_container(appliance):
    assert appliance.run().ok
    assert appliance.stop() == 0
    assert appliance.containers() == []
    assert appliance.heartbeat().phase == "stopped"


def test_a_worker_that_has_run_only_plain_jobs_has_loaded_no_rule_of_a_grant_or_a_climb(idle):
    code = "import atexit, sys, appliance.cli as c; atexit.register(lambda: print(*sys.modules)); c.main()"
    idle.start(command=[sys.executable, "-c", code])
    assert idle.run().ok and idle.stop() == 0
    loaded = {name for name in idle.worker_log().split() if name.startswith("appliance.")}
    assert "appliance.worker.permits.job" in loaded
    assert {name for name in loaded if "climb" in name or "permits.grant" in name} == {
        "appliance.climb",
        "appliance.climb.records",
    }
