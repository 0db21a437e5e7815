"""Real `git apply` turns each old folder into the new one, byte for byte, and back again."""

import random
import subprocess

import pytest

from appliance.experiment.render import patch_format
from appliance.experiment.render.patch_format import Version, file_patch
from tests.climb.patching import git_apply, versions_in, write_versions

LINES = b"".join(b"line %d\n" % number for number in range(40))
NAMES = [
    "two words",
    " edges ",
    'a "quote"',
    "back\\slash",
    "données/日本語",
    "tab\tand\nline",
    "-dash",
    "x b/y",
    "\x1b[2J",
    "dev/null",
    "a 2030-01-01 00:00:00.000000000 +0000",
]
CASES = {
    "new": ({}, {"a/b/c": b"x\n"}),
    "deleted": ({"a/b": b"x\n", "c": b""}, {"c": b""}),
    "empty": ({"gone": b"", "filled": b"", "drained": b"x"}, {"new": b"", "filled": b"x", "drained": b""}),
    "mode": (
        {"a": b"x\n", "b*": b"", "c": b"1\n", "d*": b"\0"},
        {"a*": b"x\n", "b": b"", "c*": b"2\n", "e*": b""},
    ),
    "last newline": ({"a": b"x\ny", "b": b"x\n", "c": b"1\ny"}, {"a": b"x\ny\n", "b": b"x", "c": b"2\ny"}),
    "crlf": (
        {"a": b"x\r\ny\r\n", "b": b"x\n", "c": b"x\ry\r"},
        {"a": b"x\r\nz\r\n", "b": b"x\r\n", "c": b"x\r"},
    ),
    "not utf-8": ({"a": b"caf\xe9\n\x0c\x85\n"}, {"a": b"\xef\xbb\xbfcaf\xe8\n\x0c\x85\n"}),
    "binary": (
        {"a": b"\0\1", "gone": b"\0", "to text": b"\0", "to empty": b"\0", "mode": b"\0"},
        {
            "a": random.Random(0).randbytes(5000),
            "new": b"\0",
            "to text": b"x\n",
            "to empty": b"",
            "mode*": b"\0\0",
        },
    ),
    "file and folder": ({"a": b"x\n", "b/c/d": b"y\n", "e": b""}, {"a/b": b"x\n", "b": b"y\n", "e/f": b""}),
    "looks like a patch": (
        {"a": b"-- a/b\n\n"},
        {"a": b"\n++ b/c\ndiff --git a/x b/x\n\\ No newline\n@@ -1 +1 @@\n"},
    ),
    "far apart": ({"a": LINES}, {"a": LINES.replace(b"line 3\n", b"").replace(b"line 30\n", b"x\ny\n")}),
    "names changed": (dict.fromkeys(NAMES, b"x\n"), dict.fromkeys(NAMES, b"y\n")),
    "names made": ({}, dict.fromkeys(NAMES, b"")),
    "names binary": (dict.fromkeys(NAMES, b"\0"), dict.fromkeys(NAMES, b"\0\0")),
    "names mode": (dict.fromkeys(NAMES, b"x"), {f"{name}*": b"x" for name in NAMES}),
}


def versions(files):
    """A name that ends in `*` is that of an executable file."""
    return {name.removesuffix("*"): Version(data, name.endswith("*")) for name, data in files.items()}


def patch_of(old, new):
    paths = sorted(path for path in old.keys() | new.keys() if old.get(path) != new.get(path))
    return b"".join(piece for path in paths for piece in file_patch(path, old.get(path), new.get(path)))


def check(folder, old, new):
    write_versions(folder, old)
    git_apply(folder, patch := patch_of(old, new))
    assert versions_in(folder) == new
    git_apply(folder, patch, "--reverse")
    # In reverse, git itself forgets the mode of a deleted file.
    assert {name: each.data for name, each in versions_in(folder).items()} == {
        name: each.data for name, each in old.items()
    }
    return patch


@pytest.mark.parametrize("in_repository", [False, True])
@pytest.mark.parametrize("case", CASES)
def test_git_applies_the_patch(tmp_path, case, in_repository):
    if in_repository:
        subprocess.run(["git", "init", "--quiet", tmp_path], check=True)
    check(tmp_path, *map(versions, CASES[case]))


def test_git_applies_random_edits_of_files_whose_lines_repeat(tmp_path):
    rng, old, new = random.Random(0), {}, {}
    for name in map(str, range(400)):
        kinds = rng.choice([2, 10, 1000])
        lines = [b"%d" % rng.randrange(kinds) for _ in range(rng.randrange(rng.choice([5, 50, 400])))]
        edited = [each for line in lines for each in rng.choice([[line]] * 12 + [[], [b""], [line, b"1"]])]
        cut = rng.choice([0, rng.randrange(len(edited) + 1)])
        for side, kept in (old, lines), (new, edited[cut:] + edited[:cut]):
            side[name] = b"\n".join(kept) + rng.choice([b"", b"\n"])
    check(tmp_path, versions(old), versions(new))


def test_text_in_another_encoding_stays_readable():
    assert b"\n+caf\xe8\n" in patch_of(versions({"a": b"caf\xe9\n"}), versions({"a": b"caf\xe8\n"}))


def test_a_text_of_too_many_lines_goes_as_a_binary_file(tmp_path, monkeypatch):
    monkeypatch.setattr(patch_format, "MAX_TEXT_LINES", 39)
    assert b"GIT binary patch" in check(tmp_path, versions({"a": b"x\n"}), versions({"a": LINES}))


def test_a_long_file_with_many_changes_has_only_those_in_its_patch():
    old = [b"%d\n\n" % number for number in range(20_000)]
    new = [b"changed\n\n" if number % 10 == 5 else line for number, line in enumerate(old)]
    patch = patch_of(versions({"a": b"".join(old)}), versions({"a": b"".join(new)}))
    assert (patch.count(b"\n-"), patch.count(b"\n+")) == (2001, 2001)


def test_a_long_file_with_no_unique_line_has_only_its_changes_in_its_patch(tmp_path):
    old = [b"%d\n" % (number // 2) for number in range(4000)]
    patch = check(tmp_path, versions({"a": b"".join(old)}), versions({"a": b"x\n".join(old)}))
    assert (patch.count(b"\n-"), patch.count(b"\n+")) == (1, 4000)
