"""A job's output never takes the disk's last bytes, and a full disk before the launch costs nothing."""

import errno
import os
import shutil
from contextlib import closing

import pytest

from appliance.home.files import digest_file, write_atomic
from appliance.home.room import MIN_FREE_BYTES
from appliance.sandbox.protocol import Printed
from appliance.sandbox.results import Streams
from appliance.sandbox.runner import Sandbox
from appliance.sandbox.work import Spec, Work
from tests.support.home import write_files
from tests.survival.faulty import small_disk

pytestmark = pytest.mark.engine

MIB = 1 << 20
FLOODS = {
    "printed": "sys.stdout.buffer.write(bytes(8 << 20))",
    "one file": "open('x', 'wb').write(bytes(8 << 20))",
    "small files": "for n in range(2000): open(str(n), 'w').write('x')",
}


@pytest.fixture
def tmp_path():
    with small_disk() as folder:
        yield folder


def nearly_fill(folder):
    with (folder / "ballast").open("wb") as ballast:
        os.posix_fallocate(ballast.fileno(), 0, shutil.disk_usage(folder).free - MIN_FREE_BYTES - MIB)


@pytest.mark.parametrize("code", FLOODS.values(), ids=FLOODS)
def test_storing_stops_before_the_room_that_is_kept_for_verdicts(run, tmp_path, code):
    nearly_fill(tmp_path)
    ran = run(code)
    assert (ran.code, "No space left" in ran.detail) == ("EXECUTION_INDETERMINATE", True)
    assert shutil.disk_usage(tmp_path).free >= MIN_FREE_BYTES - (64 << 10)


@pytest.mark.parametrize("code", FLOODS.values(), ids=FLOODS)
def test_results_that_wait_out_a_full_disk_are_whole_and_keep_the_room_for_verdicts(run, tmp_path, code):
    expected = run(code).outputs
    nearly_fill(tmp_path)

    def make_room(fault):
        assert fault.part == "disk"
        assert shutil.disk_usage(tmp_path).free >= MIN_FREE_BYTES - (64 << 10)
        (tmp_path / "ballast").unlink()

    ran = run(code, work={"stalled": make_room})

    assert (ran.code, ran.outputs) == ("EXECUTION_COMPLETED", expected)
    assert [digest_file(ran.folder / each.path) for each in expected] == [each.digest for each in expected]


def test_a_run_that_cannot_be_set_up_is_not_launched(docker, python, tmp_path):
    files = write_files(tmp_path / "input", {"main.py": "print(open('a/b').read())", "a/b": "ran"})
    work, sandbox = (
        Work("job", files, b"", 60, tmp_path / "results"),
        Sandbox.fresh(docker, Spec(python), tmp_path, {}),
    )
    # A tmpfs needs no block for a folder or a link, so another fault stands in for its being full.
    (tmp_path / "results").mkdir()
    (tmp_path / "results/stderr").mkdir()
    try:
        sandbox.park()
        with pytest.raises(OSError) as raised:
            sandbox.run(work)
        assert (raised.value.errno, sandbox.is_parked()) == (errno.EISDIR, True)
    finally:
        sandbox.destroy()
    assert (tmp_path / "results/stdout").read_text() == ""


def test_a_cancellation_ends_the_wait_for_room(run, tmp_path):
    nearly_fill(tmp_path)
    waits = []
    ran = run(FLOODS["one file"], work={"stalled": waits.append, "cancelled": lambda: len(waits) > 1})
    assert (ran.code, ran.files) == ("EXECUTION_INDETERMINATE", {})


def test_nothing_is_added_to_a_copy_that_has_taken_a_streams_place(tmp_path):
    with closing(Streams(tmp_path, MIB)) as stored:
        stored.add([Printed(0, b"hashed", 6), Printed(0, b"", 0)])
        write_atomic(tmp_path / "stdout", b"hashed")
        stored.add([Printed(6, b", and more", 16), Printed(0, b"", 0)])
    assert (tmp_path / "stdout").read_bytes() == b"hashed"
