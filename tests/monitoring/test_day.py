"""A scripted day on a real worker and gateway, as Prometheus and the dashboard's queries see it."""

import json
import math
import os
import signal
import time
from bisect import bisect_left
from itertools import groupby
from types import SimpleNamespace
from typing import get_args

import httpx
import pytest

from appliance.climb.records import Pattern
from appliance.core.published import SECONDS_BUCKETS
from tests.climb.climber import Climber, answering, solver
from tests.gateway.night import Night
from tests.gateway.private import add_private_route, release
from tests.monitoring.prometheus import scraping
from tests.monitoring.support import GRAFANA, program, promtool
from tests.support.gateway import Gateway
from tests.support.home import Appliance, eventually, make_key

pytestmark = pytest.mark.engine

BOARD = json.loads((GRAFANA / "dashboards/verdicts.json").read_text())
PANELS = {panel["title"]: panel for panel in BOARD["panels"] if panel["type"] != "row"}


def run_jobs(appliance):
    add_private_route(appliance)
    for job_id in ("released", "held"):
        appliance.run(route="private", id=job_id)
    release(appliance, "released", "stdout")
    appliance.wait(Night(appliance, appliance.client, "night").submit("granted"))
    appliance.run("raise SystemExit(3)")
    appliance.run("import time; time.sleep(60)", wall_seconds=1)


def be_refused(appliance):
    receipt = appliance.sign(appliance.fields(appliance.submit()))
    for _ in range(2):
        appliance.present(receipt)
    for _ in range(3):
        appliance.present(b"[]")

    fields = appliance.fields(job := appliance.submit())
    appliance.present(appliance.sign(fields, make_key(appliance.folder / "stranger")))
    (appliance.home.queue / job / "input/main.py").write_text("print('changed')")
    appliance.present(appliance.sign(fields))
    appliance.client.reject(job, "it was changed")
    eventually(lambda: [request.id for request in appliance.client.pending()] == ["held"])


def climb(appliance, prometheus):
    climber = Climber(appliance)
    strict = climber.open(fail_below=0.2, pass_at=0.4)
    climber.attempt(strict, solver(10))
    prometheus.catch_up()
    time.sleep(2)  # so that the first best lasts for a step of the graph
    weak = [solver(0), solver(2), solver(6), answering("[float('nan')] * 20"), "raise SystemExit(1)"]
    for code in (*weak, solver(15), solver(15)):
        climber.attempt(strict, code)
    lenient = climber.open()
    climber.attempt(lenient, solver(6))  # the same method, now under a gate that it can pass
    return strict, lenient


def break_things(appliance, gateway, prometheus):
    """Returns a time at which one job was running."""
    mode = appliance.home.allowed_signers.stat().st_mode
    appliance.home.allowed_signers.chmod(0o666)
    prometheus.see('ALERTS{alertname="TrustRootUnsafe", alertstate="firing"}')
    appliance.home.allowed_signers.chmod(mode)
    prometheus.see('appliance_worker_problem{part="trust_root"} == 0')

    appliance.approve(job := appliance.submit("import time; time.sleep(600)"))
    # A slot is busy from before the spend, and only a spent job ends as indeterminate.
    eventually(appliance.home.job(job).admission.exists)
    prometheus.see("min_over_time(appliance_worker_busy_slots[3s]) == 1")
    busy = prometheus.catch_up()
    appliance.stop(number=signal.SIGKILL)
    appliance.kill_sandbox(job)
    appliance.drop(b"[]")

    gateway.stop()
    prometheus.see('ALERTS{alertname="GatewayDown"}')
    gateway.start()
    prometheus.see('ALERTS{alertname="WorkerSilent"}')
    appliance.start()
    appliance.wait(job)
    eventually(lambda: not list(appliance.home.inbox.glob("*.receipt")))
    # So that the worker is up for the whole of the graph's last step.
    prometheus.see("min_over_time(appliance_worker_up[3s]) == 1")
    return busy


