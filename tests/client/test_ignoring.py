"""What an ignore file means, with git itself as the judge, and lines as people type them."""

import os
import random
import subprocess
import unicodedata

import pytest

from appliance.client import ApplianceError
from appliance.client.selection import select
from tests.support.home import write_files

BOTH = pytest.mark.parametrize("name", [".gitignore", ".applianceignore"])
RULES = {
    ".gitignore": "#\n*.log\n\n/top.txt\nbuild/\n!build/kept.txt\ndocs/**/*.tmp\n\\#hash\nspace  \n!\n[a\n",
    "sub/.gitignore": "!wanted.log\n!keep/\n/local\ndata/*\n!data/small.csv\ncafé\n*[[:digit:]].csv\n",
    "only/.gitignore": "*\n!*/\n!*.py\n",
}
PATHS = """
    a.log top.txt #hash space main.py build/kept.txt docs/a/b/c.tmp docs/d.tmp docs/d.md local
    sub/top.txt sub/wanted.log sub/other.log sub/keep/a.log sub/keep/a.py sub/local sub/keep/local sub/build
    sub/data/small.csv sub/data/big.csv sub/data/deep/small.csv sub/café sub/keep/build/x only/a.txt
    only/b/c.py only/b/c.txt sub/part7.csv sub/part.csv sub/mine.txt
""".split()  # noqa: SIM905


def git(folder, *arguments):
    env = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    return subprocess.check_output(["git", *arguments], cwd=folder, env=env, text=True)


def git_would_add(folder):
    return sorted(git(folder, "ls-files", "-z", "--others", "--exclude-standard").split("\0")[:-1])


@pytest.mark.parametrize("saved", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n")])
@pytest.mark.parametrize("start", [".", "sub"])
def test_what_is_sent_is_what_git_would_add(tmp_path, saved, start):
    git(tmp_path, "init", "-q")
    rules = RULES | {".git/info/exclude": "mine.*\n"}
    write_files(tmp_path, dict.fromkeys(PATHS, "") | {path: saved(text) for path, text in rules.items()})
    expected = git_would_add(tmp_path / start)
    assert len(expected) > 5 and select(tmp_path / start).paths == expected


PLAIN = [
    "a",
    "b",
    "ab",
    "*",
    "**",
    "?",
    "a*",
    "*b",
    "*.c",
    "*.[ch]",
    "[!a]",
    "[^b]*",
    "[a-c]1",
    "*[[:digit:]]",
]
ODD = ["A", "\\a", "a\\ ", " a", "a ", "[]a]", "***", "??", "é", "{a,b}", "\\!", "a\\", ".", ""]


@pytest.mark.parametrize("parts", [PLAIN, PLAIN + ODD], ids=["plain", "odd"])
def test_random_lines_send_nothing_that_git_ignores_and_plain_ones_all_the_rest(tmp_path, parts):
    chance = random.Random(7)
    leaves = ["ab", "b1", "x.c", ".h", "!", "a ", "é", "{a,b}", "[a", "A"]
    folders = ["", "a/", "b/", "a/b/", "b/a/", "a/b/a/"]
    write_files(tmp_path, {folder + leaf: "" for folder in folders for leaf in leaves})
    git(tmp_path, "init", "-q")

    def line():
        pattern = "/".join(chance.choices(parts, k=chance.choice([1, 1, 2, 3])))
        return (
            chance.choice(["", "", "!"])
            + chance.choice(["", "", "/"])
            + pattern
            + chance.choice(["", "", "/"])
        )

    outcomes = set()
    for _ in range(150):
        rules = {path: "\n".join(line() for _ in range(4)) for path in (".gitignore", "a/.gitignore")}
        found, expected = select(write_files(tmp_path, rules)), git_would_add(tmp_path)
        assert set(found.paths) <= set(expected), rules
        missing = set(expected) - set(found.paths)
        assert all(path.startswith(tuple(found.guessed)) for path in missing) or parts != PLAIN, rules
        outcomes.add((tuple(expected), not missing))
    assert sum(is_same for _, is_same in outcomes) > 20


@BOTH
@pytest.mark.parametrize(
    "line",
    [
        *(
            "data\\secret.csv",
            ".\\data\\secret.csv",
            "data\\\\secret.csv",
            "data\\*.csv",
            "\\data\\secret.csv",
        ),
        *("./data/secret.csv", "data//secret.csv", "data/./secret.csv", "data/secret.csv/"),
        *(" data/secret.csv", "\tsecret.csv", "secret.csv\t", "secret.csv\u00a0", "#\n\ufeffsecret.csv"),
        *("secret.csv # customers", "secret.csv\t#customers", "secret.csv# customers", "secret.csv // ours"),
        *("Data/Secret.CSV", "*.CSV", '"data/secret.csv"', "'*.csv',", "\u201csecret.csv\u201d"),
        *(
            "{root}/data/secret.csv",
            "~/project/data/secret.csv",
            "~/link/data/*.csv",
            "project/data/secret.csv",
        ),
        *("C:\\Users\\me\\project\\data\\secret.csv", "../project/data/secret.csv"),
        *("*.{csv,xlsx}", "other.txt, secret.csv", "*.xlsx *.csv", "#\rsecret.csv\r"),
        *("- secret.csv", "other.txt\\ndata/secret.csv\\n"),
        ' ".\\Data\\secret.csv"  # all at once',
    ],
)
def test_a_line_that_was_clearly_meant_leaves_its_file_out(tmp_path, monkeypatch, name, line):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "link").symlink_to(root := tmp_path / "project")
    files = {
        "main.py": "",
        "data/secret.csv": "",
        "data/notes.txt": "",
        name: line.replace("{root}", str(root)),
    }
    found = select(write_files(root, files))
    assert (found.paths, list(found.left_out)) == ([name, "data/notes.txt", "main.py"], ["data/secret.csv"])


