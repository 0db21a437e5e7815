"""`health_state` and `appliance check` say what the boundary would, and spend and grant nothing."""

import json

import pytest

from tests.breaker.cases import CASES
from tests.support.folders import contents

pytestmark = pytest.mark.engine

TAMPERED = {
    "RECEIPT_TOO_LARGE",
    "RECEIPT_MALFORMED",
    "SCHEMA_VERSION_NOT_ACCEPTED",
    "SIGNATURE_INVALID",
    "JOB_MALFORMED",
    "RECEIPT_NOT_BOUND_TO_THIS_JOB_CONTENT",
    "ROUTE_MANIFEST_MISMATCH",
}
STATES = dict.fromkeys(TAMPERED, "TAMPERED") | {"EXECUTION_PAUSE_ACTIVE": "PAUSED_BLOCKED"}
ONE_OF_EACH = {case.code: case for case in CASES.values() if case.step <= 7}


@pytest.fixture(scope="module")
def pool_size():
    return 0


def published(home):
    return contents(home.outbox)


@pytest.mark.parametrize("case", ONE_OF_EACH.values(), ids=ONE_OF_EACH)
def test_health_gives_the_boundarys_code_and_records_nothing(signed_job, case):
    data, before = case.receipt(signed_job), published(signed_job.home)

    health = signed_job.in_process.parts.health(data)

    assert (health.state, health.code, health.step) == (STATES.get(case.code, "PARKED"), case.code, case.step)
    assert health.allow is False
    assert published(signed_job.home) == before


def test_a_good_receipt_is_armed_until_it_has_run(signed_job, launches):
    in_process, data = signed_job.in_process, signed_job.signed()
    in_process.drop(data)

    assert (
        json.loads(in_process.cli("check", "--json").stdout).items()
        >= {"state": "ARMED", "allow": False}.items()
    )
    assert (launches.of(signed_job.id), in_process.is_spent(signed_job.fields["nonce"])) == (0, False)

    assert in_process.present(data).ok
    checked = in_process.cli("check", "-", input=data.decode(), check=False)
    assert (checked.returncode, checked.stdout.split(":")[0]) == (1, "PARKED NONCE_ALREADY_SPENT at step 5")


def test_with_no_receipt_it_is_parked_or_names_what_would_stop_any(signed_job):
    health = signed_job.in_process.parts.health
    assert (health(None).state, health(None).code) == ("PARKED", None)
    signed_job.home.config.chmod(0o777)
    assert (health(None).state, health(None).code) == ("PARKED", "TRUST_ROOT_UNSAFE")
    signed_job.home.pause_marker.mkdir()
    assert (health(None).state, health(None).code) == ("PAUSED_BLOCKED", "EXECUTION_PAUSE_ACTIVE")