@pytest.fixture(scope="module")
def day(tmp_path_factory):
    program("prometheus")
    folder = tmp_path_factory.mktemp("day")
    with (
        Appliance(folder, slots=3) as appliance,
        Gateway(appliance.home) as gateway,
        scraping(f"127.0.0.1:{gateway.metrics_port}", folder / "prometheus") as prometheus,
    ):
        dawn = prometheus.catch_up()
        appliance.start()
        run_jobs(appliance)
        noon = prometheus.catch_up()
        be_refused(appliance)
        climbs = climb(appliance, prometheus)
        busy = break_things(appliance, gateway, prometheus)

        appliance.submit()
        os.utime(appliance.home.queue / appliance.submit(), (time.time() - 7200,) * 2)
        eventually(lambda: not (beat := appliance.heartbeat()).busy_slots and not beat.waiting_receipts)
        prometheus.see('ALERTS{alertname="RunIndeterminate"}')
        night = prometheus.catch_up()

        yield SimpleNamespace(
            shown={title: prometheus.panel(panel, night) for title, panel in PANELS.items()},
            prometheus=prometheus,
            gateway=gateway,
            verdicts=list(appliance.client.history()),
            climbs=climbs,
            dawn=dawn,
            noon=noon,
            busy=busy,
            night=night,
        )


def steps(values):
    return [value for value, _ in groupby(values)]


def last(values):
    return values[-1]


EXECUTIONS = {
    "EXECUTION_COMPLETED": 4 + 7,
    "EXECUTION_FAILED": 1 + 1,
    "EXECUTION_TIMED_OUT": 1,
    "EXECUTION_INDETERMINATE": 1,
}
REFUSALS = {
    "RECEIPT_MALFORMED": 4,
    "NONCE_ALREADY_SPENT": 1,
    "SIGNATURE_INVALID": 1,
    "RECEIPT_NOT_BOUND_TO_THIS_JOB_CONTENT": 1,
    "JOB_REJECTED": 1,
    "CANDIDATE_ALREADY_TRIED": 1,
}
ALERTS = ["ReceiptReplayed", "BadSignature", "Tampering", "CriticalFinding", "RunIndeterminate"]

# For each panel: how to sum up one series, and what that gives for each legend.
EXPECTED = {
    "Firing alerts": (sum, dict.fromkeys(ALERTS, 1)),
    "Workers alive": (sum, {"Workers alive": 1}),
    "Runs": (sum, {"Runs": 15}),
    "Refusals": (sum, {"Refusals": 9}),
    "Climb acceptances": (sum, {"Climb acceptances": 3}),
    "Waiting requests": (sum, {"Waiting requests": 2}),
    "Oldest request": (sum, {"Oldest request": pytest.approx(7230, abs=31)}),
    "Executions by outcome": (sum, EXECUTIONS),
    "Executions by outcome: totals": (sum, EXECUTIONS),
    "Refusals by code": (sum, REFUSALS),
    "Refusals by code: totals": (sum, REFUSALS),
    "Open grants": (sum, {"Open grants": 1}),
    "Jobs left": (sum, {"Jobs left": 2}),
    "Grants opened": (sum, {"Grants opened": 1}),
    "Granted jobs": (sum, {"Granted jobs": 1}),
    "Held jobs": (sum, {"Held jobs": 1}),
    "Oldest held job": (lambda ages: sum(ages) > 0, {"Oldest held job": True}),
    "Releases": (sum, {"Releases": 1}),
    "Gate results": (sum, {"TRUE": 3, "NEITHER": 1, "FALSE": 1, "ZERO": 1, "ABSTAIN": 1, "ERROR": 1}),
    "Cheat findings": (sum, dict.fromkeys(get_args(Pattern), 0) | {"gauge-tuning-after-fail": 1}),
    "Busy slots": (last, {"busy": 0, "all": 3}),
    "Waiting": (last, {"requests, for an operator": 2, "receipts, for a worker": 0}),
    "Worker phase": (sum, {"worker: serving": 1}),
    "Worker liveness": (steps, {"worker": [1, 0, 1]}),
    "Worker problems": (steps, {"worker: trust_root": [1]}),
}
TIMINGS = {"Run time": "wall_seconds", "Start latency": "start_seconds"}


def test_every_panel_has_an_expectation():
    assert PANELS.keys() == {*EXPECTED, *TIMINGS, "Best score"}


