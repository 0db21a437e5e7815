"""The queue is hostile ground: no link is followed, every size is capped, and what is hashed is the copy."""

import json
import os
import shutil
import socket

import pytest

from appliance.core.codes import Refusal
from appliance.core.job import MAX_DEPTH, MAX_TEXT_BYTES
from appliance.home.files import remove
from appliance.home.queue import snapshot_job
from appliance.home.tree import BadTree, open_folder, read_listed, snapshot, survey
from tests.support.home import write_files

REQUEST = {"schema_version": 1, "id": "job", "route": "python"}


@pytest.fixture
def entry(tmp_path):
    write_files(tmp_path / "private", {"a": "secret", "file": "secret"})
    files = {"job.json": json.dumps(REQUEST), "input/a": "public", "input/sub/file": "public"}
    return write_files(tmp_path / "queue" / "job", files)


def take(entry, progress=None):
    return snapshot_job(entry.parent, "job", entry.parents[1] / "copy", progress)


def swap(entry, path, make):
    (entry / path).rename(entry.parents[1] / "gone")
    make(entry / path)


def link(target):
    return lambda path: path.symlink_to(next(p for p in path.parents if p.name == "queue").parent / target)


def request(**changes):
    return lambda entry: (entry / "job.json").write_text(json.dumps(REQUEST | changes))


def sparse(path):
    with path.open("wb") as file:
        file.truncate(1 << 40)


def bind_socket(entry):
    folder = os.open(entry / "input", os.O_RDONLY)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(f"/proc/self/fd/{folder}/socket")
    os.close(folder)


TRAPS = {
    "linked entry": ("link", lambda e: swap(e, "", link("gone"))),
    "linked job.json": ("'job.json': is a link", lambda e: swap(e, "job.json", link("gone"))),
    "linked input": ("'input': is a link", lambda e: swap(e, "input", link("private"))),
    "linked folder": ("'sub' is a link", lambda e: swap(e, "input/sub", link("private"))),
    "linked file": ("'sub/file' is a link", lambda e: swap(e, "input/sub/file", link("private/file"))),
    "broken link": ("'input': is a link", lambda e: swap(e, "input", link("nowhere"))),
    "entry is a pipe": ("wrong type", lambda e: swap(e, "", os.mkfifo)),
    "job.json is a pipe": ("not a regular file", lambda e: swap(e, "job.json", os.mkfifo)),
    "job.json is a folder": ("not a regular file", lambda e: swap(e, "job.json", os.mkdir)),
    "input is a file": ("wrong type", lambda e: swap(e, "input", lambda path: path.touch())),
    "pipe": ("'a' is a device, pipe or socket", lambda e: swap(e, "input/a", os.mkfifo)),
    "socket": ("'socket' is a device, pipe or socket", bind_socket),
    "no job.json": ("job.json", lambda e: (e / "job.json").unlink()),
    "terabyte job.json": ("longer than", lambda e: sparse(e / "job.json")),
    "terabyte input": ("more than", lambda e: sparse(e / "input/a")),
    "too deep": ("levels deep", lambda e: (e / "input" / ("d/" * (MAX_DEPTH + 1))).mkdir(parents=True)),
    "too long": ("bytes long", lambda e: (e / "input" / (("d" * 250 + "/") * 9)).mkdir(parents=True)),
    "name is not UTF-8": ("UTF-8", lambda e: (e / "input" / os.fsdecode(b"\xff")).touch()),
    "deep JSON": ("one JSON object", lambda e: (e / "job.json").write_text("[" * 99_999)),
    "duplicate key": ("twice", lambda e: (e / "job.json").write_text('{"id": "job", "id": "job"}')),
    "UTF-16": ("as UTF-8", lambda e: (e / "job.json").write_text(json.dumps(REQUEST), "utf-16")),
    "long text": ("text: ", request(text="x" * (MAX_TEXT_BYTES + 1))),
    "half a character": ("text: ", request(text="\ud800")),
    "lists its own files": ("files: unknown key", request(files=[])),
    "route is a path": ("route: ", request(route="../python")),
    "true for a version": ("schema_version: ", request(schema_version=True)),
}


