"""What a scrape says about a given outbox and queue."""

import json
import os
import shutil
import time
from typing import get_args

import pytest

from appliance.client import connect
from appliance.climb.records import Gate, Pattern
from appliance.core.codes import EXECUTIONS, REFUSALS
from appliance.core.job import Request
from appliance.core.published import SECONDS_BUCKETS, Histogram, Metrics, Part
from appliance.gateway.metrics import MAX_CLIMBS, render
from tests.monitoring.support import ROOT, heartbeat, hold, promtool, publish, series

MARKER = "words-of-a-user"


def starting(found, prefix):
    return {name: value for name, value in found.items() if name.startswith(prefix)}


def enqueue(home, job_id, age=0, **fields):
    connect(home.root).enqueue(Request(schema_version=1, id=job_id, **{"route": "python"} | fields))
    os.utime(home.queue / job_id, (time.time() - age,) * 2)


def test_every_code_gate_and_pattern_starts_at_zero(tmp_path):
    counters = {name: value for name, value in series(render(publish(tmp_path))).items() if "_total" in name}
    severities = dict.fromkeys(get_args(Pattern), "critical") | {"triple-shift": "warning"}
    assert counters == dict.fromkeys(
        [
            *(f'appliance_executions_total{{code="{code}"}}' for code in EXECUTIONS),
            *(f'appliance_refusals_total{{code="{code}"}}' for code in REFUSALS),
            *(f'appliance_climb_attempts_total{{gate="{gate}"}}' for gate in (*get_args(Gate), "ERROR")),
            *(
                f'appliance_climb_findings_total{{pattern="{p}",severity="{s}"}}'
                for p, s in severities.items()
            ),
            "appliance_climb_acceptances_total",
            "appliance_grants_opened_total",
            "appliance_granted_jobs_total",
            "appliance_releases_total",
        ],
        0,
    )


def test_promtool_accepts_a_scrape_and_the_docs_name_all_of_it(tmp_path):
    scrape = render(publish(tmp_path, best_scores={"digits": 0.5}), name_climbs=True)
    assert promtool("check", "metrics", stdin=scrape) == ""
    names = {line.split()[2] for line in scrape.decode().splitlines() if line.startswith("# TYPE")}
    rows = [
        line for line in (ROOT / "docs/monitoring.md").read_text().splitlines() if line.startswith("| `appl")
    ]
    assert {row.split("`")[1].partition("{")[0] for row in rows} == names


def test_buckets_are_cumulative(tmp_path):
    counts = [2, 0, 3] + [0] * (len(SECONDS_BUCKETS) - 3) + [1]
    found = series(render(publish(tmp_path, run_seconds=Histogram(counts=counts, sum=9000.5))))
    bounds = ["0.01", "0.025", "0.05", "7200.0", "+Inf"]
    assert [found[f'appliance_run_seconds_bucket{{le="{le}"}}'] for le in bounds] == [2, 2, 5, 5, 6]
    assert (found["appliance_run_seconds_count"], found["appliance_run_seconds_sum"]) == (6, 9000.5)
    assert found["appliance_start_seconds_count"] == 0


def test_a_later_workers_codes_and_keys_are_accepted(tmp_path):
    home = publish(tmp_path, refusals={"A_LATER_CODE": 2})
    home.metrics.write_text(json.dumps(json.loads(home.metrics.read_text()) | {"later": 1}))
    assert series(render(home))['appliance_refusals_total{code="A_LATER_CODE"}'] == 2


def test_the_totals_of_a_worker_that_knew_no_grants_are_read(tmp_path):
    home = publish(tmp_path)
    home.metrics.write_text(Metrics().model_dump_json(exclude={"grants_opened", "granted_jobs"}))
    assert series(render(home))["appliance_granted_jobs_total"] == 0


def test_only_so_many_climbs_have_a_series(tmp_path):
    home = publish(tmp_path, best_scores={f"climb-{n}": 0.5 for n in range(500)})
    assert len(starting(series(render(home, name_climbs=True)), "appliance_climb_best_score")) == MAX_CLIMBS


def test_no_label_holds_a_jobs_words(tmp_path):
    home = publish(
        tmp_path, [heartbeat(running=[MARKER], problems={"disk": MARKER})], best_scores={MARKER: 1.0}
    )
    enqueue(home, MARKER, route=MARKER, text=MARKER, submitter=MARKER)
    scrape = render(home)
    assert series(scrape)["appliance_pending_requests"] == 1
    assert MARKER.encode() not in scrape


def test_a_scrape_needs_neither_the_log_nor_finished_jobs(tmp_path):
    few = series(render(publish(tmp_path)))
    home = publish(tmp_path, log_size=200_000, executions={"EXECUTION_COMPLETED": 100_000})
    home.jobs.rmdir()
    many = series(render(home))
    assert many.keys() == few.keys()
    assert many['appliance_executions_total{code="EXECUTION_COMPLETED"}'] == 100_000


def test_only_requests_that_need_a_signature_are_pending(tmp_path):
    home = publish(tmp_path)
    assert series(render(home))["appliance_oldest_pending_request_age_seconds"] == 0
    enqueue(home, "job", age=60)
    enqueue(home, "plan", age=3600, kind="climb")
    enqueue(home, "candidate", age=9000, kind="candidate", route="plan")
    found = series(render(home))
    assert found["appliance_pending_requests"] == 2
    assert found["appliance_oldest_pending_request_age_seconds"] == pytest.approx(3600, abs=30)


