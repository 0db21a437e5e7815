import shutil
import signal
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing

import pytest

from appliance.client import connect
from appliance.core.codes import ApplianceError
from appliance.evidence.bundle import verify_bundle
from appliance.evidence.export import export
from appliance.evidence.files import Files
from appliance.evidence.outbox import verify_outbox
from appliance.evidence.trusted import ApplianceKey, Operators
from appliance.home.files import write_atomic
from appliance.home.layout import Home
from tests.evidence import keep
from tests.support.gateway import Gateway
from tests.support.home import eventually, stamp

pytestmark = pytest.mark.engine

SLEEPER = "import time\nprint('started', flush=True)\ntime.sleep(50)"


def export_and_verify(appliance, job_id):
    folder = appliance.folder / f"{job_id}-evidence"
    assert appliance.cli("export", job_id, "--out", folder).stdout == f"{folder}\n"
    keys = "--appliance", appliance.home.identity, "--signers", appliance.home.allowed_signers
    return appliance.cli("verify", folder, *keys).stdout


def refusal(client, job_id, folder):
    with pytest.raises(ApplianceError) as caught:
        export(client, job_id, folder / "out")
    assert not (folder / "out").exists()
    return str(caught.value)


def test_a_gateway_gives_the_same_bundles_and_the_same_log(finished, handed, tmp_path):
    with Gateway(finished.home) as gateway:
        remote = {"env": {"APPLIANCE_TOKEN": gateway.token("viewer")}}
        for job_id, kind in ("hello", "job"), ("ascent", "climb"):
            finished.cli("export", job_id, "--out", tmp_path / kind, "--url", gateway.url, **remote)
            assert keep.read_tree(tmp_path / kind) == keep.read_tree(handed / kind)
        assert finished.cli("verify", "--url", gateway.url, **remote).stdout == finished.cli("verify").stdout


@pytest.mark.parametrize(
    ("job_id", "expected"),
    [
        ("nothing", "there is no job nothing"),
        ("../hello", "not a valid id"),
        ("late", "It was refused with MAX_WALL_SECONDS_OUT_OF_RANGE"),
        ("try-0", "part of the climb ascent"),
    ],
)
def test_what_is_not_a_run_or_a_climb_is_refused(finished, tmp_path, job_id, expected):
    assert expected in refusal(finished.client, job_id, tmp_path)


def test_a_folder_that_holds_something_is_left_alone(finished, tmp_path):
    (tmp_path / "mine").write_text("precious")
    with pytest.raises(ApplianceError, match="already there"):
        export(finished.client, "hello", tmp_path)
    assert keep.read_tree(tmp_path) == {"mine": b"precious"}


@pytest.mark.parametrize("name", ["stdout", "input/main.py", "job.json", "verdict.json", "attestation.json"])
def test_a_file_that_the_log_does_not_vouch_for_stops_the_export_and_leaves_nothing(finished, tmp_path, name):
    shutil.copytree(finished.home.outbox, tmp_path / "outbox")
    with (tmp_path / "outbox/jobs/try-4" / name).open("ab") as file:
        file.write(b" ")
    assert f"attempts/3/{name}" in refusal(connect(tmp_path), "ascent", tmp_path)


def run_after(prelude, appliance, *arguments, env=None):
    """Run the real command in a process that has first run `prelude`."""
    program = f"{prelude}\nfrom appliance.cli import main\nmain()"
    command = [sys.executable, "-c", program, *map(str, arguments)]
    return subprocess.run(command, env=appliance.environment(env), capture_output=True, text=True)


CUT = """
import os, sys
def cut(event, given):
    if event == {event!r} and str(given[0]).endswith({name!r}) and {out!r} in str(given[0]) and not done:
        done.append(True)
        os.kill(os.getpid(), {number})
done = []
sys.addaudithook(cut)
"""


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL], ids=lambda number: number.name)
@pytest.mark.parametrize(
    ("event", "name"), [("open", "attempts/2/job.json"), ("open", "bundle.json"), ("os.rename", "attempts")]
)
def test_an_export_that_is_cut_is_no_bundle_and_can_be_made_again(finished, handed, number, event, name):
    out = handed / "cut"
    prelude = CUT.format(event=event, name=name, out=str(out), number=int(number))
    assert run_after(prelude, finished, "export", "ascent", "--out", out).returncode in (
        -number,
        128 + number,
    )
    assert not (out / "bundle.json").exists()
    assert number == signal.SIGKILL or not out.exists()
    finished.cli("export", "ascent", "--out", out)
    assert keep.read_tree(out) == keep.read_tree(handed / "climb")


