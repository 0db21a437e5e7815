import json
import shutil
from functools import partial

import pytest

from appliance.client import connect
from appliance.core.canonical import canonical
from appliance.evidence import log, outbox
from appliance.evidence.files import BadEvidence
from appliance.evidence.trusted import ApplianceKey
from appliance.home.layout import Home
from appliance.ledger import keys, merkle, notes
from tests.evidence.keep import read_tree
from tests.support.gateway import Gateway
from tests.support.home import make_key, write_files

pytestmark = pytest.mark.engine


@pytest.fixture
def home(finished, tmp_path, monkeypatch):
    """A copy of the outbox. No worker writes to it, so there is nothing to wait for."""
    monkeypatch.setattr(log, "CHECKPOINT_WAIT_SECONDS", 0)
    monkeypatch.setattr(outbox, "PATIENCE_SECONDS", 0)
    shutil.copytree(finished.home.outbox, tmp_path / "outbox")
    return Home(tmp_path)


def faults(home, *kept):
    client = connect(home.root)
    key = ApplianceKey(client.identity())
    with pytest.raises(BadEvidence) as caught:
        outbox.verify_outbox(client, key, kept={path.name: key.kept_checkpoint(path) for path in kept})
    return str(caught.value)


def entries(home):
    return home.entries.read_bytes().splitlines()


def changed(entry, **changes):
    return canonical(json.loads(entry) | changes)


def rewrite(home, lines, *, hashes=False, signer=None):
    home.entries.write_bytes(b"".join(line + b"\n" for line in lines))
    frontier, stored = [], []
    for size, line in enumerate(lines):
        frontier, added = merkle.append(frontier, size, merkle.leaf_hash(line))
        stored += added
    if hashes or signer:
        home.hashes.write_bytes(b"".join(stored))
    if signer:
        key = keys.load(signer.home.key.read_bytes())
        home.checkpoint.write_bytes(notes.sign_checkpoint(key, len(lines), merkle.root(frontier)))


def test_an_honest_log_verifies_and_extends_kept_checkpoints(finished, tmp_path):
    printed = finished.cli("checkpoint").stdout
    assert printed == finished.home.checkpoint.read_text()
    (tmp_path / "mailed").write_bytes(f"\n{printed}\n\n".replace("\n", " \r\n").encode("utf-8-sig"))
    (tmp_path / "appliance.json").write_text(finished.cli("checkpoint", "--identity").stdout)
    result = finished.cli(
        *("verify", "--appliance", tmp_path / "appliance.json", "--signers", finished.home.allowed_signers),
        *("--checkpoint", tmp_path / "mailed", "--checkpoint", finished.folder / "early.checkpoint"),
    )
    assert result.stdout.startswith("verified: 24 entries")
    assert "11 for spent nonces" in result.stdout
    assert result.stdout.count("extends") == 2


def test_an_empty_log_verifies(idle):
    assert idle.cli("verify").stdout.startswith("verified: 0 entries")


def test_a_receipt_by_an_operator_whom_the_auditor_does_not_accept_is_named(finished, tmp_path):
    stranger = make_key(tmp_path / "stranger").with_suffix(".pub").read_text()
    (tmp_path / "signers").write_text(f"operator {stranger}")
    result = finished.cli("verify", "--signers", tmp_path / "signers", check=False)
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr.startswith("error: jobs/hello/receipt: as of")


@pytest.mark.parametrize("harm", ["changed", "dropped", "doubled", "swapped", "garbled"])
def test_each_entry_when_harmed_is_the_first_named(home, harm):
    lines = entries(home)
    for index, line in enumerate(lines[: -1 if harm == "swapped" else None]):
        before, after = lines[:index], lines[index + 1 :]
        instead = {
            "changed": [changed(line, time="2001-01-01T00:00:00Z"), *after],
            "dropped": after,
            "doubled": [line, line, *after],
            "swapped": [*after[:1], line, *after[1:]],
            "garbled": [line[:40], *after],
        }
        rewrite(home, before + instead[harm])
        assert faults(home).startswith(log.entry_name(index + (harm == "doubled")))


@pytest.mark.parametrize("harm", ["deleted", "emptied", "all of log/ deleted", "attempts disguised"])
def test_a_damaged_log_gives_no_all_clear(finished, home, harm):
    if harm == "deleted":
        home.entries.unlink()
    elif harm == "emptied":
        home.entries.write_bytes(b"")
    elif harm == "all of log/ deleted":
        shutil.rmtree(home.log)
    else:
        rewrite(home, [line.replace(b'"kind":"attempt"', b'"kind":"verdict"') for line in entries(home)])
    for command in "verify", "audit":
        result = finished.cli(command, "--home", home.root, check=False)
        assert (result.returncode, result.stdout) == (1, "")
        assert "log/entries.jsonl" in result.stderr or "no checkpoint" in result.stderr