def test_held_jobs_are_counted_with_the_longest_wait_and_not_named(tmp_path):
    home = publish(tmp_path, releases=3)
    names = ("appliance_held_jobs", "appliance_oldest_held_job_age_seconds", "appliance_releases_total")
    assert [series(render(home))[name] for name in names] == [0, 0, 3]
    hold(home, "recent", 60)
    hold(home, MARKER, 3600)
    assert [series(render(home))[name] for name in names] == [2, pytest.approx(3600, abs=30), 3]
    assert MARKER.encode() not in render(home)


def test_an_agents_junk_in_the_queue_hides_no_request(tmp_path):
    home = publish(tmp_path)
    enqueue(home, "job")
    (home.queue / "file").write_text("not a folder")
    (home.queue / "link").symlink_to("nowhere")
    (home.queue / "not a name").mkdir()
    (home.queue / "broken").mkdir()
    (home.queue / "broken/job.json").write_bytes(b"\xff{")
    found = series(render(home))
    assert found['appliance_source_readable{source="queue"}'] == 1
    assert found["appliance_pending_requests"] == 4  # as `appliance pending` lists them, each with its fault


DAMAGE = {
    "missing": lambda path: path.unlink(),
    "empty": lambda path: path.write_bytes(b""),
    "cut off": lambda path: path.write_bytes(path.read_bytes()[:40]),
    "binary": lambda path: path.write_bytes(b"\xff\0" * 9),
    "no fields": lambda path: path.write_bytes(b"{}"),
    "a folder": lambda path: (path.unlink(), path.mkdir()),
    "other buckets": lambda path: path.write_bytes(Metrics(start_seconds=Histogram(counts=[1])).to_bytes()),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_unreadable_totals_are_a_problem_and_never_zeros(tmp_path, caplog, damage):
    home = publish(tmp_path, refusals={"NONCE_ALREADY_SPENT": 7})
    DAMAGE[damage](home.metrics)
    found = series(render(home))
    assert found['appliance_source_readable{source="metrics"}'] == 0
    assert [name for name in found if "_total" in name or "_bucket" in name] == []
    assert found["appliance_workers_alive"] == 1
    assert str(home.metrics) in caplog.text


@pytest.mark.parametrize("damage", sorted(DAMAGE.keys() - {"missing"}))
def test_an_unreadable_heartbeat_is_a_silent_worker_and_hides_no_other(tmp_path, damage):
    home = publish(tmp_path, [heartbeat("a"), heartbeat("b")])
    DAMAGE[damage](home.workers / "a.json")
    found = series(render(home))
    assert found['appliance_source_readable{source="workers"}'] == 0
    assert found['appliance_worker_phase{phase="silent",worker="a"}'] == 1
    assert found['appliance_worker_up{worker="b"}'] == found["appliance_workers_alive"] == 1


def test_a_missing_home_shows_every_source_as_unreadable(tmp_path):
    home = publish(tmp_path / "home")
    shutil.rmtree(home.root)
    assert series(render(home)) == {
        "appliance_workers_alive": 0,
        **{
            f'appliance_source_readable{{source="{name}"}}': 0
            for name in ("metrics", "workers", "queue", "grants", "held")
        },
    }


def test_each_worker_has_its_own_phase_and_only_live_ones_have_slots(tmp_path):
    workers = [
        heartbeat("serving", running=["x", "y"], waiting_receipts=3),
        heartbeat("paused", phase="paused"),
        heartbeat("draining", phase="draining", running=["z"]),
        heartbeat("stopped", phase="stopped", age=9000),
        heartbeat("silent", age=60, running=["lost"], problems={"disk": "full"}),
    ]
    home = publish(tmp_path, workers)
    (home.workers / ".half-written.tmp").write_text("{")
    found = series(render(home))
    phases = {name for name, value in starting(found, "appliance_worker_phase").items() if value}
    assert phases == {f'appliance_worker_phase{{phase="{w.name}",worker="{w.name}"}}' for w in workers}
    assert [found[f'appliance_worker_up{{worker="{w.name}"}}'] for w in workers] == [1, 1, 1, 0, 0]
    assert found["appliance_workers_alive"] == 3
    assert found['appliance_source_readable{source="workers"}'] == 1
    assert found['appliance_worker_heartbeat_age_seconds{worker="silent"}'] == pytest.approx(60, abs=10)
    assert found['appliance_worker_waiting_receipts{worker="serving"}'] == 3
    assert sum(starting(found, "appliance_worker_slots").values()) == 12
    assert sum(starting(found, "appliance_worker_busy_slots").values()) == 3
    assert not any(starting(found, "appliance_worker_problem").values())


def test_a_heartbeat_from_the_future_is_not_believed(tmp_path):
    found = series(render(publish(tmp_path, [heartbeat(age=-600)])))
    assert found['appliance_worker_phase{phase="silent",worker="a"}'] == 1


@pytest.mark.parametrize("part", get_args(Part))
def test_a_problem_shows_on_its_own_part_and_worker(tmp_path, part):
    home = publish(tmp_path, [heartbeat("a"), heartbeat("b", problems={part: "it is broken"})])
    assert starting(series(render(home)), "appliance_worker_problem") == {
        f'appliance_worker_problem{{part="{other}",worker="{name}"}}': (other, name) == (part, "b")
        for other in get_args(Part)
        for name in "ab"
    }