@pytest.mark.parametrize(("cause", "lay"), TRAPS.values(), ids=TRAPS)
def test_a_trap_is_named_and_nothing_is_copied(entry, tmp_path, cause, lay):
    lay(entry)
    with pytest.raises(Refusal) as caught:
        take(entry)
    assert (caught.value.code, cause in caught.value.detail) == ("JOB_MALFORMED", True), caught.value.detail
    assert not (tmp_path / "copy").exists()


RACES = {
    "file becomes a link": lambda path: (path.unlink(), link("private/file")(path)),
    "folder becomes a link": lambda path: (shutil.rmtree(path.parent), link("private")(path.parent)),
    "file becomes a pipe": lambda path: (path.unlink(), os.mkfifo(path)),
    "file grows": sparse,
    "file vanishes": os.unlink,
}


@pytest.mark.parametrize("race", RACES.values(), ids=RACES)
def test_a_swap_during_the_copy_is_refused_and_reads_nothing_outside(entry, tmp_path, race):
    (entry / "input/other").mkdir()
    (entry / "input/a").rename(entry / "input/other/file")

    def swap_the_one_not_yet_copied(done, _):
        if done == len("public"):
            race(entry / "input" / ("other" if (tmp_path / "copy/sub").exists() else "sub") / "file")

    with pytest.raises(Refusal, match="JOB_MALFORMED"):
        take(entry, swap_the_one_not_yet_copied)
    assert {path.read_text() for path in (tmp_path / "copy").glob("*/file")} <= {"public", ""}


def test_a_file_rewritten_during_the_copy_is_hashed_as_it_was_copied(entry, tmp_path):
    (big := entry / "input/a").write_bytes(bytes(3 << 20))

    def rewrite(done, _):
        with big.open("r+b") as file:
            file.write(bytes([done >> 20]) * (3 << 20))

    assert take(entry, rewrite).files == snapshot(tmp_path / "copy") != snapshot(entry / "input")


def test_only_paths_bytes_and_the_executable_bit_count(entry, tmp_path):
    before = snapshot_job(entry.parent, "job", None)
    (entry / "input/empty").mkdir()
    (entry / "input/a").chmod(0o6600)
    os.utime(entry / "input/a", (0, 0))
    (entry / "job.json").write_text("\ufeff" + json.dumps(REQUEST, indent=2) + "\n\n", newline="\r\n")

    assert take(entry) == before
    assert (tmp_path / "copy/a").stat().st_mode == 0o100644
    assert not (tmp_path / "copy/empty").exists()


def test_the_caps_on_count_and_size_are_exact_and_count_folders(entry):
    assert len(snapshot(entry / "input", max_files=3, max_bytes=12)) == 2
    for caps in ({"max_files": 2}, {"max_bytes": 11}):
        with pytest.raises(BadTree, match="more than"):
            snapshot(entry / "input", **caps)


def test_what_is_skipped_is_neither_opened_nor_checked_nor_counted(entry):
    os.mkfifo(entry / "input/sub/pipe")
    (entry / "input/link").symlink_to("sub")
    files = survey(entry / "input", skip={"sub/", "link"}.__contains__, max_files=1).files
    assert [file.path for file in files] == ["a"]


def test_progress_hears_the_total_first_and_its_error_stops_the_copy_unchanged(entry, tmp_path):
    def no_room(done, total):
        raise PermissionError(done, total)

    with pytest.raises(PermissionError) as caught:
        snapshot(entry / "input", tmp_path / "copy", progress=no_room)
    assert caught.value.args == (0, 12) and not (tmp_path / "copy").exists()


def test_a_walk_by_path_finds_the_same_and_needs_no_descriptor_of_a_folder(entry, monkeypatch):
    with open_folder(entry / "input") as folder:
        expected = survey(folder)
    monkeypatch.delattr(os, "O_DIRECTORY")
    assert survey(entry / "input") == expected
    assert [b"".join(read_listed(entry / "input", file)) for file in expected.files] == [b"public"] * 2


def test_a_folder_is_removed_though_someone_else_deletes_part_of_it_meanwhile(entry, monkeypatch):
    def overtaken(folder):
        monkeypatch.undo()
        listed = list(os.scandir(folder))
        (entry / "job.json").unlink()
        return listed

    monkeypatch.setattr(os, "scandir", overtaken)
    remove(entry)
    assert not entry.exists()
