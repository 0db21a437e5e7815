"""The commands as people type them, on a home and through a gateway."""

import json
from contextlib import ExitStack

import pytest

from tests.climb.climber import solver
from tests.support.gateway import Gateway

pytestmark = pytest.mark.engine


@pytest.mark.parametrize("remote", [False, True], ids=["home", "url"])
def test_the_starter_climbs_as_it_stands(shared, tmp_path, remote):
    with ExitStack() as stack:
        environment = {}
        if remote:
            gateway = stack.enter_context(Gateway(shared.home))
            environment = {"APPLIANCE_HOME": "", "APPLIANCE_URL": gateway.url}
            environment["APPLIANCE_TOKEN"] = gateway.token("agent", "robot")

        def agent(*words):
            return shared.cli(*words, env=environment, cwd=tmp_path).stdout.strip()

        agent("climb", "init", "first")
        shared.cli("dataset", "add", "example", tmp_path / "first/dataset", "--public")
        climb = agent("climb", "plan", "first/plan.toml")
        queued = agent("climb", "try", climb, "first/candidate")
        assert f"{climb} (pending)" in agent("climb", "show", climb)
        review = shared.cli("approve", climb, "--key", shared.key, "--yes")
        assert "OPEN CANDIDATES" in review.stderr
        assert shared.wait(queued).score == 0.633333

        source = tmp_path / "first/candidate/main.py"
        source.write_text(source.read_text().replace('["x"]', '["x", "y"]'))
        record = json.loads(
            agent("climb", "try", climb, "first/candidate", "--wait", "--json", "--submitter", "me")
        )
        assert (record["accepted"], record["gate"], record["attempts_left"]) == (True, "TRUE", 18)
        assert record["best"] == record["score"] == record["gauges"]["accuracy"] > 0.7
        assert (record["submitter"], len(record["digests"])) == ("robot" if remote else "me", 3)

        assert "no sealed set" in agent("climb", "close", climb)
        overview = json.loads(agent("climb", "show", climb, "--json"))
        assert (overview["status"], overview["winner_id"]) == ("closed", record["job_id"])
        assert "any gain may be luck" in (tmp_path / agent("climb", "report", climb)).read_text()
        assert (tmp_path / agent("fetch", climb) / "main.py").read_text() == source.read_text()
        assert json.loads(shared.cli("audit", "--json").stdout)["attempts"] >= 2


def test_a_wrong_plan_is_refused_by_file_and_field_and_nothing_is_queued(climber):
    path = climber.plan_file(supersedes={"id": "absent", "reason": "none"})
    done = climber.appliance.cli("climb", "plan", path, "--id", "wrong", check=False)
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr == f"error: {path}: supersedes.id: no climb absent has been admitted\n"
    assert not (climber.home.queue / "wrong").exists()


def test_a_mistyped_id_or_folder_is_named_and_nothing_is_queued(climber):
    job, climb, folder = climber.appliance.submit(), climber.plan(), climber.folder(solver(1))
    before = climber.queued()
    for words, message in [
        (("try", "absent", folder), "there is no climb absent"),
        (("close", job), f"{job} is a job, not a climb"),
        (("show", "../x"), "not a valid id"),
        (("try", climb, folder / "absent"), "No such file"),
    ]:
        done = climber.appliance.cli("climb", *words, check=False)
        assert done.returncode == 1 and message in done.stderr
    assert {job, climb} <= climber.queued() <= before
