"""The tests' own means to read a folder that is being changed."""

import os
import shutil
from pathlib import Path

import pytest

from tests.support.folders import contents
from tests.support.home import write_files

KEPT = {Path("kept/empty"): b"", Path("kept/file"): b"kept"}


@pytest.fixture
def folder(tmp_path):
    return write_files(tmp_path, KEPT | {".spent/file": b"spent"})


def before_entering(monkeypatch, folder, act):
    def scandir(path, real=os.scandir):
        if path in (folder, str(folder)):
            act()
        return real(path)

    monkeypatch.setattr(os, "scandir", scandir)


def test_a_folder_that_goes_after_it_is_listed_is_passed_over(folder, monkeypatch):
    before_entering(monkeypatch, folder / ".spent", lambda: shutil.rmtree(folder / ".spent"))
    assert contents(folder) == KEPT


def test_a_file_that_goes_just_before_it_is_read_is_passed_over(folder, monkeypatch):
    def read_bytes(path, real=Path.read_bytes):
        if path == folder / ".spent/file":
            path.unlink()
        return real(path)

    monkeypatch.setattr(Path, "read_bytes", read_bytes)
    assert contents(folder) == KEPT


def test_a_folder_that_cannot_be_read_is_not_taken_for_empty(folder, monkeypatch):
    def refuse():
        raise PermissionError

    before_entering(monkeypatch, folder / ".spent", refuse)
    with pytest.raises(PermissionError):
        contents(folder)