@BOTH
@pytest.mark.parametrize(
    ("line", "file"),
    [
        ("café.csv", unicodedata.normalize("NFD", "café.csv")),
        (unicodedata.normalize("NFD", "CAFÉ.csv"), "café.csv"),
        ("caf?.csv", "café.csv"),
        ("report [1].csv", "report [1].csv"),
        (" #1.csv", "#1.csv"),
    ],
)
def test_a_name_is_found_however_it_is_spelled_and_the_line_is_named(tmp_path, name, line, file):
    found = select(write_files(tmp_path, {name: f"\n{line}", file: ""}))
    assert (found.paths, found.guessed) == ([name], {file: f"{tmp_path / name}, line 2"})


def test_a_windows_path_with_a_name_that_starts_with_n_names_only_its_file(tmp_path):
    files = {".gitignore": ".\\data.v2\\notes.txt", "data.v2/notes.txt": "", "data.v2/main.py": ""}
    assert list(select(write_files(tmp_path, files)).left_out) == ["data.v2/notes.txt"]


def test_the_lines_of_common_templates_name_no_more_than_they_do_for_git(tmp_path):
    lines = "*.py,cover\n*$py.class\n\\#*\\#\n.#*\n*~\n~$*\n* copy.py\nTemporary Items"
    lines += "\nbuild/\n/tmp/*\n  # main.py"
    files = ["main.py", "copy.py", "Items", "BUILD", "data/a.csv", "pkg/b.py"]
    root = write_files(tmp_path / "pkg", dict.fromkeys(files, "") | {".gitignore": f"{lines}\npkg/data/"})
    assert select(root).left_out == {}


@BOTH
@pytest.mark.parametrize(
    "content", ["café\r\n".encode("utf-16"), "café\n".encode("cp1252"), b"caf{1..9999}*"], ids=str
)
def test_an_ignore_file_that_would_be_misread_is_refused(tmp_path, name, content):
    with pytest.raises(ApplianceError, match=name):
        select(write_files(tmp_path, {name: content, "café": ""}))


@pytest.mark.parametrize(
    "name",
    [
        *(".applianceignore.txt", "applianceignore", ".appliance-ignore", ".GitIgnore"),
        *(".aplianceignore", ".applianceingore", ".gitingore", ".gitignor"),
        *("gitignore.txt", ".gitignore ", " .applianceignore"),
    ],
)
def test_an_ignore_file_under_a_wrong_name_is_refused(tmp_path, name):
    with pytest.raises(ApplianceError, match=name):
        select(write_files(tmp_path, {name: "secret", "secret": ""}))


def test_other_tools_ignore_files_are_ordinary_files(tmp_path):
    names = [
        ".dockerignore",
        ".gitattributes",
        ".gitignore~",
        ".hgignore",
        ".ignore",
        ".npmignore",
        ".stignore",
    ]
    assert select(write_files(tmp_path, dict.fromkeys(names, ""))).paths == names


def test_a_folder_that_is_named_is_sent_although_its_repository_ignores_it(tmp_path):
    files = {
        "repo/.git/HEAD": "",
        "repo/.gitignore": "work/\n*.csv",
        "repo/work/main.py": "",
        "repo/work/a.csv": "",
    }
    found = select(write_files(tmp_path, files | {".gitignore": "*"}) / "repo/work")
    assert (found.paths, list(found.left_out)) == (["main.py"], ["a.csv"])


@BOTH
def test_an_ignore_file_above_counts_with_no_repository_unless_anyone_could_have_written_it(tmp_path, name):
    work = write_files(tmp_path, {name: "work/secret.csv", "work/secret.csv": ""}) / "work"
    assert (select(work).paths, select(work, top=work).paths) == ([], ["secret.csv"])
    tmp_path.chmod(0o1777)
    assert select(work).paths == ["secret.csv"]


def test_a_worktree_has_the_excludes_of_its_repository(tmp_path):
    git(main := write_files(tmp_path / "main", {}), "init", "-q")
    git(main, "-c", "user.name=a", "-c", "user.email=a@example.com", "commit", "-qm", "a", "--allow-empty")
    git(main, "worktree", "add", "-q", "../other")
    write_files(tmp_path, {"main/.git/info/exclude": "mine", "other/mine": "", "other/main.py": ""})
    assert select(tmp_path / "other").paths == git_would_add(tmp_path / "other") == ["main.py"]
