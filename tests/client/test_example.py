"""`examples/night` and `examples/private`: analyses over MCP, with real packages in the real sandbox."""

import csv
import re
import subprocess
import sys

import pytest

from tests.support.folders import contents
from tests.support.home import CHECKOUT


@pytest.mark.engine
@pytest.mark.timeout(1200)  # The first build installs pandas and matplotlib.
def test_an_analysis_takes_one_signature_one_build_and_six_calls(tmp_path):
    command = [sys.executable, CHECKOUT / "examples/night/run.py", "--plot", tmp_path / "plot.png"]
    done = subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    said = done.stdout
    assert re.findall(r"^admin\$ appliance (\w+)", said, re.M) == ["init", "image", "route"]
    assert re.findall(r"^operator\$ appliance (\w+)", said, re.M) == ["approve", "grant"]
    calls = re.findall(r"^agent> (\w+)", said, re.M)
    assert calls == ["list_routes", "request_grant", "wait_for_job", "run_job", "run_job", "run_job"]
    assert re.search(r'"pandas":"\d', said) and '"allows_grants":true' in said
    # South sells 20, 23 and 26 a day in the first quarter, and 47, 50 and 53 in the last: 4600 / 2070.
    assert "south grew most: 122%" in said
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
    morning = said.partition("appliance grant show")[2]
    assert re.findall(r"EXECUTION_(\w+)  ", morning) == ["FAILED", "COMPLETED", "COMPLETED"]


@pytest.mark.engine
def test_the_agent_gets_the_table_and_the_private_rows_are_nowhere_that_it_can_read(tmp_path):
    command = [sys.executable, CHECKOUT / "examples/private/run.py", "--keep", work := tmp_path / "work"]
    done = subprocess.run(command, cwd=CHECKOUT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert done.returncode == 0, done.stdout
    stays = {}
    for patient in csv.DictReader((work / "real/patients.csv").read_text().splitlines()):
        stays.setdefault(patient["ward"], []).append(int(patient["days"]))
    table = (work / "project/results/output/table.csv").read_text().splitlines()
    assert table[1:] == [f"{ward},{len(days)},{sum(days) / len(days):.1f}" for ward, days in stays.items()]

    turns = re.split(r"^(?=admin\$|operator\$|agent>)", done.stdout, flags=re.M)
    assert [turn.split()[0] for turn in turns if "@clinic.example" in turn] == ["operator$"]
    assert any(turn.startswith("agent>") and "@made-up.example" in turn for turn in turns)
    with_rows = [path for path, data in contents(work).items() if b"@clinic.example" in data]
    assert {path.parts[:2] for path in with_rows} == {("real", "patients.csv"), ("home", "state")}
    assert not list((work / "home/outbox").rglob(".mcp.json"))
