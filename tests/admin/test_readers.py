"""`reader`, and what `doctor` says of a private route's readers."""

import pyrage
import pytest

from appliance.admin import doctor, signers
from appliance.admin.datasets import add_dataset
from appliance.trust.root import read_readers
from tests.breaker.signed_job import public
from tests.support.home import make_key, write_files

pytestmark = pytest.mark.engine


def age_recipient():
    return str(pyrage.x25519.Identity.generate().to_public())


def test_readers_are_added_as_typed_or_saved_and_removed_by_key_or_name(idle, succeeds, fails, tmp_path):
    home, typed, key = idle.home, age_recipient(), make_key(tmp_path / "auditor")
    home.readers.write_text("\ufeff# The auditors", newline="\r\n")
    (saved := tmp_path / "saved.pub").write_text(f"\ufeff{public(key)}\n", newline="\r\n")

    for given in (typed, saved, typed, public(key)):
        succeeds(home, "reader", "add", given)

    assert read_readers(home) == (typed, " ".join(public(key).split()[:2]))
    before = home.readers.read_bytes()
    secret = str(pyrage.x25519.Identity.generate())
    for given in (secret, typed[:-1], key, public(make_key(tmp_path / "curve", "ecdsa")), "missing.pub", ""):
        assert secret not in fails(home, "reader", "add", given)
    fails(home, "reader", "remove", f"{idle.key}.pub")
    assert home.readers.read_bytes() == before

    succeeds(home, "reader", "remove", succeeds(home, "reader", "list").splitlines()[-1].split()[0])
    assert read_readers(home) == (typed,)
    succeeds(home, "reader", "remove", typed)
    assert read_readers(home) == () and "# The auditors" in home.readers.read_text()


def test_the_list_says_why_a_signer_cannot_read(idle, succeeds, fails, tmp_path):
    home, revoked = idle.home, idle.add_signer("revoked")
    idle.add_signer("curve", "ecdsa")
    succeeds(home, "signer", "add", "--authority", f"{make_key(tmp_path / 'authority')}.pub")
    succeeds(home, "signer", "revoke", f"{revoked}.pub")
    with home.allowed_signers.open("a") as file:
        file.write(f'operator valid-before="20200101" {public(make_key(tmp_path / "expired"))}')

    standings = dict(line.split(maxsplit=3)[2:] for line in succeeds(home, "reader", "list").splitlines())

    assert standings.pop("operator") == "reads"
    causes = {"revoked": "revoked", "curve": "Ed25519", "authority": "authority", "expired": "line 5"}
    assert standings.keys() == causes.keys() and all(causes[name] in standings[name] for name in causes)
    assert "revoked" in fails(home, "reader", "add", f"{revoked}.pub")


def test_doctor_finds_a_private_route_with_too_few_readers(idle, succeeds):
    def levels():
        return [finding.level for finding in doctor.examine(idle.home) if "reader add" in finding.text]

    add_dataset(idle.home, "table", write_files(idle.folder / "table", {"a": "1"}), sealed=False)
    idle.add_route("private", dataset="table", signers=2)
    idle.add_signer("curve", "ecdsa")
    assert levels() == ["warn"]
    signers.revoke(idle.home, signers.read_keys(public(idle.key).encode(), ""))
    assert levels() == ["FAIL"]
    for _ in range(2):
        succeeds(idle.home, "reader", "add", age_recipient())
    assert levels() == []
