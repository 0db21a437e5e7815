"""From `climb init` to an answer, with `climb start`, on the real appliance."""

import json
import re
import shlex
import shutil

import pytest
from typer.testing import CliRunner

from appliance.admin.datasets import add_dataset
from appliance.approval.signing import Signing
from appliance.approval.snapshot import Snapshot
from appliance.cli.planning import climb as commands
from appliance.client import ApplianceError
from appliance.evaluators import Evaluator
from appliance.experiment.plan.planfile import PlanFile
from appliance.experiment.results.overview import read_overview
from appliance.experiment.templates import write_template
from tests.climb.starters import add_patients, edit, holdings, improve, make_private, start
from tests.support.gateway import Gateway
from tests.support.home import CHECKOUT, COMMAND, eventually, make_key, write_files

pytestmark = pytest.mark.engine


@pytest.mark.parametrize(
    ("kind", "result"),
    [("classify", "CONFIRMED"), ("regress", "CONFIRMED"), ("speed", "CONFIRMED"), ("exact", "VERIFIED")],
)
def test_a_starter_rehearses_without_a_warning_and_its_hint_ends_in_an_answer(shared, tmp_path, kind, result):
    write_template(folder := tmp_path / kind, kind, seed=1)
    # Two times can tie at the clock's step of 0.1 ms, and a baseline that never varied is warned of.
    rehearsed = shared.cli("climb", "rehearse", folder, "--runs", 4 if kind == "speed" else 2)
    assert rehearsed.stderr == "" and rehearsed.stdout.count("passed:") == (0 if kind == "exact" else 3)

    if kind != "exact":  # In five pairs of times, one stall of 2 seconds would hide the whole gain.
        edit(folder / "plan.toml", "[sealed]\n", f"[sealed]\nruns = {10 if kind == 'speed' else 5}\n")
    started = start(shared, folder)
    assert started.stdout == f"{kind}\n" and "== File scorer/main.py" in started.stderr
    assert shared.wait(shared.client.submit(kind, kind="candidate", input=improve(folder))).accepted
    assert shared.wait(shared.client.submit(kind, kind="close"), 400).confirmation.result == result


def test_the_same_patients_in_both_sets_are_warned_of(shared, starter):
    add_patients(starter)
    make_private(starter)
    assert re.search("^warning: .*'patient'", start(shared, starter).stderr, re.M)


def test_init_writes_the_kind_asked_for(shared, tmp_path):
    done = shared.cli("climb", "init", tmp_path / "a b", "--kind", "speed")
    assert f"appliance climb start '{tmp_path}/a b'" in done.stderr
    assert PlanFile.load(tmp_path / "a b/plan.toml").sealed.confirm_gauges == ["wall_seconds"]


def test_a_repeat_signs_nothing_and_a_changed_plan_is_another_climb(shared, starter):
    assert (climb := start(shared, starter).stdout.strip()) == starter.name
    improve(starter)
    before = holdings(shared)
    shutil.rmtree(starter / "sealed")
    again = start(shared, starter)
    assert again.stdout.strip() == climb and "== File" not in again.stderr and holdings(shared) == before

    edit(starter / "scorer/main.py", "GROUP = None", "GROUP = None  # yet")
    assert "that id is taken" in start(shared, starter, "--id", climb, check=False).stderr
    assert start(shared, starter).stdout.strip() == f"{climb}-2"
    assert read_overview(shared.client, climb).status == "open"


def test_after_a_failure_it_says_what_it_did_and_then_goes_on_from_there(appliance, starter):
    appliance.home.route("python").unlink()
    add_dataset(appliance.home, "other", starter / "candidate", sealed=False)  # which publishes the change
    failed = start(appliance, starter, key=make_key(appliance.folder / "stranger"), check=False)
    assert (failed.returncode, failed.stdout) == (1, "")
    kept = failed.stderr.partition("Done so far, and kept: added the route python; stored ")[2]
    assert "as the sealed set" in kept and f"queued the plan as {starter.name}." in kept
    sealed = [name for name, stored in appliance.client.identity().datasets.items() if stored.sealed]
    assert sealed == [PlanFile.load(starter / "plan.toml").sealed.dataset]

    assert start(appliance, starter).stdout.strip() == starter.name
    assert [row.id for row in appliance.client.climbs() if row.opening] == [starter.name]
    assert appliance.client.pending() == []


