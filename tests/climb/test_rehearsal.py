"""`climb rehearse`, on the real engine."""

import math
import os
import random
import re
import shutil
import subprocess
import sys

import pytest

from appliance.admin.routes import RouteOptions, add_route
from appliance.climb import Gauge, Plan, compare
from appliance.climb.scores import gather
from appliance.experiment.rehearsal.power import estimate
from appliance.experiment.rehearsal.routes import Overrides, choose_route
from appliance.experiment.templates import ARGV, write_template
from appliance.sandbox.docker import Docker
from tests.climb.starters import add_patients, edit, improve
from tests.support.home import IMAGE, write_files

pytestmark = pytest.mark.engine


@pytest.fixture
def plain(tmp_path):
    """The starter with no sealed set."""
    write_template(tmp_path / "plain")
    return tmp_path / "plain"


def rehearse(*words):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("APPLIANCE_")}
    command = [sys.executable, "-m", "appliance.cli", "climb", "rehearse", *words]
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def refusal(done):
    """The codes of the checks that failed."""
    assert done.returncode == 1 and "Traceback" not in done.stderr
    return re.findall(r"^  failed, ([A-Z_]+): ", done.stdout, re.M)


def unchecked(done):
    return done.stdout.partition("Not checked here:")[2]


def test_the_starter_rehearses_as_it_stands_and_its_hint_is_a_gain(plain):
    shutil.copytree(plain / "candidate", plain / "first")
    done = rehearse(plain, plain / "first", improve(plain), "--runs", "2")
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.count("gate TRUE") == done.stdout.count("would be accepted") == 2
    assert "never varied" in done.stdout and "a gain of about 0." in done.stdout
    assert "no appliance is named" in unchecked(done)


def test_the_baseline_leads_first_and_its_sealed_run_shows_no_figure(starter):
    done = rehearse(starter, starter / "baseline", improve(starter), "--runs", "1")
    assert (done.returncode, done.stderr) == (0, "")
    assert re.findall(r"would be (\w+)", done.stdout) == ["rejected", "accepted"]
    sealed = done.stdout.partition("as the sealed set")[2].partition("the items of")[0]
    assert "passed" in sealed and not re.search(r"\d", sealed)
    assert "opened or spent" in unchecked(done) and "disk" in unchecked(done)


def test_a_sealed_set_that_repeats_open_rows_is_refused_by_file(starter):
    for part in "inputs", "labels":
        ours, theirs = ((starter / name / part / "test.csv") for name in ("sealed", "dataset"))
        ours.write_text(
            "".join(theirs.read_text().splitlines(True)[:121] + ours.read_text().splitlines(True)[121:])
        )
    done = rehearse(starter, "--runs", "1")
    assert refusal(done) == ["SEALED_SET_NOT_NEW"] and "sealed.shared" in done.stdout
    for name in "sealed", "dataset":
        assert re.search(rf"in inputs/test\.csv\S*( \S+)? of {starter / name}", done.stdout)


def test_a_training_set_in_both_passes_as_the_plan_lists_it_and_unsplit_files_are_named(starter):
    shutil.copy(starter / "dataset/inputs/train.csv", starter / "sealed/inputs")
    (starter / "sealed/inputs/scan.bin").write_bytes(b"\0\1")
    done = rehearse(starter, "--runs", "1")
    assert done.returncode == 0 and "inputs/scan.bin" in unchecked(done)


def test_a_sealed_set_with_nothing_but_shared_items_is_refused(starter):
    edit(starter / "plan.toml", '"train.csv"', '"inputs", "labels"')
    assert refusal(rehearse(starter, "--runs", "1")) == ["SEALED_SET_NOT_NEW"]


def test_shared_files_that_hold_no_training_table_are_named_as_unchecked(starter):
    edit(starter / "plan.toml", '"train.csv"', '"train.csv", "notes.txt"')
    assert "notes.txt" not in unchecked(rehearse(starter, "--runs", "1"))
    for name in "sealed", "dataset":
        edit(starter / name / "inputs/train.csv", "label", "colour")
    assert "notes.txt" in unchecked(rehearse(starter, "--runs", "1"))


