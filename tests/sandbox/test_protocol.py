"""A supervisor is launched at most once, keeps all that it has to tell, and tells it to whoever attaches."""

import time
from contextlib import closing

import pytest

from appliance.sandbox import policy, protocol
from appliance.sandbox.protocol import Channel, Phase, Place
from appliance.sandbox.runner import Sandbox
from appliance.sandbox.work import Handover, Spec, Work
from tests.support.home import engine, eventually, write_files

pytestmark = pytest.mark.engine

COUNTS = "import time\nfor n in range(20): print(n); time.sleep(0.05)\nopen('done', 'w').write('yes')"


@pytest.fixture
def loaded(docker, python, tmp_path):
    """Gives a parked sandbox with this program in it, and its work."""
    made = []

    def load(code, text=b"", **work):
        made.append(sandbox := Sandbox.fresh(docker, Spec(python), tmp_path, {}))
        sandbox.park()
        inputs = write_files(tmp_path / f"input-{sandbox.id}", {"main.py": code})
        sandbox.load(work := Work("job", inputs, text, 99, tmp_path / f"results-{sandbox.id}", **work))
        return sandbox, work

    yield load
    for sandbox in made:
        sandbox.destroy()


def successor_of(sandbox):
    sandbox.link.hang_up()
    (successor := Sandbox(sandbox.backend, sandbox.spec, sandbox.folder, {})).adopt(sandbox.link.boot_id)
    return successor


def phase_of(sandbox):
    (body,) = sandbox.link.ask([protocol.watch(0, 0)], lambda: None)
    return protocol.read_status(body).phase


def launch_of(sandbox, text_bytes=0):
    return protocol.launch(sandbox.link.boot_id, text_bytes, 99)


def test_a_launch_that_is_sent_again_starts_nothing(loaded):
    sandbox, work = loaded("print('ran')")
    sandbox.link.tell(launch_of(sandbox), launch_of(sandbox))
    eventually(lambda: phase_of(sandbox) is Phase.ENDED)
    sandbox.link.tell(launch_of(sandbox))
    assert (sandbox.follow(work).exit_code, (work.results / "stdout").read_text()) == (0, "ran\n")


def test_a_launch_for_another_boot_id_or_with_part_of_its_text_is_void(loaded):
    for wrong in lambda _: protocol.launch("00" * 16, 4, 99), lambda sandbox: launch_of(sandbox, 5):
        sandbox, work = loaded("print('ran')", b"text")
        sandbox.link.tell(wrong(sandbox), launch_of(sandbox, 4))
        assert sandbox.follow(work).code == "EXECUTION_NOT_STARTED"


def test_a_successor_cannot_launch_and_no_launch_counts_once_it_has_looked(loaded):
    sandbox, work = loaded("print('ran')")
    with pytest.raises(RuntimeError):
        (successor := successor_of(sandbox)).launch(work)
    assert successor.follow(work).code == "EXECUTION_NOT_STARTED"
    successor.link.tell(launch_of(sandbox))
    assert phase_of(successor) is Phase.RETIRED


@pytest.mark.parametrize("missing", [1, 2, 30])
def test_a_launch_that_was_cut_short_is_not_completed_by_the_next_connection(loaded, missing):
    sandbox, work = loaded("print('ran')")
    sandbox.link._channel._connection.send(launch_of(sandbox).encode()[:-missing])
    time.sleep(0.2)
    assert successor_of(sandbox).follow(work).code == "EXECUTION_NOT_STARTED"


def test_a_container_that_is_started_again_is_not_taken_for_the_job_and_runs_nothing(loaded):
    sandbox, work = loaded("print('ran')")
    sandbox.link.tell(launch_of(sandbox))
    engine().api.restart(name := f"appliance-{sandbox.id}", timeout=0)
    with closing(Channel(sandbox.container.attach())) as channel:
        channel.send(launch_of(sandbox), watch := protocol.watch(0, 0))
        assert protocol.read_status(channel.answer(watch, 60)).phase is Phase.RETIRED
    assert successor_of(sandbox).follow(work).code == "EXECUTION_INDETERMINATE"
    assert engine().api.wait(name, timeout=60)["StatusCode"] == 100


def test_each_successor_goes_on_where_the_last_left_off(loaded):
    def hand_over():
        raise Handover

    code = COUNTS.replace("print(n)", "print(str(n) * 30000)")
    (sandbox, work), handovers = loaded(code, cancelled=hand_over), 0
    follow = sandbox.launch
    while handovers < 4:
        with pytest.raises(Handover):
            follow(work)
        follow, handovers = (sandbox := successor_of(sandbox)).follow, handovers + 1
    outcome = follow(Work("job", work.input, b"", 99, work.results))
    assert (outcome.exit_code, outcome.outputs[-1].path) == (0, "output/done")
    assert (work.results / "stdout").read_text() == "".join(f"{str(n) * 30000}\n" for n in range(20))
    assert successor_of(sandbox).follow(Work("job", work.input, b"", 99, work.results)) == outcome


def test_a_job_prints_and_ends_with_nobody_listening(loaded):
    sandbox, work = loaded("print('x' * (8 << 20))")
    sandbox.link.tell(launch_of(sandbox))
    eventually(lambda: phase_of(sandbox) is Phase.ENDED)
    outcome = successor_of(sandbox).follow(work)
    assert (outcome.exit_code, outcome.outputs[0].size) == (0, (8 << 20) + 1)


def test_a_sandbox_that_hears_nothing_ends_itself_and_one_that_gets_heartbeats_does_not(loaded, monkeypatch):
    monkeypatch.setattr(policy, "PATIENCE_SECONDS", 3)
    (kept, _), (left, work) = (loaded("import time; time.sleep(999)") for _ in range(2))
    for sandbox in kept, left:
        sandbox.link.tell(launch_of(sandbox))

    def has_ended():
        kept.link.tell(protocol.HEARTBEAT)
        return not left.backend.inspect(f"appliance-{left.id}")["State"]["Running"]

    eventually(has_ended, "it to end itself")
    assert (phase_of(kept), left.follow(work).code) == (Phase.RUNNING, "EXECUTION_INDETERMINATE")


def test_no_link_is_followed_and_no_pipe_waited_on_whatever_a_running_job_has_put_at_a_path(loaded):
    sandbox, _ = loaded("""
import os, time
os.symlink('/etc', 'folder'); os.symlink('/etc/passwd', 'link'); os.mkfifo('pipe')
open('plain', 'w').write('x')
time.sleep(999)
""")
    sandbox.link.tell(launch_of(sandbox))

    def read(path):
        return b"".join(sandbox.link.ask(protocol.read_file(Place.WORK, path, 9), lambda: None))

    eventually(lambda: read(b"plain") == b"x")
    assert [read(path) for path in (b"folder/passwd", b"link", b"pipe")] == [b""] * 3
    assert list(sandbox.link.ask([protocol.list_folder(Place.WORK, b"folder/")], lambda: None)) == [b""]
