"""A CDI device reaches only its route's jobs, one at a time. It is a fake: /dev/zero by another name."""

import json
from pathlib import Path

import pytest

from appliance.sandbox.docker import Docker
from tests.climb.climber import Climber, solver
from tests.support.home import IMAGE, PYTHON, eventually
from tests.survival.faulty import HELD, FaultyAppliance

KIND = "example.com/fake"
LOOKS = "import glob; print(found := glob.glob('/dev/fake*'), [open(at, 'rb').read(1) for at in found])"


@pytest.fixture(scope="module")
def faulty(tmp_path_factory):
    def edits(*numbers):
        return {"deviceNodes": [{"path": f"/dev/fake{n}", "hostPath": "/dev/zero"} for n in numbers]}

    named = {"0": edits(0), "1": edits(1), "all": edits(0, 1)}
    devices = [{"name": name, "containerEdits": each} for name, each in named.items()]
    Path("/etc/cdi/fake.json").write_text(
        json.dumps({"cdiVersion": "0.5.0", "kind": KIND, "devices": devices})
    )
    with FaultyAppliance(tmp_path_factory.mktemp("devices")) as made:
        for name in named:
            made.add_route(f"fake-{name}", device=f"{KIND}={name}", memory_bytes=128 << 20)
        made.revive()
        yield made
        made.audit()


def test_it_reaches_only_its_routes_jobs_and_no_parked_sandbox_holds_it(faulty):
    waiting = faulty.submit(LOOKS, route="fake-0")
    assert faulty.stdout(faulty.run(LOOKS).job_id) == "[] []\n"
    assert Docker().devices_in_use() == {}
    assert f"{KIND}=0" in faulty.cli("draft", waiting).stderr
    faulty.approve(waiting)
    assert faulty.wait(waiting).ok and faulty.stdout(waiting) == "['/dev/fake0'] [b'\\x00']\n"
    assert Docker().devices_in_use() == {}


def test_one_job_has_it_at_a_time_even_across_a_restart_and_the_others_wait_unspent(faulty):
    first = faulty.begin(HELD, "fake-0")
    waiting = [faulty.fields(faulty.submit(route=route)) for route in ("fake-0", "fake-all")]
    for fields in waiting:
        faulty.drop(faulty.sign(fields))
    faulty.stop(number=9)
    faulty.revive()
    assert faulty.run(route="fake-1").ok
    assert not any(faulty.is_spent(fields["nonce"]) for fields in waiting)
    assert faulty.heartbeat().problems == {}

    faulty.let_go()

    assert all(faulty.wait(job_id).ok for job_id in (first, *(fields["job_id"] for fields in waiting)))


def test_a_candidate_and_its_scorer_have_it_in_turn(faulty):
    climb = (climber := Climber(faulty)).open(candidate_route="fake-0", scorer_route="fake-0")
    assert climber.attempt(climb, solver(20, "open('/dev/fake0')")).accepted


def test_route_add_and_doctor_say_that_the_host_lacks_a_device(faulty):
    added = faulty.cli(
        "route", "add", "gpu", "--image", IMAGE, "--device=nvidia.com/gpu=0", "--", *PYTHON, check=False
    )
    assert (added.returncode, "nvidia-ctk cdi generate" in added.stderr) == (1, True)
    Path("/etc/cdi/fake.json").unlink()
    eventually(lambda: f"defines {KIND}=1" in faulty.cli("doctor", check=False).stdout, "doctor to say so")
