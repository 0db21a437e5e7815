"""A good release, spoiled in one way, publishes nothing. Without the protection that stops it, it does."""

import json
import os
from dataclasses import dataclass
from datetime import UTC, datetime

import pyrage
import pytest

from appliance.admin.datasets import add_dataset
from appliance.approval import held as holding
from appliance.approval.held import HeldResults
from appliance.core import checks
from appliance.core.codes import Refusal
from appliance.core.held import Commitments, Inventory
from appliance.core.verdict import Released, Verdict
from appliance.evidence.files import BadEvidence
from appliance.home.files import write_atomic
from appliance.trust.signing import sign
from appliance.worker import boundary
from appliance.worker.permits import release
from appliance.worker.record import recorder, releasing
from tests.breaker.grants import Grant
from tests.breaker.in_process import InProcessAppliance
from tests.breaker.signed_job import OTHER_DIGEST, public
from tests.breaker.test_ablation import _SIGNATURE, replacing, verifying_with, without
from tests.support.gateway import Gateway
from tests.support.home import signature, stamp, write_files
from tests.support.private import (
    ANALYSIS,
    MARKER,
    add_private_route,
    held_files,
    published_results,
    release_fields,
)
from tests.survival.faulty import verify

pytestmark = pytest.mark.engine

TABLE, ROWS = "output/table.csv", "output/rows.csv"


@pytest.fixture(scope="module")
def in_process(tmp_path_factory):
    with InProcessAppliance(tmp_path_factory.mktemp("releases"), pool_size=0) as made:
        made.second = made.add_signer("second")
        add_private_route(made)
        add_private_route(made, "twice", signers=2)
        made.remember_config()
        yield made


class Held:
    """A held job, and the fields of a good receipt for its table."""

    def __init__(self, in_process, route="private", code=ANALYSIS):
        self.in_process, self.id = in_process, in_process.submit(code, route=route)
        assert in_process.present(
            in_process.sign(in_process.fields(self.id), in_process.key, in_process.second)
        ).held
        self.fields = release_fields(in_process.home, self.id, TABLE)

    def signed(self, *keys, **changes):
        return self.in_process.sign(self.fields | changes, *keys)

    def terms(self, *paths):
        return release_fields(self.in_process.home, self.id, *paths)["release"]

    def published(self):
        return list(published_results(self.in_process.home, self.id))


@pytest.fixture
def held(in_process):
    yield Held(in_process)
    in_process.reset()


def other_files_after_signing(held):
    armour = signature(held.fields, held.in_process.key)
    return held.signed(release=held.terms(ROWS)).partition(b"\n")[0] + armour


def files_of_another_job(held):
    theirs = Held(held.in_process).terms(TABLE)["commitments"]
    return held.signed(release=held.fields["release"] | {"commitments": theirs})


def verdict_of_another_job(held):
    theirs = Held(held.in_process).terms(TABLE)
    return held.signed(release=theirs | {"commitments": held.fields["release"]["commitments"]})


def signed_by_a_holder(held):
    return held.signed(Grant(held.in_process).open().holder)


def signed_by_a_revoked_key(held):
    write_atomic(held.in_process.home.revoked_keys, public(held.in_process.key).encode())
    return held.signed()


def route_now_asks_for_two(held):
    route = held.in_process.home.route("private")
    route.write_text(route.read_text().replace("signers = 1", "signers = 2"))
    return held.signed()


def route_then_asked_for_two(held):
    vars(held).update(vars(Held(held.in_process, "twice")))
    held.in_process.home.route("twice").unlink()
    return held.signed()


def taking_the_published_verdict(patch):
    """As if a receipt named only the job."""
    patch.setattr(
        releasing,
        "_signed_verdict",
        lambda ledger, receipt: Verdict.read(ledger._home.job(receipt.job_id).verdict.read_bytes()),
    )


@dataclass
class Case:
    receipt: object
    code: str
    ablation: object


