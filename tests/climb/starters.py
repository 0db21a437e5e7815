"""What the tests of the starters share."""

import re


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


def holdings(appliance):
    return appliance.client.identity(), {row.id for row in appliance.client.climbs()}