def test_a_name_with_other_content_is_refused_before_anything_is_stored(shared, starter):
    name = PlanFile.load(starter / "plan.toml").sealed.dataset
    add_dataset(shared.home, name, starter / "sealed", sealed=True)
    edit(starter / "sealed/labels/test.csv", "low", "high")
    before = holdings(shared)
    done = start(shared, starter, check=False)
    assert done.returncode == 1 and holdings(shared) == before
    assert "sealed.dataset: " in done.stderr and f'with dataset = "{name}-2"' in done.stderr


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda folder: edit(folder / "plan.toml", '["quality"]', '["typo"]'), "'typo' is not one"),
        (lambda folder: edit(folder / "plan.toml", '"python"', '"ruby"'), "there is no route ruby"),
        (lambda folder: shutil.rmtree(folder / "sealed"), "sealed.dataset: there is no folder"),
        (lambda folder: shutil.rmtree(folder / "sealed/labels"), "has no files in labels/"),
    ],
)
def test_a_wrong_starter_changes_nothing(shared, starter, spoil, message):
    spoil(starter)
    before = holdings(shared)
    done = start(shared, starter, check=False)
    assert done.returncode == 1 and message in done.stderr and holdings(shared) == before


@pytest.mark.parametrize(
    ("place", "message"),
    [
        ("../private", "is outside the folder"),
        ("..", "is outside the folder"),
        ("link", "is outside the folder"),
        ("sealed/labels", "is in a data set"),
    ],
)
def test_a_plan_cannot_have_private_files_queued(shared, starter, place, message):
    (starter / "link").symlink_to(write_files(starter.parent / "private", {"main.py": "secret"}))
    edit(starter / "plan.toml", "open_candidates = true", f'candidates = ["{place}"]')
    before = holdings(shared)
    done = start(shared, starter, check=False)
    assert done.returncode == 1 and message in done.stderr and holdings(shared) == before


def test_what_a_plan_leaves_out_is_said_plainly_and_the_rest_is_signed(shared, starter):
    write_files(starter, {".gitignore": "*.log\ndataset/\n", "scorer/.env": "A=1", "baseline/run.log": "x"})
    for done in start(shared, starter), shared.cli("climb", "plan", starter):
        assert ".env" in done.stderr and "run.log" in done.stderr and "SubmitWarning" not in done.stderr
        sent = [file.path for file in shared.client.job(done.stdout.strip()).files]
        assert [path for path in sent if "scorekit" not in path] == [
            "baseline/main.py",
            "plan.json",
            "scorer/main.py",
        ]


def test_a_data_set_elsewhere_is_stored_only_if_the_command_names_it(shared, starter):
    (starter / "dataset").symlink_to((starter / "dataset").rename(starter.parent / "elsewhere"))
    assert "leads out of the plan's folder" in start(shared, starter, check=False).stderr


@pytest.mark.parametrize("place", ["scorer", "dataset/inputs"])
def test_the_key_is_never_packed_or_stored(shared, starter, place):
    before = holdings(shared)
    done = start(shared, starter, key=shutil.copy(shared.key, starter / place), check=False)
    assert done.returncode == 1 and "holds your key" in done.stderr and holdings(shared) == before


def start_here(appliance, folder, **env):
    words = ["start", folder, "--key", appliance.key, "--yes"]
    env |= {"APPLIANCE_HOME": str(appliance.home.root)}
    return CliRunner().invoke(commands, list(map(str, words)), env=env)


@pytest.mark.parametrize(
    ("file", "old", "new"),
    [
        ("job.json", '"climb"', '"job"'),
        ("input/scorer/main.py", "import scorekit", "import os, scorekit"),
        ("input/plan.json", '"attempts":', '"attempts":1'),
        ("input/plan.json", '"deadline":"2', '"deadline":"3'),
    ],
)
def test_what_is_swapped_in_the_queue_is_neither_shown_nor_signed(
    shared, tmp_path, monkeypatch, file, old, new
):
    write_template(folder := tmp_path / tmp_path.name.replace("_", "-"), "exact")
    take = Snapshot.take

    def swap_and_take(client, job_id, *rest):
        edit(shared.home.queue / job_id / file, old, new)
        return take(client, job_id, *rest)

    monkeypatch.setattr(Snapshot, "take", swap_and_take)
    done = start_here(shared, folder)
    assert "is not the plan in this folder" in str(done.exception) and "== File" not in done.output
    assert shared.client.state(folder.name).waits_for == "person"


def test_it_takes_the_operators_settings_and_names_a_submitter(shared, tmp_path, monkeypatch):
    write_template(folder := tmp_path / "settings", "exact")
    seen, sign = [], Signing.sign
    monkeypatch.setattr(Signing, "sign", lambda *given, **more: seen.append(given[0]) or sign(*given, **more))
    signers, principal = shared.home.allowed_signers, shared.client.identity().principal
    nameless = dict.fromkeys(["USER", "USERNAME", "LOGNAME", "LNAME", "APPLIANCE_SUBMITTER"])
    done = start_here(
        shared, folder, APPLIANCE_SIGNERS=str(signers), APPLIANCE_PRINCIPAL=principal, **nameless
    )
    assert done.exit_code == 0 and (seen[0].signers, seen[0].principal) == (signers, principal)
    assert shared.client.job("settings").submitter