def test_a_baseline_that_misnames_its_column_is_refused_with_the_cause(starter):
    answers = "open('/output/answers.csv', 'w').write('id,guess\\n0,low\\n'); print('all done')"
    (starter / "baseline/main.py").write_text(answers)
    done = rehearse(starter)
    assert refusal(done) == ["BASELINE_BREAKS_GUARD"]
    for words in "baseline | all done", "answers.csv | id,guess", "labels/test.csv | id,label":
        assert words in done.stdout
    assert re.search(r"scorer \| .*'label'", done.stdout) and "sealed run" in unchecked(done)


def test_sealed_labels_in_another_spelling_are_refused_with_the_cause(starter):
    labels = starter / "sealed/labels/test.csv"
    labels.write_text(labels.read_text().replace("high", "HIGH").replace("low", "LOW"))
    done = rehearse(starter, "--runs", "1")
    assert refusal(done) == ["BASELINE_BREAKS_GUARD"]
    sealed = done.stdout.partition("as the sealed set")[2]
    assert re.search(r"answers.csv \| 0,(high|low)", sealed) and re.search(
        r"test.csv \| 0,(HIGH|LOW)", sealed
    )


def test_the_same_patients_in_both_sets_are_warned_of(starter):
    add_patients(starter)
    done = rehearse(starter, "--runs", "1")
    assert done.returncode == 0 and re.search("^warning: .*'patient'", done.stderr, re.M)


def test_a_baseline_that_crashes_only_on_the_sealed_set_shows_its_traceback(starter):
    (starter / "sealed/inputs/train.csv").unlink()
    edit(starter / "baseline/main.py", "import scorekit", "import scorekit\nopen('/data/train.csv')")
    done = rehearse(starter, "--runs", "1")
    assert refusal(done) == ["BASELINE_FAILED"] and "baseline | FileNotFoundError" in done.stdout


PLAN = """hypothesis = "h"
candidate_route = "python"
scorer_route = "python"
attempts = 3
deadline = "1h"
open_candidates = true
"""
SEED = "import json, sys\nseed = json.load(sys.stdin)['seed']\n"


def generated(folder, value, terms="", gauges="[gauges.a]\n", confirm="a", method="pass"):
    """A plan with no data set, whose scorer reports `value` as the gauge `a`."""
    sealed = f'[sealed]\ngenerated = true\nbaseline = "candidate"\nconfirm_gauges = ["{confirm}"]\n{terms}'
    scorer = f"{SEED}print(json.dumps({{'gauges': {{'a': {value}}}}}))"
    files = {"plan.toml": PLAN + gauges + sealed, "scorer/main.py": scorer, "candidate/main.py": method}
    return write_files(folder / "generated", files)


@pytest.mark.parametrize(
    ("value", "terms", "codes", "words"),
    [
        ("0.7", "", ["GAUGE_NOT_PER_UNIT"], "scorekit"),
        ("None", "", ["BASELINE_FAILED"], "abstains"),
        ("[0] * 9", "", ["BASELINE_AT_FLOOR"], "baseline_at_floor"),
        ("[0] * 9", "baseline_at_floor = true", [], "the score to beat is 0"),
    ],
)
def test_a_generated_plan_meets_the_same_checks_with_no_data_set(tmp_path, value, terms, codes, words):
    done = rehearse(generated(tmp_path, value, terms), "--runs", "1")
    assert (refusal(done) if done.returncode else []) == codes and words in done.stdout
    assert "repeated" not in done.stderr


def test_one_figure_copied_into_a_list_is_warned_of(tmp_path):
    done = rehearse(generated(tmp_path, "[0.76] * 100"), "--runs", "2")
    assert done.returncode == 0 and "a has one value repeated" in done.stderr


def test_a_missing_sealed_folder_is_listed_as_not_checked(starter):
    shutil.rmtree(starter / "sealed")
    done = rehearse(starter, "--runs", "1")
    assert done.returncode == 0 and str(starter / "sealed") in unchecked(done)


