"""Which files go into a job, with git itself as the judge of what an ignore file means."""

import os
import subprocess

import pytest

from appliance.client import ApplianceError
from appliance.client.selection import Selection, stray_warnings
from tests.support.home import write_files

RULES = {
    ".gitignore": "#\n*.log\n\n/top.txt\nbuild/\n!build/kept.txt\ndocs/**/*.tmp\n\\#hash\nspace  \n!\n[a\n",
    "sub/.gitignore": "!wanted.log\n!keep/\n/local\ndata/*\n!data/small.csv\ncafé\n",
    "only/.gitignore": "*\n!*/\n!*.py\n",
}
PATHS = """
    a.log top.txt #hash space main.py build/kept.txt docs/a/b/c.tmp docs/d.tmp docs/d.md local
    sub/top.txt sub/wanted.log sub/other.log sub/keep/a.log sub/keep/a.py sub/local sub/keep/local sub/build
    sub/data/small.csv sub/data/big.csv sub/data/deep/small.csv sub/café sub/keep/build/x only/a.txt
    only/b/c.py only/b/c.txt
""".split()  # noqa: SIM905


def git(folder, *arguments):
    env = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    return subprocess.check_output(["git", *arguments], cwd=folder, env=env, text=True)


@pytest.mark.parametrize("saved", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n")])
@pytest.mark.parametrize("start", [".", "sub"])
def test_a_tidy_folder_holds_what_git_would_add(tmp_path, saved, start):
    write_files(tmp_path, dict.fromkeys(PATHS, "") | {path: saved(text) for path, text in RULES.items()})
    git(tmp_path, "init", "-q")
    expected = git(tmp_path / start, "ls-files", "-z", "--others", "--exclude-standard").split("\0")[:-1]
    assert len(expected) > 5
    assert sorted(Selection(tmp_path / start, tidy=True).files) == sorted(expected)


def test_a_folder_that_is_named_is_sent_although_its_repository_ignores_it(tmp_path):
    write_files(
        tmp_path, {".git/HEAD": "", ".gitignore": "work/\n*.pem", "work/main.py": "", "work/a.pem": ""}
    )
    found = Selection(tmp_path / "work", tidy=True)
    assert (found.files, found.left_out) == (["main.py"], {"a.pem"})


def test_only_applianceignore_brings_a_stray_back_and_only_it_binds_a_whole_folder(tmp_path):
    files = dict.fromkeys(
        [".env", "a/__pycache__/x.pyc", "node_modules/node_modules/y", "data.csv", "key"], ""
    )
    write_files(tmp_path, files | {".gitignore": "!.env\n*.csv", ".applianceignore": "key\n!*.csv"})
    tidy, whole = Selection(tmp_path, tidy=True), Selection(tmp_path, tidy=False)
    assert (tidy.left_out, tidy.warnings()) == ({".env", "a/__pycache__/", "node_modules/", "key"}, [])
    assert whole.left_out == {"key"}
    assert "holds .env, node_modules/, a/__pycache__/, which" in whole.warnings()[0]
    assert "holds .env, node_modules/, a/__pycache__/." in stray_warnings(tmp_path)[0]
    write_files(tmp_path, {".applianceignore": "!.env"})
    assert ".env" in Selection(tmp_path, tidy=True).files


def test_an_ignore_file_that_would_be_misread_is_refused(tmp_path):
    write_files(tmp_path, {".gitignore": "secret\r\n".encode("utf-16"), "secret": ""})
    with pytest.raises(ApplianceError, match=r"\.gitignore is not UTF-8"):
        Selection(tmp_path, tidy=True)


def test_run_leaves_out_earlier_results_of_any_id_and_every_env_file(tmp_path):
    results = {"fix/stdout": "", "fix/stderr": "", "fix/output/a": "", "logs/stdout": "", "logs/mine": ""}
    write_files(tmp_path, {"main.py": "", ".env.local": "", ".envy": "", **results})
    assert Selection(tmp_path, tidy=True).left_out == {"fix/", ".env.local"}
    assert ".env.local" in Selection(tmp_path, tidy=False).warnings()[0]
