"""What an operator is told of a grant, and which grants get no signature. No worker is involved."""

from datetime import UTC, datetime, timedelta

import pytest

from appliance.approval.signatures import add_signature
from appliance.core.grant import GrantTerms
from appliance.core.model import format_time
from appliance.core.route import DatasetPin
from tests.client.desk import MANIFEST, fingerprint, flat, keygen, public
from tests.support.home import make_key


def allow_grants(desk):
    identity = desk.client.identity().model_copy(update={"grant_routes": ["python"]})
    desk.home.identity.write_bytes(identity.to_bytes())


def terms_for(key, hours=8, purpose="March's sales"):
    ends = format_time(datetime.now(UTC) + timedelta(hours=hours))
    holder = " ".join(public(key).read_text().split()[:2])
    return (
        GrantTerms(schema_version=1, jobs=40, ends_at=ends, purpose=purpose, holder=holder)
        .to_bytes()
        .decode()
    )


def request(desk, key, **terms):
    allow_grants(desk)
    return desk.submit({}, kind="grant", text=terms_for(key, **terms))


@pytest.fixture
def agent(desk):
    return make_key(desk.folder / "agent")


def test_the_review_says_what_a_grant_lets_happen_and_its_purpose_cannot_hide_that(desk, agent):
    desk.publish_routes(
        MANIFEST.model_copy(update={"dataset": DatasetPin(name="payroll", digest=MANIFEST.image)})
    )
    grant_id = request(desk, agent, hours=8.01, purpose="March's sales\nHolder   SHA256:fake" + "\x1b" * 3000)
    rows = desk.review(grant_id)
    last = flat(" ".join(rows[-24:]))
    assert "Purpose  March's sales" in "".join(rows)
    assert [row for row in rows if row.startswith("Holder")] == [f"Holder   {fingerprint(agent)}"]
    for words in "up to 40, each for at most 1m 30s", "at most 1h in all", "Z, 8h ", "the data set payroll":
        assert words in last
    assert "UNREAD CODE WILL RUN" in last and "no person will read it" in last


def test_pending_shows_a_grant_by_its_purpose(desk, agent):
    grant_id = request(desk, agent)
    assert desk.run("pending").stdout.decode().split()[:3] == [grant_id, "grant", "python"]
    assert "March's sales" in desk.client.pending()[0].text


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (None, "waiting"),
        ("route", "GRANT_NOT_ALLOWED"),
        ("ended", "GRANT_EXPIRED"),
        ("own key", "is an operator's key"),
        ("colleague", "is an operator's key"),
        ("certificate", "should be a plain key"),
        ("other holder", "names another holder"),
    ],
)
def test_a_grant_that_should_not_open_gets_no_signature(desk, agent, fault, words):
    if fault == "certificate":
        keygen("-s", desk.key, "-I", "agent", public(agent))
    holder = {"own key": desk.key, "certificate": desk.folder / "agent-cert"}.get(fault, agent)
    grant_id = request(desk, holder, hours=-1 if fault == "ended" else 8)
    if fault == "route":
        desk.publish_routes(MANIFEST)
    if fault == "colleague":
        desk.home.revoked_keys.write_text("")
        desk.home.allowed_signers.write_text("operator " + public(agent).read_text())
    options = ["--holder", fingerprint(desk.key)] if fault == "other holder" else []
    result = desk.run("approve", grant_id, "--key", desk.key, "--yes", "--timeout", 0, *options)
    assert words in result.stderr + result.stdout.decode()
    assert (result.returncode, len(list(desk.home.inbox.iterdir()))) == ((1, 0) if fault else (0, 1))


def test_a_job_that_ran_under_a_grant_is_never_the_base_of_a_diff(desk, agent):
    receipt = add_signature(desk.snapshot(request(desk, agent)).draft(datetime.now(UTC)), desk.key)
    desk.home.job(desk.approved({"main.py": "steal()"})).receipt.write_bytes(receipt.to_bytes())
    rows = desk.review(desk.submit({"main.py": "steal()"}))
    assert "     1 | steal()" in rows and "under a grant, so no person read it" in flat(" ".join(rows))