def test_a_gauge_that_could_never_tell_candidates_apart_is_warned_of(plain):
    (plain / "scorer/main.py").write_text("""print('{"gauges": {"high": 63, "loss": -1}}')""")
    with open(plain / "plan.toml", "a") as plan:
        plan.write("[gauges.high]\n[gauges.loss]\n[gauges.typo]\n")
    done = rehearse(plain, "--runs", "1")
    for warning in "high is stuck at 1", "loss is stuck at 0", "no finite number for typo":
        assert warning in done.stderr
    assert "gate ABSTAIN" in done.stdout


def test_a_scorers_malformed_output_is_shown_as_text_and_fails_the_rehearsal(plain):
    (plain / "scorer/main.py").write_text("print('\\x1b[2Jaccuracy: 1')")
    done = rehearse(plain)
    assert done.returncode == 1
    assert "scorer's stdout | \\x1b[2Jaccuracy: 1" in done.stdout and "SCORER_FAILED" in done.stdout


@pytest.mark.parametrize(
    ("option", "message"),
    [("absent", "absent"), ("--dataset={}/scorer", "inputs/ or labels/"), ("--sealed={}", "sealed.dataset")],
)
def test_a_wrong_folder_is_named(plain, option, message):
    done = rehearse(plain, option.format(plain))
    assert done.returncode == 1 and message in done.stderr and "Traceback" not in done.stderr


@pytest.mark.parametrize(
    ("old", "new", "field"),
    [
        ("open_candidates = true", "", "candidates"),
        ("open_candidates = true", 'candidates = ["candidate", "sha256:abc"]', "candidates.1"),
        ('scorer = "scorer"', 'scorer = "."', "scorer"),
    ],
)
def test_a_plan_that_could_not_be_queued_is_refused_by_field(plain, old, new, field):
    edit(plain / "plan.toml", old, new)
    (plain / "main.py").touch()
    done = rehearse(plain, "--runs", "1")
    assert (done.returncode, done.stdout) == (1, "") and f"plan.toml: {field}: " in done.stderr


def test_two_roles_on_one_route_can_be_given_different_commands(plain):
    (plain / "scorer/main.py").rename(plain / "scorer/score.py")
    done = rehearse(plain, "--scorer-command", "python3 /input/score.py", "--runs", "1")
    assert done.returncode == 0 and "gate TRUE" in done.stdout


def test_no_data_set_is_rehearsed_on_that_the_climb_would_not_have(plain, tmp_path):
    done = rehearse(generated(tmp_path, "[0, 1] * 5"), "--dataset", plain / "dataset", "--runs", "1")
    assert (done.returncode, done.stdout) == (1, "") and "plan.toml: dataset: " in done.stderr


def test_a_timed_plan_learns_its_spread_under_different_seeds(tmp_path):
    # The first run has the seed 0, so the times cannot tie at the clock's step of 0.1 ms.
    method = SEED + "import time; time.sleep(0.05 * bool(seed))"
    gauges = "[gauges.a]\ntarget = 1e12\n[gauges.wall_seconds]\nfloor = 60\ntarget = 0\n"
    plan = generated(tmp_path, "[seed + 1, 1] * 5", gauges=gauges, confirm="wall_seconds", method=method)
    done = rehearse(plan, "--runs", "3")
    assert (
        done.returncode == 0
        and "consider rematch = 5" in done.stderr
        and "confirm nothing" not in done.stderr
    )
    assert re.search(r"a .* a gain of about", done.stdout) and "With runs = 30" in done.stdout
    assert float(re.search(r"about (\S+) times as fast", done.stdout)[1]) >= 1