def test_a_damaged_log_gives_no_all_clear_through_a_gateway(finished, tmp_path):
    home = Home(
        shutil.copytree(finished.home.root, tmp_path / "home", ignore=shutil.ignore_patterns("state"))
    )
    lines = entries(home)
    with Gateway(home) as gateway, gateway.client("viewer") as client:
        key = ApplianceKey(client.identity())
        for left, index in ([*lines[:5], b"junk", *lines[6:]], 5), ([], 0):
            rewrite(home, left)
            for read in (
                partial(outbox.verify_outbox, client, key),
                lambda: list(log.proven_entries(client, print)),
            ):
                with pytest.raises(BadEvidence) as caught:
                    read()
                assert str(caught.value).startswith(log.entry_name(index))


def test_an_entry_that_no_checkpoint_covers_fails(home):
    lines = entries(home)
    rewrite(home, [*lines, changed(lines[2], log_index=len(lines))], hashes=True)
    assert faults(home).startswith(f"{log.entry_name(len(lines))}: no checkpoint covers it")


def test_an_entry_changed_together_with_the_hashes_is_named_by_its_copy(home):
    lines = entries(home)
    rewrite(home, [lines[0], changed(lines[1], exit_code=1), *lines[2:]], hashes=True)
    found = faults(home)
    assert found.startswith("log/entries.jsonl: was changed")
    assert "jobs/hello/verdict.json: is not entry 1 of the log" in found


@pytest.mark.parametrize("change", ["changed", "dropped"])
def test_each_published_file_when_changed_or_dropped_is_named(home, change):
    vouched = ("jobs/", "climbs/", "log/hashes") + ("log/checkpoint",) * (change == "changed")
    files = {name: data for name, data in read_tree(home.outbox).items() if name.startswith(vouched)}
    assert len(files) > 60
    for name, data in files.items():
        (home.outbox / name).unlink()
        if change == "changed":
            (home.outbox / name).write_bytes(b" " + data)
        elif name.endswith("refusal.json") or name == "jobs/try-2/verdict.json":
            # Only a notice of an entry that spent nothing, which is still in the log.
            (home.outbox / name).write_bytes(data)
            continue
        assert name in faults(home)
        (home.outbox / name).write_bytes(data)


def test_added_outputs_and_verdicts_are_named(home):
    verdict = home.job("hello").verdict.read_bytes()
    write_files(home.jobs, {"hello/output/extra": "x", "invented/verdict.json": verdict})
    found = faults(home)
    assert "jobs/hello/output/extra: was added" in found
    assert "jobs/invented/verdict.json: job_id is hello" in found


def test_a_mark_of_pruning_excuses_missing_outputs_but_not_changed_ones(home):
    write_files(home.job("hello").path, {"pruned": "", "stdout": "goodbye"})
    home.job("hello").stderr.unlink()
    assert [line.split(":")[0] for line in faults(home).splitlines()] == ["jobs/hello/stdout"]


def test_a_rollback_shows_only_against_a_kept_checkpoint(finished, home):
    rewrite(home, entries(home)[:2], signer=finished)
    for path in [home.climbs, *(path for path in home.jobs.iterdir() if path.name != "hello")]:
        shutil.rmtree(path)
    assert finished.cli("verify", "--home", home.root).stdout.startswith("verified: 2 entries")
    assert "is of 24 entries, and the log has only 2" in faults(home, finished.home.checkpoint)


def test_a_log_rewritten_and_signed_again_fails_against_a_kept_checkpoint(finished, home):
    lines = entries(home)
    rewrite(home, [*lines[:2], changed(lines[2], detail="nothing to see"), *lines[3:]], signer=finished)
    home.job("late").refusal.unlink()
    assert finished.cli("verify", "--home", home.root, "--checkpoint", finished.folder / "early.checkpoint")
    assert faults(home, finished.home.checkpoint).startswith("checkpoint: the log does not begin with")


@pytest.mark.parametrize(
    ("index", "expected"), [(0, "a second time"), (1, "settles entry 0, which is not open")]
)
def test_a_signed_log_with_a_second_spend_or_verdict_fails(finished, home, index, expected):
    lines = entries(home)
    rewrite(home, [*lines, changed(lines[index], log_index=len(lines))], signer=finished)
    assert expected in faults(home)


def test_another_appliances_checkpoint_is_refused(home, tmp_path):
    (tmp_path / "kept").write_bytes(notes.sign_checkpoint(keys.load(keys.generate()), 0, merkle.root([])))
    assert "it is from another appliance" in faults(home, tmp_path / "kept")
