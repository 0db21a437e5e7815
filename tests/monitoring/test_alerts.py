"""The alert rules under `promtool test rules`, fed with the gateway's own scrapes.

Each case names all the alerts that are firing, so it also shows that the others stay quiet.
"""

import re
from typing import get_args

import pytest
import yaml

from appliance.climb.records import Pattern
from appliance.core.codes import EXECUTIONS, REFUSALS
from appliance.core.published import Part
from appliance.gateway.metrics import render
from tests.monitoring.support import PROMETHEUS, ROOT, heartbeat, hold, promtool, publish, series

RULES = PROMETHEUS / "rules.yml"
TARGET = {"job": "appliance", "instance": "gateway:8471"}
UP = 'up{instance="gateway:8471",job="appliance"}'
DOWN = {UP: 0}

RAISED_BY = {
    "NONCE_ALREADY_SPENT": "ReceiptReplayed",
    "SIGNATURE_INVALID": "BadSignature",
    "GRANT_HOLDER_MISMATCH": "BadSignature",
    "RECEIPT_NOT_BOUND_TO_THIS_JOB_CONTENT": "Tampering",
    "ROUTE_MANIFEST_MISMATCH": "Tampering",
    "ROUTE_CHANGED_AFTER_AUTHORIZATION": "Tampering",
    "TRUST_ROOT_ABSENT": "TrustRootUnsafe",
    "TRUST_ROOT_UNSAFE": "TrustRootUnsafe",
    "TRUST_ROOT_MALFORMED": "TrustRootUnsafe",
    "EXECUTION_INDETERMINATE": "RunIndeterminate",
    "EXECUTION_NOT_STARTED": "RunIndeterminate",
    "resubmission-variance-farming": "CriticalFinding",
    "gauge-tuning-after-fail": "CriticalFinding",
    "sample-swap-to-hit-target": "CriticalFinding",
    "hash-format-invalid": "CriticalFinding",
}
COUNTERS = [
    ("refusals", REFUSALS, "NONCE_ALREADY_SPENT"),
    ("executions", EXECUTIONS, "EXECUTION_INDETERMINATE"),
    ("findings", get_args(Pattern), "gauge-tuning-after-fail"),
]
each_counter = pytest.mark.parametrize(("counter", "key"), [(name, key) for name, _, key in COUNTERS])


@pytest.fixture
def scrape(tmp_path):
    def scrape(workers=None, *, lose_totals=False, held_for=0, **totals):
        home = publish(tmp_path / "home", workers, **totals)
        hold(home, "job", held_for)
        if lose_totals:
            home.metrics.unlink()
        return series(render(home), **TARGET) | {UP: 1}

    return scrape


def case(name, minutes, firing):
    """`minutes` is one scrape for each minute, and `firing` the alerts expected at some of them."""

    def values(key):
        # Prometheus marks a series stale at the first scrape that lacks it.
        pairs = zip([{}, *minutes], minutes, strict=False)
        return " ".join(str(now.get(key, "stale" if key in before else "_")) for before, now in pairs)

    checks = [
        {
            "expr": 'group by (alertname) (ALERTS{alertstate="firing"})',
            "eval_time": f"{minute}m",
            "exp_samples": [{"labels": f'{{alertname="{alert}"}}', "value": 1} for alert in alerts],
        }
        for minute, alerts in firing.items()
    ]
    inputs = [{"series": key, "values": values(key)} for key in sorted(set().union(*minutes))]
    return {"name": str(name), "interval": "1m", "input_series": inputs, "promql_expr_test": checks}


@pytest.fixture
def judge(tmp_path):
    def judge(*cases):
        suite = {"rule_files": [str(RULES)], "evaluation_interval": "1m", "tests": list(cases)}
        (tmp_path / "suite.yml").write_text(yaml.dump(suite, Dumper=yaml.CSafeDumper))
        assert "SUCCESS" in promtool("test", "rules", tmp_path / "suite.yml")

    return judge


def test_promtool_accepts_the_configuration():
    assert "rules found" in promtool("check", "config", PROMETHEUS / "prometheus.yml")


def test_the_docs_list_every_alert():
    documented = re.findall(r"^\| `([A-Z]\w+)` \|", (ROOT / "docs/monitoring.md").read_text(), re.MULTILINE)
    assert documented == re.findall(r"alert: (\w+)", RULES.read_text())


