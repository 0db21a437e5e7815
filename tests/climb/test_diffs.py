import random

from appliance.experiment.render.diffs import MAX_LINE_CHARACTERS, diff_lines, lines_of


def applied(old, lines):
    """The new file, rebuilt from the old one and the diff."""
    new, rest = [], iter(old)
    for line in lines:
        if line.kind == "hunk":
            new += [next(rest) for _ in range(int(line.text.split()[1]) - 1 - len(new))]
            continue
        if line.kind != "added":
            assert next(rest) == line.text
        if line.kind != "removed":
            new.append(line.text)
    return [*new, *rest]


def test_a_diff_is_true():
    rng = random.Random(0)
    for _ in range(50):
        old = [str(rng.randrange(20)) for _ in range(rng.randrange(50))]
        new = [rng.choice([line] * 9 + ["new"]) for line in old if rng.random() < 0.95]
        assert applied(old, diff_lines(old, new)) == new


def test_line_endings_and_a_byte_order_mark_change_no_line():
    assert lines_of(b"\xef\xbb\xbfa\r\n\r\nb\r\n") == lines_of(b"a\n\nb") == ["a", "", "b"]


def test_a_change_far_along_a_long_line_is_shown():
    _, removed, added = diff_lines(["x" * 9000 + "old" + "y" * 9000], ["x" * 9000 + "new" + "y" * 9000])
    assert "xoldy" in removed.text and "xnewy" in added.text and len(added.text) < MAX_LINE_CHARACTERS + 40


def test_an_ordinary_file_with_many_changes_shows_only_those():
    old = [line for number in range(60) for line in (f"def f{number}():", f"    return {number}", "")]
    new = [line + "0" if number % 15 == 1 else line for number, line in enumerate(old)]
    assert [line.kind for line in diff_lines(old, new)].count("added") == 12
