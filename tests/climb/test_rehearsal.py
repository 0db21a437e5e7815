"""`climb rehearse`, on the real engine and with no home."""

import os
import random
import re
import subprocess
import sys

import pytest

from appliance.climb import Gauge, Plan, compare
from appliance.climb.scores import gather
from appliance.experiment.reach import estimate
from tests.support.home import write_files


@pytest.fixture
def starter(tmp_path):
    assert climb("init", tmp_path / "starter").returncode == 0
    return tmp_path / "starter"


def climb(*words):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("APPLIANCE_")}
    command = [sys.executable, "-m", "appliance.cli", "climb", *words]
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def test_the_starter_rehearses_as_it_stands_and_its_hint_is_a_gain(starter):
    (better := starter / "better").mkdir()
    (better / "main.py").write_text(
        (starter / "candidate/main.py").read_text().replace('["x"]', '["x", "y"]')
    )
    done = climb("rehearse", starter, starter / "candidate", better, "--runs", "2")
    assert (done.returncode, done.stderr) == (0, "")
    assert "scorer | 38 of 60 correct" in done.stdout
    assert ["accuracy", "0.633333", "0.633333"] in map(str.split, done.stdout.splitlines())
    assert done.stdout.count("gate TRUE") == done.stdout.count("would be accepted") == 2
    assert "never varied" in done.stdout and "a gain of about 0.16, over 5 or more items" in done.stdout


def test_a_gauge_that_could_never_tell_candidates_apart_is_warned_of(starter):
    (starter / "scorer/main.py").write_text("""print('{"gauges": {"accuracy": 63, "loss": -1}}')""")
    with open(starter / "plan.toml", "a") as plan:
        plan.write('[gauges.loss]\n[gauges.typo]\n[sealed]\ndataset = "s"\nbaseline = "candidate"\n')
        plan.write('confirm_gauges = ["accuracy"]\n')
    done = climb("rehearse", starter, "--runs", "2")
    for warning in (
        "accuracy is stuck at 1",
        "loss is stuck at 0",
        "no finite number for typo",
        "as one number",
        "the baseline never varied",
        "accuracy could confirm nothing: it is one number that never varies",
    ):
        assert warning in done.stderr
    assert "gate ABSTAIN" in done.stdout


def test_a_scorers_malformed_output_is_shown_as_text_and_fails_the_rehearsal(starter):
    (starter / "scorer/main.py").write_text("print('\\x1b[2Jaccuracy: 1')")
    done = climb("rehearse", starter)
    assert done.returncode == 1
    assert "scorer's stdout | \\x1b[2Jaccuracy: 1" in done.stdout and "SCORER_FAILED" in done.stdout


@pytest.mark.parametrize(
    ("option", "message"), [("absent", "absent"), ("--dataset=/", "inputs/ and labels/")]
)
def test_a_wrong_folder_is_named(starter, option, message):
    done = climb("rehearse", starter, option)
    assert done.returncode == 1 and message in done.stderr and "Traceback" not in done.stderr


PLAN = """hypothesis = "h"
candidate_route = "python"
scorer_route = "python"
attempts = 3
deadline = "1h"
open_candidates = true
"""
SEED = "import json, sys\nseed = json.load(sys.stdin)['seed']\n"


def test_a_timed_plan_learns_its_spread_under_different_seeds(starter):
    (starter / "scorer/main.py").write_text(SEED + "print(json.dumps({'gauges': {'luck': seed + 1}}))")
    # The first run has the seed 0, so the three times cannot tie at the clock's step of 0.1 ms.
    (starter / "candidate/main.py").write_text(SEED + "import time; time.sleep(0.05 * bool(seed))")
    gauges = "[gauges.luck]\ntarget = 1e12\n[gauges.wall_seconds]\nfloor = 60\ntarget = 0\n"
    sealed = '[sealed]\ndataset = "s"\nbaseline = "candidate"\nconfirm_gauges = ["wall_seconds"]\n'
    (starter / "plan.toml").write_text(f'{PLAN}dataset = "d"\n{gauges}{sealed}')
    done = climb("rehearse", starter, "--runs", "3")
    assert done.returncode == 0 and "consider rematch = 5" in done.stderr and "nothing" not in done.stderr
    assert re.search(r"luck .* a gain of about", done.stdout) and "never varied" not in done.stdout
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
    done = climb("rehearse", write_files(tmp_path / "exact", files))
    assert done.returncode == 0, done.stderr
    for words in "feedback | roomy", "stdout | chatter", "score 1.00000000123", f"it would be {result}":
        assert words in done.stdout
    assert ("must not vary" in done.stderr) == (result == "NOT_VERIFIED")


def test_a_gain_of_the_estimated_size_passes_about_4_times_in_5():
    rng, plan = random.Random(1), Plan(gauges={"a": Gauge(floor=-100, target=100)})

    def runs(count, gain=0):
        return [{"a": rng.gauss(gain, 1)} for _ in range(count)]

    gain = estimate("a", [gather(plan, run) for run in runs(2000)], 5, 0.05).gain
    passed = sum(compare(plan, ["a"], runs(5), runs(5, gain)).result == "CONFIRMED" for _ in range(100))
    assert 68 <= passed <= 92
