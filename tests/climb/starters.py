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
