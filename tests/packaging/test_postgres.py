import json
import secrets

import psutil
import pytest

from scripts import images
from scripts.base import obtain
from scripts.host import run
from tests.packaging.remote import Remote
from tests.packaging.stacks import inspect, new_stack, running

pytestmark = pytest.mark.engine

OFFICIAL = "postgres:15-bookworm"
STAND_IN = "appliance-test-postgres:local"


@pytest.fixture(scope="module")
def stack(host_settings):
    images.build("relay")
    if not (official := obtain(OFFICIAL)):
        images.build_image(STAND_IN, "tests/packaging/postgres")
    settings = {
        "COMPOSE_FILE": "compose.yaml:compose.postgres.yaml",
        "COMPOSE_PROFILES": "postgres",
        "POSTGRES_ADDRESS": "",
        "POSTGRES_IMAGE": OFFICIAL if official else STAND_IN,
        "POSTGRES_PASSWORD": secrets.token_hex(16),
    }
    with running(new_stack(host_settings | settings)) as stack:
        yield stack


def test_the_workers_only_neighbour_is_the_relay_to_the_database(stack):
    worker, relay = inspect(stack, "worker"), inspect(stack, "database")
    [name] = worker["NetworkSettings"]["Networks"]
    [network] = json.loads(run("docker", "network", "inspect", name))
    assert network["Internal"]
    assert network["Containers"].keys() == {worker["Id"], relay["Id"]}
    assert [address.split(",")[0] for address in relay["Args"]] == ["TCP-LISTEN:5432", "TCP:postgres:5432"]
    assert run("docker", "exec", relay["Id"], "cat", "/proc/sys/net/ipv4/ip_forward") == "0"
    assert worker["HostConfig"]["Dns"] == ["127.0.0.1"]

    # The engine may still give it a default route, but nothing answers there: not the host, nor over IPv6.
    assert "eth0" not in run("docker", "exec", worker["Id"], "sh", "-c", "cat /proc/net/if_inet6 || true")
    gateway = worker["NetworkSettings"]["Networks"][name]["Gateway"]
    assert gateway != relay["NetworkSettings"]["Networks"][name]["IPAddress"]
    bridge = psutil.net_if_addrs()[f"br-{network['Id'][:12]}"]
    assert "AF_INET" not in [address.family.name for address in bridge]


def test_a_ledger_moved_to_postgresql_keeps_its_spends_and_takes_new_ones(stack, tmp_path):
    remote = Remote(stack, tmp_path)
    remote.start_job("before", "")
    assert remote.verdict("before")["code"] == "EXECUTION_COMPLETED"

    stack.compose("stop", "worker")
    stack.admin("migrate", "postgresql://appliance@database/appliance")
    stack.start(None)

    assert remote.replay("before") == "NONCE_ALREADY_SPENT"
    remote.start_job("after", "")
    assert remote.verdict("after")["code"] == "EXECUTION_COMPLETED"
    dump = stack.compose(
        "exec", "-T", "postgres", "sh", "-c", "PGPASSWORD=$POSTGRES_PASSWORD pg_dump -U appliance"
    )
    assert all(remote.verdict(job_id)["nonce"] in dump for job_id in ("before", "after"))