def test_a_newcomer_is_led_from_faulty_sealed_labels_to_an_open_climb(shared, starter):
    sound = (labels := starter / "sealed/labels/test.csv").read_text()
    labels.write_text(sound.replace("high", "High").replace("low", "Low"))
    refused = start(shared, starter, check=False)
    assert (refused.returncode, refused.stdout) == (1, "")
    assert "error: BASELINE_BREAKS_GUARD: " in refused.stderr
    advised = shlex.split(re.search(r"run: appliance (climb rehearse .*)", refused.stderr)[1])
    rehearsed = shared.cli(*advised, "--runs", 1, check=False)
    assert rehearsed.returncode == 1 and "failed, BASELINE_BREAKS_GUARD" in rehearsed.stdout

    labels.write_text(sound)
    taken = start(shared, starter, check=False)
    edit(
        starter / "plan.toml",
        *re.search(r'replace (dataset = ".*?").* with (dataset = ".*?")', taken.stderr).groups(),
    )
    # The worker makes the checks, so the command itself needs no engine.
    done = start(shared, starter, env={"DOCKER_HOST": f"unix://{starter}/no-engine"})
    assert done.stdout == f"{starter.name}-2\n"
    assert shared.client.state(f"{starter.name}-2").verdict.code == "CLIMB_OPENED"


def test_a_plan_that_did_not_open_fails_approve_and_is_started_again_under_the_next_id(shared, starter):
    (starter / "baseline/main.py").write_text("1 / 0")
    assert "error: BASELINE_FAILED: " in start(shared, starter, check=False).stderr
    assert start(shared, starter, check=False).returncode == 1
    assert shared.client.state(f"{starter.name}-2").verdict.code == "BASELINE_FAILED"

    climb = shared.cli("climb", "plan", starter).stdout.strip()
    done = shared.cli("approve", climb, "--key", shared.key, "--yes", check=False)
    assert done.returncode == 1 and f"{climb} admitted" not in done.stdout
    assert "error: BASELINE_FAILED: " in done.stderr and f"scorer-log {climb}" in done.stderr


def test_overlap_is_refused_before_anything_is_stored_or_signed(shared, starter):
    shutil.copy(starter / "dataset/inputs/train.csv", starter / "sealed/inputs")
    edit(starter / "plan.toml", 'shared = ["train.csv"]', "")
    before = holdings(shared)
    done = start(shared, starter, check=False)
    assert done.returncode == 1 and holdings(shared) == before and "== File" not in done.stderr
    assert "error: SEALED_SET_NOT_NEW: " in done.stderr and "inputs/train.csv" in done.stderr


def test_a_queued_plan_of_version_2_is_not_signed_and_gets_a_successor(shared, tmp_path):
    write_template(folder := tmp_path / "elder", "exact")
    shared.cli("climb", "plan", folder, "--id", "elder")
    edit(shared.home.queue / "elder/input/plan.json", '"schema_version":3', '"schema_version":2')
    done = shared.cli("approve", "elder", "--key", shared.key, "--yes", check=False)
    assert done.returncode == 1 and "schema_version" in done.stderr
    assert start(shared, folder).stdout == "elder-2\n"
    assert shared.client.state("elder").waits_for == "person"


def test_a_generated_plan_starts_with_no_data_set(shared, tmp_path):
    write_template(folder := tmp_path / "games", "exact")
    edit(folder / "plan.toml", "exact = true", "")
    gauges = {"length": [70, 80] * 5, "answered": 1}
    (folder / "scorer/main.py").write_text(f"print({json.dumps({'gauges': gauges})!r})")
    with open(folder / "plan.toml", "a") as plan:
        plan.write('[sealed]\ngenerated = true\nbaseline = "candidate"\nconfirm_gauges = ["length"]\n')
    before = shared.client.identity().datasets
    assert start(shared, folder).stdout == "games\n" and shared.client.identity().datasets == before


def test_another_open_climb_with_the_sealed_set_is_warned_of_until_it_is_cancelled(shared, starter):
    old = start(shared, starter)
    advice = f"`appliance cancel {starter.name}`"
    assert "also has the sealed set" not in old.stderr
    with open(starter / "plan.toml", "a") as plan:
        plan.write(f'[supersedes]\nid = "{starter.name}"\nreason = "A mended scorer."\n')
    assert advice in shared.cli("climb", "plan", starter).stderr and advice in start(shared, starter).stderr
    shared.cli("cancel", starter.name)
    eventually(shared.home.climb_attestation(starter.name).exists, "the worker to close it")
    assert advice not in shared.cli("climb", "plan", starter).stderr