@pytest.mark.parametrize("title", EXPECTED)
def test_a_panel_shows_the_days_figures(day, title):
    summary, expected = EXPECTED[title]
    assert {legend: summary(values) for legend, values in day.shown[title].items()} == expected


def test_a_running_job_shows_as_one_busy_slot(day):
    """The day's peak may be 2: a slot is still busy for a moment after its verdict."""
    shown = day.prometheus.panel(PANELS["Busy slots"], day.busy)
    assert {legend: last(values) for legend, values in shown.items()} == {"busy": 1, "all": 3}


def test_each_climbs_best_score_is_a_line_of_its_own(day):
    strict, lenient = day.climbs
    lines = {legend: steps(values) for legend, values in day.shown["Best score"].items()}
    assert lines == {strict: [0.5, 0.75], lenient: [0.3]}


@pytest.mark.parametrize("title", TIMINGS)
def test_percentiles_fall_in_the_buckets_of_the_verdicts_own_figures(day, title):
    seconds = [value for verdict in day.verdicts if (value := getattr(verdict, TIMINGS[title])) is not None]
    bounds = [0, *SECONDS_BUCKETS]
    whole_day = day.prometheus.panel(PANELS[title], day.night, rate_interval="1d")
    for legend, share in ("p50", 0.5), ("p95", 0.95):
        bucket = bisect_left(bounds, sorted(seconds)[math.ceil(share * len(seconds)) - 1])
        assert bounds[bucket - 1] <= whole_day[legend][-1] <= bounds[bucket] * 1.001
        assert 0 < max(day.shown[title][legend]) <= bounds[bisect_left(bounds, max(seconds))]


def test_a_shorter_time_range_leaves_out_the_morning(day):
    afternoon = f"{round((day.night - day.noon) * 1000)}ms"
    shown = day.prometheus.panel(PANELS["Executions by outcome: totals"], day.night, range=afternoon)
    assert shown == {"EXECUTION_COMPLETED": [8], "EXECUTION_FAILED": [1], "EXECUTION_INDETERMINATE": [1]}


def test_a_new_appliance_shows_zeros_before_any_worker_has_run(day):
    for title in ("Runs", "Refusals", "Climb acceptances", "Waiting requests", "Workers alive"):
        assert day.prometheus.panel(PANELS[title], day.dawn) == {title: [0]}
    assert day.prometheus.panel(PANELS["Firing alerts"], day.dawn) == {"None": [1]}


def test_the_first_replay_shows_in_increase(day):
    query = 'round(increase(appliance_refusals_total{code="NONCE_ALREADY_SPENT"}[1d]))'
    (found,) = day.prometheus.get("query", query=query, time=day.night)["result"]
    assert found["value"][1] == "1"


def test_no_counter_fell_when_worker_and_gateway_restarted(day):
    for name in ("executions", "refusals", "climb_attempts", "climb_acceptances", "climb_findings"):
        (found,) = day.prometheus.get("query", query=f"sum(resets(appliance_{name}_total[1d]))")["result"]
        assert found["value"][1] == "0"


def test_every_rule_evaluates_and_summaries_name_their_cause(day):
    assert {rule["health"] for group in day.prometheus.get("rules")["groups"] for rule in group["rules"]} == {
        "ok"
    }

    def summaries():
        found = {
            a["labels"]["alertname"]: a["annotations"]["summary"]
            for a in day.prometheus.get("alerts")["alerts"]
        }
        return found.keys() >= set(ALERTS) and found

    found = eventually(summaries)
    assert "RECEIPT_NOT_BOUND_TO_THIS_JOB_CONTENT" in found["Tampering"]
    assert "gauge-tuning-after-fail" in found["CriticalFinding"]


def test_promtool_accepts_what_the_gateway_serves_without_a_token(day):
    response = httpx.get(f"{day.gateway.url}/metrics", headers={"Host": "gateway:8470"}, trust_env=False)
    assert response.headers["content-type"].startswith("text/plain; version=0.0.4")
    assert promtool("check", "metrics", stdin=response.raise_for_status().content) == ""
