"""A first climb under Compose, where the key stays on the host and the admin is a service."""

import re

import pytest

from appliance.experiment.templates import write_template
from scripts.host import ROOT
from tests.climb.starters import edit, make_private
from tests.packaging.remote import Remote
from tests.packaging.stacks import new_stack, running

pytestmark = pytest.mark.engine


@pytest.fixture(scope="module")
def stack(host_settings):
    with running(new_stack(host_settings)) as stack:
        yield stack


def test_a_starter_whose_scorer_fails_is_read_mended_and_opened(stack, tmp_path, monkeypatch):
    remote = Remote(stack, tmp_path)
    for name, value in stack.settings.items():
        monkeypatch.setenv(name, value)
    write_template(folder := tmp_path / "my first", "classify")
    make_private(folder)
    labels = folder / "dataset/labels/test.csv"
    sound = labels.read_text()
    labels.write_text(sound + "0,low\n")
    start = ("operator", "climb", "start", folder, "--key", remote.key, "--yes", "--compose", ROOT)
    refused = remote.command(*start)
    assert refused.returncode == 1 and "error: BASELINE_FAILED: " in refused.stderr
    assert sorted(line.split()[-1] for line in stack.admin("dataset", "list").splitlines()) == [
        "private",
        "sealed",
    ]
    shown = stack.admin("scorer-log", "my-first")
    assert "scorer stderr | /data/test.csv, line 402: the id '0' comes twice" in shown

    labels.write_text(sound)
    advice = re.search(r'replace (dataset = ".*?") with (dataset = ".*?")', remote.command(*start).stderr)
    edit(folder / "plan.toml", *advice.groups())
    assert remote.must(*start) == "my-first-2\n"

    write_template(folder := tmp_path / "made up")
    remote.must("operator", "climb", "start", folder, *start[4:])
    assert [line.split()[0] for line in stack.admin("dataset", "list").splitlines() if " public" in line] == [
        "example"
    ]