@pytest.mark.parametrize(("extra", "result"), [("0", "VERIFIED"), ("seed", "NOT_VERIFIED")])
def test_an_exact_plan_needs_no_data_set_and_its_answer_is_scored_again(tmp_path, extra, result):
    scorer = f"""{SEED}print("chatter")
size = float(open("/answers/size").read()) + {extra}
json.dump({{"gauges": {{"size": size}}, "message": "roomy"}}, open("/output/gauges.json", "w"))
"""
    plan = PLAN + "exact = true\nfeedback = true\ndigits = 12\n[gauges.size]\nbeyond_target = true\n"
    candidate = "open('/output/size', 'w').write('1.00000000123')"
    files = {"plan.toml": plan, "scorer/main.py": scorer, "candidate/main.py": candidate}
    done = rehearse(write_files(tmp_path / "exact", files))
    assert done.returncode == 0, done.stderr
    for words in "feedback | roomy", "stdout | chatter", "score 1.00000000123", f"it would be {result}":
        assert words in done.stdout
    assert ("must not vary" in done.stderr) == (result == "NOT_VERIFIED")


def test_the_plans_own_route_is_used_if_the_appliance_is_reached(shared, tmp_path):
    add_route(shared.home, "own", RouteOptions(IMAGE, ["python3", "/input/own.py"], env={"FLAVOUR": "mint"}))
    folder = generated(tmp_path, "[0, 1] * 5")
    edit(folder / "plan.toml", 'candidate_route = "python"', 'candidate_route = "own"')
    write_files(folder, {"candidate/own.py": "import os; print(os.environ['FLAVOUR'])"})
    done = shared.cli("climb", "rehearse", folder, "--runs", 1)
    assert "baseline | mint" in done.stdout and "the route" not in unchecked(done)

    done = rehearse(folder, "--runs", "1", "--home", tmp_path / "nowhere")
    assert done.returncode == 0 and "mint" not in done.stdout and "is not a home" in unchecked(done)


def test_options_win_over_a_published_route_and_a_stand_in_says_why(shared):
    identity = shared.client.identity()
    route = identity.routes["python"].model_copy(update={"env": {"PATH": "/usr/bin", "FLAVOUR": "mint"}})
    elsewhere = route.model_copy(update={"image": "sha256:" + "0" * 64})
    identity = identity.model_copy(update={"routes": {"python": route, "elsewhere": elsewhere}})

    def choose(name="python", image=None, argv=None, seconds=None, memory=None):
        return choose_route(Docker(), name, identity, Overrides(image, argv, seconds, memory))

    assert (choose().manifest, choose().gap) == (route, None)
    changed = choose(argv=["python3", "other.py"], seconds=7, memory=16 << 20)
    limits = changed.manifest.limits
    assert (changed.manifest.argv[1], changed.manifest.env) == ("other.py", route.env) and changed.gap
    assert (limits.wall_seconds, limits.memory_bytes) == (7, 16 << 20)
    assert limits.processes == route.limits.processes
    assert choose("elsewhere", image=IMAGE).manifest.argv == route.argv
    for name, why in ("elsewhere", "not on this engine"), ("absent", "no such route"):
        assert choose(name).manifest.argv == ARGV and why in choose(name).gap


@pytest.mark.parametrize("is_time", [True, False])
def test_a_gain_of_the_estimated_size_passes_about_4_times_in_5(is_time):
    rng = random.Random(1)
    plan = Plan(
        gauges={"a": Gauge(floor=100, target=0, time=True) if is_time else Gauge(floor=-99, target=99)}
    )

    def runs(count, gain, units):
        if is_time:
            return [{"a": math.exp(rng.gauss(0, 0.2)) / (gain or 1)} for _ in range(count)]
        lucks = (rng.gauss(gain, 0.4) for _ in range(count))
        return [{"a": [unit + luck for unit in units]} for luck in lucks]

    def units():
        return [rng.gauss(0, 1) for _ in range(100)]

    rehearsed = [gather(plan, run) for run in runs(500, 0, units())]
    gain = estimate("a", rehearsed, 30, 0.05, is_time=is_time).gain
    results = [
        compare(plan, ["a"], runs(30, 0, [0] * 100), runs(30, gain, units())).result for _ in range(100)
    ]
    assert 68 <= results.count("CONFIRMED") <= 92
