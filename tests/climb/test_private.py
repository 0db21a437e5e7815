"""Climbs on private data, as their users meet them."""

import json

import pytest

from appliance.admin.datasets import add_dataset
from appliance.evaluators.evaluation import read_evaluation
from appliance.experiment.plan.planfile import PlanFile
from appliance.experiment.render.report import read_report
from appliance.experiment.results.overview import read_overview
from appliance.experiment.results.recorded import read_plan
from appliance.experiment.templates import is_made_up, write_template
from tests.climb.climber import solver
from tests.climb.starters import edit, holdings, improve, make_private, start
from tests.support.gateway import Gateway
from tests.support.home import write_files

pytestmark = pytest.mark.engine


def name_of(folder):
    return PlanFile.load(folder / "plan.toml").dataset


def refusal(appliance, folder, *words):
    """The field that `climb start` names and what it says of it, given that it changes nothing."""
    before = holdings(appliance)
    done = start(appliance, folder, *words, check=False)
    assert done.returncode == 1 and holdings(appliance) == before
    return done.stderr.partition("plan.toml: ")[2].split(": ", 1)


@pytest.mark.parametrize("kind", [None, "classify", "regress", "speed"])
def test_a_starter_is_public_for_just_the_data_that_it_came_with(tmp_path, kind):
    write_template(tmp_path, kind)
    plan = PlanFile.load(tmp_path / "plan.toml")
    assert plan.public and is_made_up(tmp_path / "dataset", plan.made_up)
    for size in 1, 2 << 20:
        (tmp_path / "dataset/inputs/customers.csv").write_bytes(b"x" * size)
        assert not is_made_up(tmp_path / "dataset", plan.made_up)


def test_own_data_in_a_starter_is_stored_as_public_only_once_the_user_says_so(shared, starter, tmp_path):
    write_template(tmp_path / "other", "classify")
    assert refusal(shared, starter, "--dataset", tmp_path / "other/dataset")[0] == "public"
    edit(starter / "dataset/inputs/train.csv", "label\n", "label\n1,1,low\n")
    assert refusal(shared, starter)[0] == "public"

    edit(starter / "plan.toml", "made_up = ", "# ")
    started = start(shared, starter)
    assert "PUBLIC DATA" in started.stderr and not read_plan(shared.client, starter.name).is_private
    stored = shared.client.identity().datasets
    assert (stored[name_of(starter)].private, stored[f"{name_of(starter)}-sealed"].private) == (False, True)


@pytest.mark.parametrize(("stored_public", "option"), [(True, "--private"), (False, "--public")])
def test_start_refuses_a_stored_set_of_the_other_privacy(shared, starter, stored_public, option):
    add_dataset(shared.home, name_of(starter), starter / "dataset", sealed=False, public=stored_public)
    if stored_public:
        make_private(starter)
    field, step = refusal(shared, starter)
    assert field == "public" and f"`appliance dataset update {name_of(starter)} {option}`" in step


def test_start_names_a_public_copy_of_a_private_set(shared, starter):
    add_dataset(shared.home, "copy", starter / "dataset", sealed=False, public=True)
    make_private(starter)
    assert "`appliance dataset update copy --private`" in start(shared, starter).stderr


def test_feedback_on_private_data_is_foreseen_by_rehearsal_and_refused_before_storing(shared, starter):
    edit(starter / "plan.toml", "public = true", "feedback = true")
    assert refusal(shared, starter)[0] == "feedback"
    assert (
        "would refuse this plan: feedback: " in shared.cli("climb", "rehearse", starter, "--runs", 1).stderr
    )


def test_a_private_climb_runs_from_init_to_verified_evidence(shared, tmp_path):
    def cli(*words, **options):
        return shared.cli(*words, cwd=tmp_path, **options).stdout

    cli("climb", "init", "own", "--kind", "classify")
    make_private(folder := tmp_path / "own")
    edit(folder / "plan.toml", "attempts = 20", "attempts = 20\nrematch = 5")
    edit(folder / "plan.toml", "[sealed]", "[guards.wall_seconds]\nat_most = 600\n[sealed]\nruns = 1")
    assert "UNREAD CODE ON PRIVATE DATA" in start(shared, folder).stderr
    assert shared.client.identity().datasets[name_of(folder)].private
    assert start(shared, folder).stdout == "own\n"

    crashing = write_files(tmp_path / "crash", {"main.py": "raise SystemExit('row ' + str(6 * 7))"})
    step = "`appliance release crash --file stderr`"
    assert step in cli("climb", "try", "own", crashing, "--id", "crash", "--wait", check=False)
    crash = read_evaluation(shared.client, shared.wait("crash"))
    assert (crash.code, crash.held, crash.stderr) == ("EXECUTION_FAILED", True, "") and step in crash.failure

    record = json.loads(cli("climb", "try", "own", improve(folder), "--wait", "--json"))
    assert record["accepted"] and record["held"] and len(record["rematch"]["pairs"]) == 5
    assert record["wall_seconds"] is None and record["gauges"]["wall_seconds"] > 0
    assert shared.client.pending() == []

    closing = json.loads(cli("climb", "close", "own", "--json"))
    assert closing["confirmation"]["result"] == "CONFIRMED"
    for shown in cli("climb", "show", "own"), cli("climb", "report", "own", "--out", "-"):
        assert step in shown and "private: " in shown
        assert "row 42" not in shown and "appliance logs" not in shown

    cli("release", "crash", "--key", shared.key, "--file", "stderr", "--yes")
    assert read_evaluation(shared.client, shared.wait("crash")).stderr == "row 42\n"
    cli("export", "own", "--out", "evidence")
    keys = "--appliance", shared.home.outbox / "appliance.json", "--signers", shared.home.allowed_signers
    assert cli("verify", "evidence", *keys).startswith("verified")
    assert json.loads(cli("audit", "--json"))["monitor"]["critical"] == 0


def test_an_agent_reads_a_climb_without_the_messages_of_another_agents_attempts(climber):
    earlier, climb = climber.open(), climber.open(gauges={"a": {"target": 0.9}})
    crashing, sound = climber.folder("raise SystemExit('mine')"), climber.folder(solver(9))
    assert climber.attempt(earlier, solver(9)).accepted
    with Gateway(climber.home) as gateway:
        first, second = gateway.client("agent", "first"), gateway.client("agent", "second")

        def evaluate(agent, folder):
            return read_evaluation(
                agent, agent.wait(agent.submit(climb, kind="candidate", input=folder), 120)
            )

        own, repeat = evaluate(first, crashing), evaluate(second, crashing)
        assert (own.stderr, repeat.stderr, repeat.failure) == ("mine\n", "", own.failure)
        assert evaluate(first, sound).accepted
        assert read_overview(second, climb) == climber.overview(climb)
        assert climber.overview(climb).monitor.unexplained == 1
        assert read_report(second, climb) == read_report(climber.client, climb)
