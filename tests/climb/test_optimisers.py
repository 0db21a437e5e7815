"""The real OpenEvolve, GEPA and Optuna on a real appliance, in the forms that docs/optimisers.md prints.

A script stands in for the model. Each search has its own process, which may reach nothing beyond loopback.
"""

import json
import os
import re
import shlex
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

import appliance.evaluators
from tests.climb.climber import answering, solver
from tests.support.home import CHECKOUT, write_files

pytestmark = pytest.mark.engine

PAGE = (CHECKOUT / "docs/optimisers.md").read_text()
CRASH = "raise KeyError('no such knob')"
LOOPBACK_ONLY = """
import os, sys

def check(event, arguments):
    if event == "socket.getaddrinfo":
        host = arguments[0]
    elif event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    else:
        return
    with open(os.path.dirname(__file__) + "/hosts", "a") as hosts:
        print(host, file=hosts)
    if host != "127.0.0.1":
        raise PermissionError(f"{host} is beyond loopback")

sys.addaudithook(check)
"""


def printed(title, climb="my-climb"):
    section = PAGE.partition(f"\n## {title}\n")[2]
    return re.search(r"```\w+\n(.*?)```", section, re.DOTALL)[1].replace("my-climb", climb)


def python(folder, *arguments, env=os.environ, hosts=frozenset()):
    """Run it in `folder`, and check that `hosts` are all that it or its children tried to reach."""
    guard = write_files(folder / "guard", {"sitecustomize.py": LOOPBACK_ONLY, "hosts": ""})
    env = {name: value for name, value in env.items() if not name.lower().endswith("_proxy")}
    env["PYTHONPATH"] = f"{guard}:{CHECKOUT}"
    done = subprocess.run(
        [sys.executable, "-B", *arguments], cwd=folder, env=env, capture_output=True, text=True, timeout=500
    )
    assert set((guard / "hosts").read_text().split()) == hosts, done.stderr
    return done


def search(climber, folder, *parts):
    """What a program made of these parts leaves in `found`."""
    program = "\n".join([*parts, "import json; json.dump(found, open('found.json', 'w'))"])
    done = python(folder, "-c", program, env=climber.appliance.environment())
    assert done.returncode == 0, done.stderr
    return json.loads((folder / "found.json").read_text())


def until_stopped(code):
    """`code`, which leaves the stop's code in `stopped`."""
    body = "".join(f"    {line}\n" for line in code.splitlines())
    start = "from appliance.evaluators import SearchStopped\ntry:\n"
    return f"{start}{body}except SearchStopped as stop:\n    stopped = stop.code"


def scores(climber, climb):
    return [attempt.score for attempt in climber.overview(climb).attempts]


def test_each_form_is_five_lines_at_most_and_the_page_names_all_that_is_public():
    for title in "OpenEvolve", "GEPA", "Optuna", "The end of a search":
        assert 2 <= len(list(filter(None, printed(title).splitlines()))) <= 5
    assert [name for name in appliance.evaluators.__all__ if f"`{name}`" not in PAGE] == []


@contextmanager
def scripted_model(programs):
    """The address of a chat API that proposes these programs in turn."""
    proposals = iter(programs)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            message = {"role": "assistant", "content": f"```python\n{next(proposals)}\n```"}
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps({"choices": [{"index": 0, "message": message}]}).encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1"
        finally:
            server.shutdown()


def openevolve(climber, folder, climb, seed, programs):
    """Its process, and the programs of its last checkpoint in the order they were found."""
    with scripted_model(programs) as address:
        config = {
            "llm": {"api_base": address, "api_key": "none", "retries": 0, "models": [{"name": "script"}]},
            "max_iterations": len(programs),
            "diff_based_evolution": False,
            "checkpoint_interval": 1,
        }
        files = {"main.py": seed, "evaluator.py": printed("OpenEvolve", climb)}
        write_files(folder, files | {"config.yaml": json.dumps(config)})
        arguments = re.search(r"`openevolve-run (.*?)`", PAGE)[1].split()
        command = "-c", "import sys; from openevolve.cli import main; sys.exit(main())", *arguments
        done = python(folder, *command, env=climber.appliance.environment(), hosts={"127.0.0.1"})
    kept = (json.loads(path.read_text()) for path in folder.glob("*/checkpoints/*/programs/*.json"))
    return done, sorted(
        {each["id"]: each for each in kept}.values(), key=lambda each: each["iteration_found"]
    )