def test_an_export_waits_for_the_checkpoint_that_covers_it(finished, tmp_path):
    shutil.copytree(finished.home.outbox, tmp_path / "outbox")
    checkpoint, latest = tmp_path / "outbox/log/checkpoint", finished.home.checkpoint.read_bytes()
    shutil.copy(finished.folder / "early.checkpoint", checkpoint)
    threading.Timer(0.3, write_atomic, [checkpoint, latest]).start()
    export(connect(tmp_path), "ascent", tmp_path / "out")
    assert (tmp_path / "out/checkpoint").read_bytes() == latest


def test_a_run_is_exported_only_once_it_has_ended_however_it_ended(appliance, tmp_path):
    assert appliance.run("raise SystemExit(7)", id="failed").exit_code == 7
    assert "EXECUTION_FAILED, exit code 7" in export_and_verify(appliance, "failed")

    appliance.submit(SLEEPER, id="lost")
    assert "has not run" in refusal(appliance.client, "lost", tmp_path)
    appliance.approve("lost")
    eventually(lambda: b"".join(appliance.client.read_stream("lost", "stdout")))
    assert "is still running" in refusal(appliance.client, "lost", tmp_path)
    assert "1 admitted, with no verdict yet" in appliance.cli("verify").stdout

    appliance.stop(number=signal.SIGKILL)
    appliance.kill_sandbox("lost")
    appliance.start()
    appliance.wait("lost")
    assert "EXECUTION_INDETERMINATE" in export_and_verify(appliance, "lost")
    assert "2 for spent nonces" in appliance.cli("verify").stdout


def test_evidence_from_before_a_restore_verifies_after_it_and_pruning_keeps_the_log_whole(finished, tmp_path):
    finished.cli("backup", tmp_path / "backup")
    home, at = Home(tmp_path / "home"), ("--home", tmp_path / "home")
    finished.cli("restore", tmp_path / "backup", *at)
    client, key = connect(home.root), ApplianceKey.from_file(home.identity)
    assert client.identity().audience != finished.client.identity().audience
    export(client, "ascent", tmp_path / "again")
    for folder in finished.folder / "handed/job", tmp_path / "again":
        assert verify_bundle(
            Files.in_folder(folder), key, Operators.from_files(home.config / "former_signers")
        ).verdict.ok

    finished.cli("prune", "--older-than", "0", *at)
    for job_id in "hello", "ascent":
        assert "have been pruned" in refusal(client, job_id, tmp_path)
    summary = verify_outbox(client, key, kept={"kept": key.kept_checkpoint(finished.home.checkpoint)})
    assert (summary.settled, summary.pruned, len(summary.restorations)) == (11, 8, 1)


def test_a_climb_that_a_restore_ended_is_never_said_to_be_whole(appliance, tmp_path):
    keep.open_climb(appliance, "cut")
    appliance.cli("drain")
    appliance.cli("backup", tmp_path / "backup")
    appliance.stop()
    assert "is draining, as it was at the backup" in appliance.cli("restore", tmp_path / "backup").stdout

    shown = export_and_verify(appliance, "cut")
    appliance.cli("climb", "report", "cut", "--out", tmp_path / "cut.html")

    assert "none missing" not in shown
    for text in (shown, (tmp_path / "cut.html").read_text()):
        assert "made after the backup are not on record" in text


def test_a_climb_is_exported_only_once_closed_even_with_no_attempt(appliance, tmp_path):
    keep.open_climb(appliance, "flat")
    assert "is still open" in refusal(appliance.client, "flat", tmp_path)
    appliance.wait(appliance.client.submit("flat", kind="close"))
    assert appliance.wait(appliance.submit(route="flat", kind="candidate")).code == "CLIMB_CLOSED"
    assert "0, none missing" in export_and_verify(appliance, "flat")
    assert "2 for spent nonces" in appliance.cli("verify").stdout


def test_the_whole_log_verifies_at_any_moment_while_jobs_run(appliance):
    receipts = [appliance.sign(appliance.fields(appliance.submit())) for _ in range(12)]
    for receipt in receipts:
        appliance.drop(receipt)
    key = ApplianceKey(appliance.client.identity())
    assert eventually(lambda: verify_outbox(appliance.client, key).settled == 12)


def test_a_receipt_that_expires_while_the_ledger_is_busy_leaves_no_admission_that_verify_would_fail(shared):
    assert shared.run().ok
    fields = shared.fields(shared.submit(), expires_at=stamp(3))
    with closing(sqlite3.connect(shared.home.ledger, timeout=60)) as rival:
        rival.execute("BEGIN IMMEDIATE")
        shared.drop(shared.sign(fields))
        eventually(lambda: stamp(-1) >= fields["expires_at"])
    assert shared.wait(fields["job_id"]).code == "RECEIPT_EXPIRED"
    assert not shared.is_spent(fields["nonce"])
