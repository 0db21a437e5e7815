"""Hand-made outboxes, the series in a scrape, and Prometheus's own programs."""

import os
import shutil
import subprocess
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from appliance.core.model import format_time
from appliance.core.published import Metrics, WorkerStatus
from appliance.home.layout import Home

ROOT = Path(__file__).parents[2]
PROMETHEUS = ROOT / "config/prometheus"
GRAFANA = ROOT / "config/grafana"


def program(name):
    if path := shutil.which(name):
        return path
    give_up = pytest.fail if os.environ.get("CI") else pytest.skip
    return give_up(f"{name} is not installed; Debian's package `prometheus` has it")


def promtool(*arguments, stdin=b""):
    done = subprocess.run([program("promtool"), *map(str, arguments)], input=stdin, capture_output=True)
    assert done.returncode == 0, (done.stdout + done.stderr).decode()
    return done.stdout.decode()


def heartbeat(name="a", age=0, **fields):
    time = format_time(datetime.now(UTC) - timedelta(seconds=age))
    usual = {"phase": "serving", "problems": {}, "slots": 4, "running": [], "waiting_receipts": 0}
    return WorkerStatus(name=name, time=time, **usual | fields)


def publish(root, workers=None, **totals):
    """A home whose outbox holds these heartbeats (by default one healthy worker's) and totals."""
    home = Home(root)
    shutil.rmtree(home.workers, ignore_errors=True)
    for folder in (home.workers, home.queue, home.inbox, home.jobs):
        folder.mkdir(parents=True, exist_ok=True)
    home.metrics.write_bytes(Metrics(**totals).to_bytes())
    for status in [heartbeat()] if workers is None else workers:
        (home.workers / f"{status.name}.json").write_bytes(status.to_bytes())
    return home


def hold(home, job_id, age):
    home.undecided.mkdir(exist_ok=True)
    (home.undecided / job_id).touch()
    os.utime(home.undecided / job_id, (datetime.now(UTC).timestamp() - age,) * 2)


def series(scrape, **extra):
    """`{'name{a="x",b="y"}': value}`, with the labels in the order of their names."""
    found = {}
    for family in text_string_to_metric_families(scrape.decode()):
        for sample in family.samples:
            labels = ",".join(f'{key}="{value}"' for key, value in sorted((sample.labels | extra).items()))
            found[f"{sample.name}{{{labels}}}" if labels else sample.name] = sample.value
    return found