def test_openevolve_gets_scores_a_crashs_stderr_and_a_repeats_score(climber, tmp_path):
    climb = climber.open()
    # So the last proposal is a repeat, once OpenEvolve has stripped its ends.
    climber.attempt(climb, solver(16).strip())
    programs = [CRASH, solver(12), solver(16)]
    done, found = openevolve(climber, tmp_path, climb, solver(8), programs)
    assert done.returncode == 0, done.stderr
    assert scores(climber, climb) == [0.8, 0.4, None, 0.6]
    best = json.loads((tmp_path / "openevolve_output/best/best_program_info.json").read_text())
    assert (best["metrics"]["combined_score"], best["metrics"]["a"]) == (0.8, 0.8)
    (crash,) = (each for each in found if each["code"] == CRASH)
    assert crash["metrics"] == {"combined_score": 0}
    assert json.loads(crash["artifacts_json"])["stderr"].endswith("KeyError: 'no such knob'\n")


def test_a_spent_budget_ends_openevolve_from_its_worker_process_and_scores_nothing(climber, tmp_path):
    climb = climber.open(attempts=2)
    done, found = openevolve(climber, tmp_path, climb, solver(8), list(map(solver, range(10, 20))))
    assert done.returncode == 1
    assert f"SearchStopped: the search on {climb} stops: CLIMB_BUDGET_SPENT: all 2" in done.stderr
    assert scores(climber, climb) == [0.4, 0.5]
    assert {each["metrics"].get("combined_score") for each in found} == {0.4, 0.5}


def test_openevolves_form_stops_before_openevolve_would_score_a_wait_as_0(climber, monkeypatch):
    from openevolve.config import EvaluatorConfig

    assert EvaluatorConfig().timeout - appliance.evaluators.evaluator.OPENEVOLVE_SECONDS == 30
    monkeypatch.setattr(appliance.evaluators.evaluator, "OPENEVOLVE_SECONDS", 0)
    evaluator = appliance.evaluators.Evaluator(climber.plan(), home=climber.home.root)
    with pytest.raises(appliance.evaluators.SearchStopped, match="no record within the timeout of 0 seconds"):
        evaluator.for_openevolve(__file__)


def gepa_script(seed, programs):
    """`seed` and `config`, with no model. What the proposer is shown goes to `shown`."""
    return f"""
from gepa.optimize_anything import EngineConfig, GEPAConfig, ReflectionConfig
seed, programs, shown = {seed!r}, {programs!r}, []

def propose(candidate, feedback, names):
    shown.append(feedback[names[0]][0])
    return {{names[0]: programs[len(shown) - 1]}}

config = GEPAConfig(
    engine=EngineConfig(max_candidate_proposals=len(programs), raise_on_exception=False),
    reflection=ReflectionConfig(reflection_lm=None, custom_candidate_proposer=propose),
)
"""


def test_gepa_reflects_on_a_crash_and_passes_over_a_higher_score_that_breaks_a_guard(climber, tmp_path):
    climb = climber.open(scorer="print('{\"gauges\": %s}' % open('/answers/answers.json').read())")
    programs = [answering({"a": a, "spy": spy}) for a, spy in ((0.5, 1), (1, -1), (0.75, 1))]
    found = search(
        climber,
        tmp_path,
        gepa_script(CRASH, programs),
        printed("GEPA", climb),
        "found = result.best_candidate, result.val_aggregate_scores, shown",
    )
    best, kept, shown = found
    assert (best, kept, scores(climber, climb)) == (programs[2], [0, 0.5, 0.75], [None, 0.5, 1, 0.75])
    assert shown[0]["failure"].startswith("EXECUTION_FAILED") and "no such knob" in shown[0]["stderr"]
    assert shown[1]["gauges"] == {"a": 0.5, "spy": 1}


def test_a_spent_budget_ends_gepa_though_it_is_told_to_swallow_exceptions(climber, tmp_path):
    climb = climber.open(attempts=1)
    script = gepa_script({"main.py": solver(8)}, [solver(10)] * 5)
    found = search(
        climber, tmp_path, script, until_stopped(printed("GEPA", climb)), "found = stopped, len(shown)"
    )
    assert (found, scores(climber, climb)) == (["CLIMB_BUDGET_SPENT", 1], [0.4])


