"""A damaged outbox is a clear error to every reader, at a home and over HTTP, and a problem in `status`."""

import shutil

import pytest

from appliance.client import ApplianceError, connect
from appliance.core.published import Metrics
from appliance.gateway.webhook import Watcher
from appliance.home.log import check_log
from tests.client.unserved import run
from tests.gateway.support import admission_of, bare_home, publish, verdict_of, well_formed_receipt


def write_log(home, size):
    for index in range(size):
        publish(home, verdict_of(f"job{index}", log_index=index))
    home.checkpoint.write_text(f"origin\n{size}\nroot\n")
    return home.entries.read_bytes().splitlines(keepends=True)


def rewritten(change):
    return lambda home, lines: home.entries.write_bytes(b"".join(change(lines)))


DAMAGE = {
    "deleted": lambda home, _: home.entries.unlink(),
    "emptied": rewritten(lambda _: []),
    "last entry lost": rewritten(lambda lines: lines[:-1]),
    "cut inside an entry": rewritten(lambda lines: [*lines[:-1], lines[-1][:-9]]),
    "first entry lost": rewritten(lambda lines: lines[1:]),
    "middle entry lost": rewritten(lambda lines: lines[:2] + lines[3:]),
    "zeroed": rewritten(lambda lines: [bytes(len(line)) for line in lines]),
    "junk inside": rewritten(lambda lines: [*lines[:2], b"junk\n", *lines[3:]]),
    "junk at the end": rewritten(lambda lines: [*lines, b"{}\n"]),
    "checkpoint zeroed": lambda home, _: home.checkpoint.write_bytes(bytes(99)),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_no_reader_takes_a_damaged_log_for_a_shorter_one(gateway, damage):
    home = gateway.home
    DAMAGE[damage](home, write_log(home, 5))
    for client in (connect(home.root), gateway.client()):
        name = client.drop(well_formed_receipt("job"))
        for read in (client.entries, client.history, client.log):
            with pytest.raises(ApplianceError, match=r"outbox/log/\S+ is damaged"):
                list(read())
        with pytest.raises(ApplianceError, match="is damaged"):
            client.answer(name)
        assert sum("is damaged" in problem for problem in client.status().problems) == 1
    page = gateway.http("viewer").get(gateway.url)
    assert page.status_code == 503 and "is damaged" in page.text and "no verdicts yet" not in page.text


def test_the_commands_report_a_lost_log_even_with_its_checkpoint_gone(tmp_path):
    home = bare_home(tmp_path)
    home.metrics.write_bytes(Metrics(log_size=5).to_bytes())
    shutil.rmtree(home.log)
    for command in (["log"], ["log", "--json"]):
        result = run("--home", home.root, *command)
        assert (result.returncode, result.stdout) == (1, b"") and "is damaged" in result.stderr


def test_junk_among_the_unsigned_refusals_is_named(tmp_path):
    client = connect(bare_home(tmp_path).root)
    client.home.unsigned.write_bytes(b"\0\n")
    with pytest.raises(ApplianceError, match=r"unsigned\.jsonl is damaged") as caught:
        client.log()
    assert str(caught.value) in client.status().problems


def test_damage_deep_in_a_long_log_is_named_after_its_download_has_begun(gateway):
    lines = write_log(gateway.home, 300)
    gateway.home.entries.write_bytes(b"".join([*lines[:150], b"junk\n", *lines[151:]]))
    received = []
    with pytest.raises(ApplianceError, match="a line that is no record"):
        received.extend(gateway.client("viewer").entries())
    assert len(received) == 150


def test_a_log_ahead_of_its_checkpoint_or_half_way_through_a_line_is_whole(tmp_path):
    home = bare_home(tmp_path)
    lines = write_log(home, 5)
    home.checkpoint.write_text("origin\n3\nroot\n")
    home.entries.write_bytes(b"".join(lines)[:-9])
    check_log(home)
    assert len(connect(home.root).log()) == 4


def test_the_repair_of_a_log_announces_no_old_verdict_again(tmp_path):
    home = bare_home(tmp_path)
    lines = write_log(home, 5)
    watcher = Watcher(home)
    for kept in (lines[:1], lines):
        home.entries.write_bytes(b"".join(kept))
        assert watcher.look() == []


@pytest.mark.parametrize("name", ["job.json", "admission.json", "verdict.json", "refusal.json"])
def test_a_damaged_file_of_a_job_is_named(gateway, name):
    folder = gateway.home.job("job")
    folder.path.mkdir()
    if name != "refusal.json":
        folder.admission.write_bytes(admission_of("job").to_bytes())
    (folder.path / name).write_bytes(bytes(99))
    for client in (connect(gateway.home.root), gateway.client()):
        with pytest.raises(ApplianceError, match=f"outbox/jobs/job/{name} is damaged"):
            client.job("job") if name == "job.json" else client.state("job")
