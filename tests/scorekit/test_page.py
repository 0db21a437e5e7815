"""The programs in docs/scorekit.md, run on a starter's data."""

import re
import shlex
import subprocess
import sys
from statistics import fmean

import pytest

from appliance.experiment.templates import write_template
from tests.climb.starters import run_here
from tests.support.home import CHECKOUT

PAGE = (CHECKOUT / "docs/scorekit.md").read_text("utf-8")


def test_the_pages_scorers_score_its_candidate(tmp_path, monkeypatch):
    write_template(tmp_path, "classify", seed=1)
    *scorers, candidate = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
    (tmp_path / "candidate/main.py").write_text(candidate)
    (tmp_path / "stdin").write_text('{"seed":0}')
    with open(tmp_path / "stdin") as stdin:
        monkeypatch.setattr(sys, "stdin", stdin)
        run_here(tmp_path / "candidate", data=tmp_path / "dataset/inputs", output=tmp_path)
    assert len(scorers) == 2
    for scorer in scorers:
        (tmp_path / "scorer/main.py").write_text(scorer)
        gauges = run_here(tmp_path / "scorer", data=tmp_path / "dataset/labels", answers=tmp_path).gauges
        assert gauges["answered"] == 1 and fmean(gauges["quality"]) == pytest.approx(0.75, abs=0.08)


def test_the_pages_command_makes_the_copy_that_a_starter_has(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(CHECKOUT))
    write_template(tmp_path)
    (tmp_path / "scorer/scorekit.py").unlink()
    subprocess.run(
        [sys.executable, *shlex.split(re.search(r"```sh\n(.*)", PAGE)[1])[1:]], cwd=tmp_path, check=True
    )
    assert (tmp_path / "scorer/scorekit.py").read_bytes() == (tmp_path / "candidate/scorekit.py").read_bytes()
