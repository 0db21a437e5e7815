"""A real worker, while its database is read-only, and behind PgBouncer."""

import pytest

from appliance.core.codes import Code
from tests.support.events import Runs
from tests.support.home import Appliance, eventually
from tests.support.postgres import execute

pytestmark = pytest.mark.engine


def set_read_only(postgres, url, value):
    name = url.rpartition("/")[2]
    execute(
        postgres.url(),
        f"ALTER DATABASE {name} SET default_transaction_read_only = {value}",
        f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = '{name}' AND {value}",
    )


def test_work_waits_unspent_while_the_database_is_read_only_and_then_goes_on(tmp_path, postgres):
    with Appliance(tmp_path, database_url=(url := postgres.new_database())) as appliance:
        home = appliance.home
        appliance.start()
        appliance.approve(running := appliance.submit("import time; print('begun'); time.sleep(2)"))
        eventually(lambda: home.job(running).stdout.exists() and appliance.stdout(running))
        set_read_only(postgres, url, "true")
        fields = appliance.fields(waiting := appliance.submit())
        name = appliance.drop(appliance.sign(fields))

        eventually(lambda: "read-only" in appliance.heartbeat().problems.get("database", ""), "the problem")
        assert "ledger" not in appliance.heartbeat().problems
        assert (home.inbox / name).exists() and not appliance.is_spent(fields["nonce"])
        assert Code.LEDGER_DAMAGED not in appliance.cli("doctor", check=False).stdout
        appliance.cli("backup", tmp_path / "backup")

        set_read_only(postgres, url, "false")
        assert [appliance.wait(job_id).code for job_id in (running, waiting)] == [
            Code.EXECUTION_COMPLETED
        ] * 2
        assert {verdict.code for verdict in appliance.client.history()} == {Code.EXECUTION_COMPLETED}


def test_a_ledger_moves_through_pgbouncer_and_two_workers_run_each_job_once(idle, postgres, tmp_path):
    with postgres.pooled("transaction") as url, Runs(idle.home) as runs:
        idle.cli("migrate", url)
        ids = [idle.submit() for _ in range(6)]
        for name in ("one", "two"):
            idle.start(name)
        for receipt in [idle.sign(idle.fields(job_id)) for job_id in ids]:
            idle.drop(receipt), idle.drop(receipt)
        eventually(
            lambda: all(idle.home.job(job_id).verdict.exists() for job_id in ids), "every verdict", 120
        )

        assert [idle.wait(job_id).code for job_id in ids] == [Code.EXECUTION_COMPLETED] * 6
        assert runs.counts() == dict.fromkeys(ids, 1)
        idle.cli("backup", tmp_path / "backup")
        for name in ("one", "two"):
            idle.stop(name)
    idle.cli("verify")