def test_a_wrong_candidate_is_named_and_a_data_set_is_never_sent_as_one(climber, starter):
    climb, cli = climber.open(), climber.appliance.cli
    before = climber.queued()
    for words, message in (
        ([starter], "holds a data set"),
        ([starter / "candidate/main.py"], "give a folder"),
        ([starter / "candidate", "--note", "\udcff"], "--note is not valid"),
    ):
        done = cli("climb", "try", climb, *words, check=False)
        assert done.returncode and message in done.stderr
    for send in (
        lambda: climber.client.submit(climb, kind="candidate", input=starter / "sealed"),
        lambda: Evaluator(climb, starter, home=climber.home.root),
        lambda: Evaluator(climb, home=climber.home.root)(starter),
    ):
        with pytest.raises(ApplianceError, match="holds a data set"):
            send()
    assert climber.queued() <= before and climber.overview(climb).attempts == []
    assert "runs main.py, which is not" in cli("climb", "try", climb, climber.folder({"other.py": ""})).stderr


def test_the_first_climb_of_the_manual_runs_as_printed(shared, tmp_path):
    page = (CHECKOUT / "docs/climbs.md").read_text(encoding="utf-8")
    for line in re.search(r"## A first climb\s+```sh\n(.*?)```", page, re.DOTALL)[1].splitlines():
        # The test's key stands for the reader's, and --yes for their answer.
        line = line.replace("~/.ssh/id_ed25519", f"{shlex.quote(str(shared.key))} --yes")
        words = shlex.split(line, comments=True)[1:]
        done = shared.cli(*words, cwd=tmp_path)
        if words[1] == "try":
            improve(tmp_path / "first")
            shared.cli(*words, cwd=tmp_path)
    fetched = [path.read_text() for path in (tmp_path / done.stdout.strip()).rglob("main.py")]
    assert fetched == [(tmp_path / "first/candidate/main.py").read_text()]


def test_with_no_terminal_or_no_way_to_the_admin_it_changes_nothing(shared, starter):
    before = holdings(shared)
    assert "no terminal" in shared.cli("climb", "start", starter, "--key", shared.key, check=False).stderr
    with Gateway(shared.home) as gateway:
        env = {"APPLIANCE_TOKEN": gateway.token("operator")}
        assert "--compose DIR" in start(shared, starter, "--url", gateway.url, env=env, check=False).stderr
        done = start(shared, starter, "--url", gateway.url, "--compose", starter, env=env, check=False)
        assert done.returncode == 1 and "has no script `admin`" in done.stderr
    assert holdings(shared) == before


def checkout_for(appliance, folder):
    """A checkout whose `admin` runs the real commands on this appliance's home, with no Compose between."""
    command = [*COMMAND, "--home", str(appliance.home.root)]
    script = f"import subprocess, sys\nsys.exit(subprocess.call({command!r} + sys.argv[1:]))"
    return write_files(folder, {"admin": script})


def test_over_a_url_it_signs_with_the_saved_key_and_stores_only_on_that_appliance(
    shared, appliance, starter, tmp_path
):
    env = {"APPLIANCE_HOME": "", "XDG_CONFIG_HOME": str(tmp_path / "config")}

    def start_with(checkout):
        return shared.cli("climb", "start", starter, "--yes", "--compose", checkout, env=env, check=False)

    ours, other = checkout_for(shared, tmp_path / "ours"), checkout_for(appliance, tmp_path / "other")
    before = holdings(shared), holdings(appliance)
    with Gateway(shared.home) as gateway:
        shared.cli("login", gateway.url, env=env, input=gateway.token("operator"))
        assert start_with(ours).returncode == 2
        shared.cli("login", gateway.url, "--key", shared.key, env=env, input=gateway.token("operator"))
        assert "is not the appliance at this URL" in start_with(other).stderr
        assert (holdings(shared), holdings(appliance)) == before
        assert start_with(ours).stdout == f"{starter.name}\n"
    assert read_overview(shared.client, starter.name).status == "open"


def test_what_else_has_the_id_is_not_signed(shared, starter):
    shared.submit(id=starter.name)
    assert start(shared, starter).stdout.strip() == f"{starter.name}-2"
    assert shared.client.state(starter.name).waits_for == "person"


def test_a_cancelled_plan_is_queued_afresh_and_a_closed_climb_is_not_called_open(shared, tmp_path):
    write_template(folder := tmp_path / "ruler", "exact")
    shared.cli("climb", "plan", folder, "--id", "ruler")
    shared.cli("cancel", "ruler")
    assert shared.wait("ruler").code == "JOB_CANCELLED"
    assert start(shared, folder).stdout == "ruler-2\n"
    assert json.loads(shared.cli("climb", "close", "ruler-2", "--json").stdout)["kind"] == "closing"
    again = start(shared, folder)
    assert again.stdout == "ruler-3\n" and "ruler-2 has this plan, but is closed" in again.stderr
