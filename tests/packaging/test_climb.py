"""A first climb under Compose, where the key stays on the host and the admin is a service."""

import json

import pytest

from appliance.experiment.starter import write_starter
from scripts.host import ROOT
from tests.climb.starters import make_private
from tests.packaging.remote import Remote
from tests.packaging.stacks import new_stack, running


@pytest.fixture(scope="module")
def stack(host_settings):
    with running(new_stack(host_settings)) as stack:
        yield stack


def test_one_command_opens_a_starter_and_another_reads_its_failed_scorer(stack, tmp_path, monkeypatch):
    remote = Remote(stack, tmp_path)
    for name, value in stack.settings.items():
        monkeypatch.setenv(name, value)
    write_starter(folder := tmp_path / "my first", "classify")
    make_private(folder)
    labels = folder / "dataset/labels/test.csv"
    sound = labels.read_text()
    labels.write_text(sound + "0,low\n")
    start = ("operator", "climb", "start", folder, "--key", remote.key, "--yes", "--compose", ROOT)
    assert remote.must(*start) == "my-first\n"
    assert sorted(line.split()[-1] for line in stack.admin("dataset", "list").splitlines()) == [
        "private",
        "sealed",
    ]

    tried = remote.command("agent", "climb", "try", "my-first", folder / "candidate", "--wait", "--json")
    shown = stack.admin("scorer-log", json.loads(tried.stdout)["job_id"])
    assert "scorer stderr | /data/test.csv, line 402: the id '0' comes twice" in shown

    labels.write_text(sound)
    refused = remote.command(*start)
    assert refused.returncode == 1 and refused.stderr.endswith("give this one a new name\n")

    write_starter(folder := tmp_path / "made up")
    remote.must("operator", "climb", "start", folder, *start[4:])
    assert [line.split()[0] for line in stack.admin("dataset", "list").splitlines() if " public" in line] == [
        "example"
    ]