@pytest.mark.parametrize(("counter", "keys"), [(name, keys) for name, keys, _ in COUNTERS])
def test_the_first_event_raises_its_own_alert_and_no_other(scrape, judge, counter, keys):
    loud = [str(key) for key in keys if key in RAISED_BY]
    harmless = {str(key): 50 for key in keys if key not in RAISED_BY}
    judge(
        case("harmless", [scrape(), scrape(**{counter: harmless})], {1: []}),
        *(case(key, [scrape(), scrape(**{counter: {key: 1}})], {0: [], 1: [RAISED_BY[key]]}) for key in loud),
    )


@each_counter
def test_an_event_is_reported_for_15_minutes(scrape, judge, counter, key):
    minutes = [scrape()] * 2 + [scrape(**{counter: {key: 1}})] * 18
    judge(case(key, minutes, {1: [], 2: [RAISED_BY[key]], 16: [RAISED_BY[key]], 18: []}))


@each_counter
def test_old_totals_and_a_restore_raise_nothing_but_a_later_event_does(scrape, judge, counter, key):
    old, restored, later = (scrape(**{counter: {key: count}}) for count in (9, 5, 6))
    judge(case(key, [old] * 17 + [restored] * 2 + [later], {1: [], 16: [], 18: [], 19: [RAISED_BY[key]]}))


@each_counter
def test_an_event_during_a_long_outage_is_reported_afterwards(scrape, judge, counter, key):
    before, after = (scrape(**{counter: {key: count}}) for count in (3, 4))
    outage = [before] + [DOWN] * 30
    judge(
        case("event", [*outage, after], {1: [], 2: ["GatewayDown"], 31: [RAISED_BY[key]]}),
        case("no event", [*outage, before], {31: []}),
    )


def test_unreadable_totals_raise_an_alert_and_their_return_none(scrape, judge):
    usual = scrape(refusals={"NONCE_ALREADY_SPENT": 7})
    minutes = [usual] + [scrape(lose_totals=True)] * 2 + [usual]
    judge(case("lost", minutes, {1: [], 2: ["SourceUnreadable"], 3: []}))


def test_a_target_that_was_never_scraped_counts_as_down(judge):
    judge(case("absent", [{'up{job="another"}': 1}] * 2, {1: ["GatewayDown"]}))


def test_one_silent_worker_among_live_ones_raises_an_alert_after_a_minute(scrape, judge):
    well, silent = (scrape([heartbeat("a"), heartbeat("b", age=age)]) for age in (0, 60))
    judge(
        case("silent", [well, silent, well, silent, silent, well], {1: [], 3: [], 4: ["WorkerSilent"], 5: []})
    )


def test_a_worker_that_is_paused_draining_or_cleanly_stopped_is_not_silent(scrape, judge):
    workers = [heartbeat(phase, phase=phase) for phase in ("paused", "draining")]
    workers.append(heartbeat("old", phase="stopped", age=9000))
    judge(case("quiet", [scrape(workers)] * 8, {7: []}))


def test_five_minutes_without_any_worker_raise_an_alert(scrape, judge):
    judge(
        case(
            "stopped",
            [scrape([heartbeat(phase="stopped")])] * 6 + [scrape()],
            {4: [], 5: ["NoWorker"], 6: []},
        ),
        case("never started", [scrape([])] * 6, {5: ["NoWorker"]}),
    )


def test_results_that_have_been_held_for_over_a_day_raise_an_alert(scrape, judge):
    minutes = [scrape(held_for=hours * 3600) for hours in (23, 25, 1)]
    judge(case("held", minutes, {0: [], 1: ["ResultsHeld"], 2: []}))


def test_each_problem_raises_an_alert_until_it_ends(scrape, judge):
    def problem(part):
        broken = scrape([heartbeat("a"), heartbeat("b", problems={part: "it is broken"})])
        firing = {1: [], 2: ["WorkerProblem"]}
        if part == "trust_root":
            firing = {1: ["TrustRootUnsafe"], 2: ["TrustRootUnsafe"]}
        return case(part, [scrape(), broken, broken, scrape()], {0: [], **firing, 3: []})

    judge(*map(problem, get_args(Part)))
