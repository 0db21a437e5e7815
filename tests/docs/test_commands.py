"""The command reference is the code's own, and the manual shows only commands and options that exist."""

import re
import shlex

import pytest

from appliance.cli import COMMANDS, build
from scripts.build_commands import reference
from tests.docs.test_links import CHECKOUT, PAGES

# The host script has these beside the appliance's own.
HOSTS_OWN = {"enroll", "COMMAND"}


def test_the_reference_is_what_make_commands_writes():
    assert (CHECKOUT / "docs/commands.md").read_text() == reference()


def shown_commands():
    for page in PAGES:
        if page.name != "commands.md":
            for line in re.findall(r"(?:^|^\$ |`)(?:appliance|\./admin) ([^`\n]+)", page.read_text(), re.M):
                yield pytest.param(shlex.split(line, comments=True), id=f"{page.name}: {line[:40]}")


@pytest.mark.parametrize("words", list(shown_commands()))
def test_a_command_that_is_shown_exists_with_its_options(words):
    if words[0] in HOSTS_OWN:
        assert words[0] not in COMMANDS
        return
    command = build(words[0])
    while words and words[0] in getattr(command, "commands", ()):
        command, words = command.commands[words[0]], words[1:]
    assert not hasattr(command, "commands") or all(word.startswith("--") for word in words)
    own = words[: words.index("--")] if "--" in words else words
    known = {"--help", *(name for each in command.params for name in (*each.opts, *each.secondary_opts))}
    assert {word for word in own if re.match(r"--?[a-z]", word)} <= known
