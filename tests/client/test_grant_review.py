"""What an operator is told of a grant, and which grants get no signature. No worker is involved."""

from datetime import UTC, datetime, timedelta

import pytest

from appliance.approval.signatures import add_signature
from appliance.core.grant import GrantTerms
from appliance.core.model import format_time
from appliance.core.route import DatasetPin
from tests.client.unserved import MANIFEST, fingerprint, flat, keygen, public
from tests.support.home import make_key


def allow_grants(unserved):
    identity = unserved.client.identity().model_copy(update={"grant_routes": ["python"]})
    unserved.home.identity.write_bytes(identity.to_bytes())


def terms_for(key, hours=8, purpose="March's sales"):
    ends = format_time(datetime.now(UTC) + timedelta(hours=hours))
    holder = " ".join(public(key).read_text().split()[:2])
    return (
        GrantTerms(schema_version=1, jobs=40, ends_at=ends, purpose=purpose, holder=holder)
        .to_bytes()
        .decode()
    )


def request(unserved, key, **terms):
    allow_grants(unserved)
    return unserved.submit({}, kind="grant", text=terms_for(key, **terms))


@pytest.fixture
def agent(unserved):
    return make_key(unserved.folder / "agent")


def test_the_review_says_what_a_grant_lets_happen_and_its_purpose_cannot_hide_that(unserved, agent):
    unserved.publish_routes(
        MANIFEST.model_copy(update={"dataset": DatasetPin(name="payroll", digest=MANIFEST.image)})
    )
    grant_id = request(
        unserved, agent, hours=8.01, purpose="March's sales\nHolder   SHA256:fake" + "\x1b" * 3000
    )
    rows = unserved.review(grant_id)
    last = flat(" ".join(rows[-24:]))
    assert "Purpose  March's sales" in "".join(rows)
    assert [row for row in rows if row.startswith("Holder")] == [f"Holder   {fingerprint(agent)}"]
    for words in "up to 40, each for at most 1m 30s", "at most 1h in all", "Z, 8h ", "the data set payroll":
        assert words in last
    assert "UNREAD CODE WILL RUN" in last and "no person will read it" in last


def test_pending_shows_a_grant_by_its_purpose(unserved, agent):
    grant_id = request(unserved, agent)
    assert unserved.run("pending").stdout.decode().split()[:3] == [grant_id, "grant", "python"]
    assert "March's sales" in unserved.client.pending()[0].text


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
def test_a_grant_that_should_not_open_gets_no_signature(unserved, agent, fault, words):
    if fault == "certificate":
        keygen("-s", unserved.key, "-I", "agent", public(agent))
    holder = {"own key": unserved.key, "certificate": unserved.folder / "agent-cert"}.get(fault, agent)
    grant_id = request(unserved, holder, hours=-1 if fault == "ended" else 8)
    if fault == "route":
        unserved.publish_routes(MANIFEST)
    if fault == "colleague":
        unserved.home.revoked_keys.write_text("")
        unserved.home.allowed_signers.write_text("operator " + public(agent).read_text())
    options = ["--holder", fingerprint(unserved.key)] if fault == "other holder" else []
    result = unserved.run("approve", grant_id, "--key", unserved.key, "--yes", "--timeout", 0, *options)
    assert words in result.stderr + result.stdout.decode()
    assert (result.returncode, len(list(unserved.home.inbox.iterdir()))) == ((1, 0) if fault else (0, 1))


def test_a_job_that_ran_under_a_grant_is_never_the_base_of_a_diff(unserved, agent):
    receipt = add_signature(
        unserved.snapshot(request(unserved, agent)).draft(datetime.now(UTC)), unserved.key
    )
    unserved.home.job(unserved.approved({"main.py": "steal()"})).receipt.write_bytes(receipt.to_bytes())
    rows = unserved.review(unserved.submit({"main.py": "steal()"}))
    assert "     1 | steal()" in rows and "under a grant, so no person read it" in flat(" ".join(rows))
