"""What the tests of the starters share."""

import io
import json
import re
import sys
from contextlib import redirect_stderr, redirect_stdout
from types import ModuleType, SimpleNamespace
from unittest.mock import patch


def improve(folder):
    """Make the change that the top of the starter's candidate says to try."""
    source = (path := folder / "candidate/main.py").read_text()
    name, value = re.search(r"^Try `(\w+) = (.*)`\.$", source, re.M).groups()
    source, count = re.subn(rf"^( *{name}) = .*", rf"\1 = {value}", source, flags=re.M)
    assert count == 1
    path.write_text(source)
    return path.parent


def make_private(folder):
    """Do what the starter's plan says to do for real data."""
    plan, count = re.subn(r"^(public|made_up) = .*\n", "", (folder / "plan.toml").read_text(), flags=re.M)
    assert count == 2
    (folder / "plan.toml").write_text(plan)


def start(appliance, folder, *words, key=None, **options):
    return appliance.cli("climb", "start", folder, "--key", key or appliance.key, "--yes", *words, **options)


def edit(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new))


def add_patients(folder):
    """Make the rows of both sets those of the same 20 patients, and tell the scorer."""
    for labels in folder.glob("*/labels/test.csv"):
        header, *rows = labels.read_text().splitlines()
        labels.write_text(f"{header},patient\n" + "".join(f"{row},p{n % 20}\n" for n, row in enumerate(rows)))
    edit(folder / "scorer/main.py", "GROUP = None", 'GROUP = "patient"')


def holdings(appliance):
    return appliance.client.identity(), {row.id for row in appliance.client.climbs()}


def run_here(program, **mounts):
    """Run a folder's main.py and scorekit.py in this process, with folders for /data and the like."""

    def source(name):
        text = (program / name).read_text()
        return re.sub(rf'"/({"|".join(mounts)})/', lambda found: f'"{mounts[found[1]]}/', text)

    kit, out, err, failure = ModuleType("scorekit"), io.StringIO(), io.StringIO(), None
    with patch.dict(sys.modules, scorekit=kit), redirect_stdout(out), redirect_stderr(err):
        exec(source("scorekit.py"), vars(kit))
        try:
            exec(source("main.py"), {"__name__": "__main__"})
        except SystemExit as stop:
            failure = stop.code
    gauges = json.loads(out.getvalue())["gauges"] if out.getvalue() else None
    return SimpleNamespace(gauges=gauges, said=err.getvalue(), failure=failure)


def gauges_of(folder, method, part="dataset"):
    """What a starter's scorer reports for `method` on its open or its sealed set."""
    (answers := folder / "answers").mkdir(exist_ok=True)
    assert run_here(folder / method, data=folder / part / "inputs", output=answers).failure is None
    return run_here(folder / "scorer", data=folder / part / "labels", answers=answers).gauges