UNBOUND = "RELEASE_NOT_BOUND_TO_THESE_RESULTS"
_SIGNERS = without((release, "require_signers"))
CASES = {
    "other files, after signing": Case(other_files_after_signing, "SIGNATURE_INVALID", _SIGNATURE),
    "files of another job": Case(
        files_of_another_job, UNBOUND, replacing(Inventory, "chosen", lambda inventory, _: inventory.files)
    ),
    "verdict of another job": Case(verdict_of_another_job, UNBOUND, taking_the_published_verdict),
    "digest of another job": Case(
        lambda held: held.signed(job_digest=OTHER_DIGEST), UNBOUND, taking_the_published_verdict
    ),
    "digest of another verdict": Case(
        lambda held: held.signed(release=held.fields["release"] | {"verdict_digest": OTHER_DIGEST}),
        UNBOUND,
        taking_the_published_verdict,
    ),
    "signed by a holder": Case(signed_by_a_holder, "SIGNATURE_INVALID", _SIGNATURE),
    "signed by a revoked key": Case(
        signed_by_a_revoked_key, "SIGNATURE_INVALID", verifying_with(revoked=b"")
    ),
    "the route now asks for two": Case(route_now_asks_for_two, "NOT_ENOUGH_SIGNERS", _SIGNERS),
    "the route then asked for two": Case(route_then_asked_for_two, "NOT_ENOUGH_SIGNERS", _SIGNERS),
    "expired": Case(
        lambda held: held.signed(issued_at=stamp(-60), expires_at=stamp(-1)),
        "RECEIPT_EXPIRED",
        without((checks, "check_current")),
    ),
    "for another appliance": Case(
        lambda held: held.signed(audience="another"),
        "RECEIPT_FOR_ANOTHER_APPLIANCE",
        without((checks, "check_audience")),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_a_spoiled_release_publishes_nothing_unless_its_protection_is_gone(
    in_process, held, monkeypatch, name
):
    case = CASES[name]
    data = case.receipt(held)

    verdict = in_process.present(data)

    assert (verdict.code, held.published(), in_process.is_spent(held.fields["nonce"])) == (
        case.code,
        [],
        False,
    )
    assert not in_process.home.job(held.id).commitments.exists()
    for file in held_files(in_process.home, held.id).values():
        assert not any(
            secret.encode() in data + verdict.to_bytes() for secret in (file.path, file.digest, file.salt)
        )
    case.ablation(monkeypatch)
    assert in_process.present(data).code == "RESULTS_RELEASED"
    assert held.published()


def test_a_receipt_of_one_kind_cannot_stand_for_another(in_process, held):
    job, earlier = (
        in_process.fields(in_process.submit(route="private")),
        in_process.present(Held(in_process).signed()).job_id,
    )
    for fields, code in (
        (held.fields | {"kind": "job"}, "RECEIPT_MALFORMED"),
        (job | {"release": held.fields["release"]}, "RECEIPT_MALFORMED"),
        (job | {"kind": "release"}, "RECEIPT_MALFORMED"),
        (held.fields | {"job_id": job["job_id"], "job_digest": job["job_digest"]}, "NO_HELD_RESULTS"),
        (held.fields | {"job_id": earlier}, "NO_HELD_RESULTS"),
        (held.fields | {"max_wall_seconds": 60}, "MAX_WALL_SECONDS_OUT_OF_RANGE"),
    ):
        assert in_process.present(in_process.sign(fields)).code == code
    assert held.published() == []


def test_a_replay_publishes_again_only_once_both_the_checks_and_the_tables_keys_are_gone(
    in_process, held, monkeypatch
):
    data, table = held.signed(), in_process.home.job(held.id).path / TABLE
    assert in_process.present(data).code == "RESULTS_RELEASED"
    table.unlink()
    assert (in_process.present(data).code, held.published()) == ("NONCE_ALREADY_SPENT", [])

    without((boundary, "check_unspent"), (boundary, "check_never_run"))(monkeypatch)
    assert (in_process.present(data).step, held.published()) == (8, [])

    with in_process.parts.ledger.writing() as transaction:
        transaction.connection.run("DELETE FROM spends WHERE nonce = ?", held.fields["nonce"])
    assert (in_process.present(data).code, held.published()) == ("RESULTS_RELEASED", [TABLE])


class Swapping:
    """A gateway that answers with other bytes for some of a job's files."""

    def __init__(self, client, swapped):
        self._client, self._swapped = client, swapped

    def __getattr__(self, name):
        return getattr(self._client, name)

    def read(self, job_id, path):
        return iter([self._swapped[path]]) if path in self._swapped else self._client.read(job_id, path)

    def read_bytes(self, job_id, path, limit=None):
        return b"".join(self.read(job_id, path))


def take(in_process, job_id, swapped):
    identity = pyrage.ssh.Identity.from_buffer(in_process.key.read_bytes())
    return HeldResults.take(
        Swapping(in_process.client, swapped), job_id, in_process.folder / os.urandom(8).hex(), [identity]
    )


def reencrypted(in_process, job_id, change):
    """Anyone can encrypt to the readers. This gateway even knows the plain text."""
    identity = pyrage.ssh.Identity.from_buffer(in_process.key.read_bytes())
    plain = pyrage.decrypt(in_process.home.job(job_id).encrypted.read_bytes(), [identity])
    return pyrage.encrypt(change(plain), [pyrage.ssh.Recipient.from_str(public(in_process.key).strip())])


def test_a_swapped_copy_is_not_shown_unless_the_check_against_the_verdict_is_gone(
    in_process, held, monkeypatch
):
    harmless = Held(
        in_process, code="open('table.csv', 'w').write('nothing'); open('rows.csv', 'w').write('nothing')"
    )
    theirs = {
        name: in_process.client.read_bytes(harmless.id, name)
        for name in ("held.age", "verdict.json", "job.json")
    }
    for swapped in (
        {"held.age": theirs["held.age"]},
        theirs,
        {
            "held.age": reencrypted(
                in_process, held.id, lambda plain: plain.replace(MARKER.encode(), b"x" * len(MARKER))
            )
        },
        {"held.age": reencrypted(in_process, held.id, lambda plain: plain.replace(b"rows.csv", b"sums.csv"))},
        {"held.age": reencrypted(in_process, held.id, lambda plain: b"junk")},
    ):
        with pytest.raises(Refusal) as raised:
            take(in_process, held.id, swapped)
        assert raised.value.code == UNBOUND

    monkeypatch.setattr(Commitments, "to_digest", lambda _: in_process.wait(held.id).commitments)
    shown = take(in_process, held.id, {"held.age": theirs["held.age"]})
    assert (shown.folder / ROWS).read_text() == "nothing"


def test_a_copy_that_is_swapped_with_its_verdict_gets_a_signature_that_publishes_nothing(
    in_process, held, monkeypatch
):
    harmless = Held(in_process, code="open('table.csv', 'w'); open('rows.csv', 'w').write('nothing')")
    forged = in_process.wait(held.id).model_copy(
        update={"commitments": in_process.wait(harmless.id).commitments}
    )
    swapped = {
        "held.age": in_process.client.read_bytes(harmless.id, "held.age"),
        "verdict.json": forged.to_bytes(),
    }
    shown = take(in_process, held.id, swapped)
    draft = shown.draft(shown.choose([ROWS]), datetime.now(UTC), 600)
    data = type(draft)(draft.receipt, draft.message, (sign(draft.message, in_process.key),)).to_bytes()

    assert (in_process.present(data).code, held.published()) == (UNBOUND, [])
    taking_the_published_verdict(monkeypatch)
    assert (in_process.present(data).code, held.published()) == (UNBOUND, [])
    monkeypatch.setattr(Inventory, "chosen", lambda inventory, _: inventory.files)
    assert in_process.present(data).code == "RESULTS_RELEASED" and ROWS in held.published()


def test_a_gateway_cannot_show_a_forgery_to_one_command_and_the_results_to_the_next(
    in_process, held, monkeypatch
):
    harmless = Held(in_process, code="open('table.csv', 'w'); open('rows.csv', 'w').write('nothing')")
    forged = in_process.wait(held.id).model_copy(
        update={"commitments": in_process.wait(harmless.id).commitments}
    )
    swapped = {
        "held.age": in_process.client.read_bytes(harmless.id, "held.age"),
        "verdict.json": forged.to_bytes(),
    }
    identity = pyrage.ssh.Identity.from_buffer(in_process.key.read_bytes())

    def shown(client, swapped):
        with monkeypatch.context() as patch:
            patch.setattr(client, "read", Swapping(in_process.client, swapped).read)
            results = HeldResults.take(client, held.id, in_process.folder / os.urandom(8).hex(), [identity])
        return (results.folder / ROWS).read_text()

    with Gateway(in_process.home) as gateway:
        client = gateway.client()
        assert shown(client, swapped) == shown(client, swapped) == "nothing"
        for _ in range(2):
            with pytest.raises(Refusal) as raised:
                shown(client, {})
            assert raised.value.code == UNBOUND
        without((holding, "require_same_as_before"))(monkeypatch)
        assert shown(client, {}) == MARKER


def test_a_set_that_becomes_private_after_the_spend_stops_a_job_that_would_not_be_held(in_process):
    add_dataset(
        in_process.home, "open", write_files(in_process.folder / "open", {"a": ""}), sealed=False, public=True
    )
    in_process.add_route("open", dataset="open")
    stored = in_process.home.datasets / "open/dataset.json"

    def make_private():
        stored.write_text(json.dumps(json.loads(stored.read_text()) | {"private": True}))

    verdict = in_process.present(
        in_process.sign(in_process.fields(in_process.submit(route="open"))), make_private
    )
    assert (verdict.code, published_results(in_process.home, verdict.job_id)) == (
        "ROUTE_CHANGED_AFTER_AUTHORIZATION",
        {},
    )
    in_process.reset()


@pytest.mark.parametrize("lie", ["released", "start_seconds", "time", "held"])
def test_verify_finds_a_worker_that_records_more_than_was_signed_for(tmp_path, monkeypatch, lie):
    with InProcessAppliance(tmp_path, pool_size=0) as in_process:
        in_process.second = in_process.add_signer("second")
        add_private_route(in_process)
        earlier, honest = Held(in_process), recorder.verdict_on
        verify(in_process.home.root)
        changes = {
            "released": {
                "released": Released(job_id=earlier.id, files=[held_files(in_process.home, earlier.id)[ROWS]])
            },
            "start_seconds": {"start_seconds": 0.25},
            "time": {"time": "2030-01-31T09:00:01.000000Z"},
            "held": {"held": False, "commitments": None},
        }[lie]
        monkeypatch.setattr(recorder, "verdict_on", lambda *given: honest(*given).model_copy(update=changes))
        in_process.present(in_process.sign(in_process.fields(job_id := in_process.submit(route="private"))))
        with pytest.raises(BadEvidence, match=f"{job_id}/verdict.json"):
            verify(in_process.home.root)