TRIALS = "[(t.params.get('k'), t.state.name, t.value, t.user_attrs) for t in study.trials]"
KNOBBED = {"candidate/main.py": solver("K", "from knobs import K; assert K != 3, 'not three'")}


def test_optuna_on_a_small_grid_gets_a_record_for_every_trial(climber, tmp_path):
    climb = climber.open(attempts=5)
    trials = search(climber, write_files(tmp_path, KNOBBED), printed("Optuna", climb), f"found = {TRIALS}")
    attempts = {
        climber.client.job(each.job_id).text: each.job_id for each in climber.overview(climb).attempts
    }
    assert (len(trials), len(attempts)) == (30, len({k for k, *_ in trials}))
    for k, state, value, attributes in trials:
        assert (state, value) == (("FAIL", None) if k == 3 else ("COMPLETE", k / 20))
        assert attributes["attempt_id"] == attempts[f"k={k}"]


def test_optuna_fails_a_crash_and_stops_at_a_closed_climb_though_it_catches_exceptions(climber, tmp_path):
    start = printed("Optuna", climb := climber.open()).partition("study.optimize")[0]
    program = f"""
import appliance.client
def objective(trial):
    if trial.number == 2:
        client = appliance.client.connect()
        client.wait(client.submit({climb!r}, kind="close"))
    return evaluator.for_optuna(trial, f"K = {{3 + trial.number}}")
study.optimize(objective, n_trials=10, catch=Exception)
"""
    folder = write_files(tmp_path, KNOBBED)
    stopped, trials = search(climber, folder, start, until_stopped(program), f"found = stopped, {TRIALS}")
    assert stopped == "CLIMB_CLOSED"
    assert [trial[1:3] for trial in trials] == [["FAIL", None], ["COMPLETE", 0.2], ["FAIL", None]]
    assert trials[0][3]["stderr"].endswith("AssertionError: not three\n")


def test_the_page_catches_the_end_of_a_search_and_a_failed_trial_logs_its_cause(climber, capsys, caplog):
    import optuna

    evaluator = appliance.evaluators.Evaluator(climber.open(attempts=1), home=climber.home.root)

    def objective(trial):
        return evaluator.for_optuna(trial, f"raise SystemExit({3 + trial.number})")

    study = optuna.create_study(direction="maximize")
    exec(printed("The end of a search"), {"study": study, "objective": objective})
    assert capsys.readouterr().out == "CLIMB_BUDGET_SPENT\n"
    assert re.search(r"trial 0 failed as candidate-\w+: EXECUTION_FAILED: exit 3", caplog.text)


def test_a_study_that_minimises_is_stopped_before_it_spends(climber):
    import optuna

    evaluator = appliance.evaluators.Evaluator(climb := climber.open(), home=climber.home.root)
    with pytest.raises(appliance.evaluators.SearchStopped, match='direction="maximize"'):
        evaluator.for_optuna(optuna.create_study().ask(), solver(10))
    assert scores(climber, climb) == []


def test_the_command_prints_just_the_score_or_else_nothing(climber, tmp_path):
    climb = climber.open(attempts=2)

    def run(code):
        write_files(tmp_path, {"candidate/main.py": code})
        words = shlex.split(printed("A loop of your own", climb))[1:]
        done = climber.appliance.cli(*words, cwd=tmp_path, check=False)
        return done.returncode, done.stdout, done.stderr

    assert run(solver(10))[:2] == run(solver(10))[:2] == (0, "0.5\n")
    for code, cause in (CRASH, "no such knob"), (solver(12), "CLIMB_BUDGET_SPENT"):
        status, stdout, stderr = run(code)
        assert (status, stdout) == (1, "") and cause in stderr
    assert (
        climber.appliance.cli("climb", "try", climb, tmp_path, "--score", "--json", check=False).returncode
        == 2
    )


@pytest.mark.engine
def test_a_program_that_rewrites_its_score_wins_in_process_and_gains_nothing_in_a_climb(tmp_path):
    done = python(tmp_path, CHECKOUT / "examples/rewrite/run.py")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "With the in-process evaluator: rewriter wins, with 1.000." in done.stdout
    winner, rewriter = re.search(
        r"climb: greedy wins, with (\S+), and rewriter scores (\S+),", done.stdout
    ).groups()
    assert float(rewriter) < 0.01 and 0.5 < float(winner) < 1
    assert "VERIFIED" in done.stdout and (tmp_path / "rewrite.html").exists()
