import pytest

from scripts.demo import perform
from scripts.holds import holder_of
from scripts.host import run, succeeds
from scripts.stack import STANDALONE, find_compose
from tests.packaging.stacks import COMPOSES, engine_version, new_stack, require

pytestmark = pytest.mark.engine


def other_compose():
    """test_stack.py prefers the plugin, so this prefers Debian's, which Engine 25 and later break."""
    return STANDALONE if engine_version() < 25 and succeeds(*STANDALONE, "version") else find_compose()


def test_the_demo_runs_a_job_and_shows_a_replay_and_a_tampered_job_refused(host_settings, capfd):
    stack = new_stack(host_settings, other_compose())
    try:
        perform(stack)
        holder = holder_of(stack.settings["COMPOSE_PROJECT_NAME"] + "_config")
        assert run("docker", "images", "--quiet", holder)
    finally:
        stack.destroy()
    assert not run("docker", "images", "--quiet", holder)
    shown = capfd.readouterr().out
    assert "Hello, operator!\nuid: 65534\nnetwork interfaces: lo\nroot is read-only: True\n" in shown
    assert 'appliance_executions_total{code="EXECUTION_COMPLETED"} 1.0' in shown
    assert 'appliance_refusals_total{code="NONCE_ALREADY_SPENT"} 1.0' in shown
    assert 'appliance_refusals_total{code="RECEIPT_NOT_BOUND_TO_THIS_JOB_CONTENT"} 1.0' in shown
    assert "./admin enroll" in shown


@pytest.mark.parametrize("command", COMPOSES, ids=" ".join)
def test_either_compose_reads_both_files(host_settings, command):
    both = {"COMPOSE_FILE": "compose.yaml:compose.postgres.yaml", "POSTGRES_PASSWORD": "unused"}
    services = new_stack(host_settings | both, require(command)).compose("config", "--services").split()
    assert set(services) - {"postgres"} == {
        "python",
        "admin",
        "worker",
        "gateway",
        "prometheus",
        "grafana",
        "database",
    }
