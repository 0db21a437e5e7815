"""The holder's key, and what it signs, held to the real ssh-keygen."""

import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from appliance.client import ApplianceError, Client, GrantState
from appliance.client.holder import Holder
from appliance.client.local.transport import LocalTransport
from appliance.client.login import key_path
from appliance.core.grant import NAMESPACE, HolderSignature
from appliance.core.receipt import armour
from tests.client.unserved import keygen
from tests.support.home import make_key, stamp, write_files


@pytest.fixture(autouse=True)
def _own_config(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "project/config"))


def test_racers_share_one_private_key_that_openssh_reads():
    with ThreadPoolExecutor(8) as threads:
        (public,) = set(threads.map(lambda _: Holder.load_or_make(key_path()).public_key, range(8)))
    assert os.listdir(key_path().parent) == ["holder"] and key_path().stat().st_mode & 0o777 == 0o600
    assert keygen("-y", "-f", key_path()).strip() == public
    assert keygen("-l", "-f", key_path()).split()[1] == Holder.load(key_path()).fingerprint


def test_a_key_that_is_exposed_or_of_another_kind_is_refused_and_kept(tmp_path):
    key = make_key(tmp_path / "key", "ecdsa")
    before = key.read_bytes()
    with pytest.raises(ApplianceError, match="not an OpenSSH Ed25519"):
        Holder.load_or_make(key)
    key.chmod(0o644)
    with pytest.raises(ApplianceError, match="chmod 600"):
        Holder.load_or_make(key)
    assert key.read_bytes() == before


def test_a_job_is_signed_over_the_holders_own_files_under_the_grant_that_fits(unserved, tmp_path):
    holder = Holder.load_or_make(key_path())

    def grant(name, left, **changes):
        fields = {
            "route": "python",
            "holder": holder.fingerprint,
            "phase": "open",
            "ends_at": stamp(60),
        } | changes
        words = {"submitter": "", "purpose": "", "detail": ""}
        return GrantState(id=name, jobs=9, used=9 - left, left=left, nonce="0" * 32, **words, **fields)

    class Granting(LocalTransport):
        def grants(self):
            unfit = [
                grant("a", 9, holder="SHA256:x"),
                grant("b", 9, route="other"),
                grant("c", 9, phase="void"),
            ]
            return [*unfit, grant("low", 1), grant("fits", 5)]

        def job(self, job_id):
            raise AssertionError("the other side was asked what to sign")

    project = write_files(tmp_path / "project", {"main.py": "pass"})
    job_id = Client(Granting(unserved.home)).submit("python", input=project, text="t", submitter="ada")
    signed, job = (
        HolderSignature.parse((unserved.home.queue / job_id / "holder.sig").read_bytes()),
        unserved.client.job(job_id),
    )
    assert (signed.statement.grant_id, signed.statement.job_digest) == ("fits", job.to_digest())
    assert [file.path for file in job.files] == ["main.py"], (
        "the key lies in the project, and must stay there"
    )
    write_files(tmp_path, {"signers": f"holder {holder.public_key}\n", "signature": armour(signed.signature)})
    verify = [
        "ssh-keygen",
        "-Y",
        "verify",
        "-f",
        "signers",
        "-I",
        "holder",
        "-n",
        NAMESPACE,
        "-s",
        "signature",
    ]
    subprocess.run(verify, input=signed.statement.to_bytes(), cwd=tmp_path, check=True)

    asked = Client(Granting(unserved.home)).submit("python", grant=False)
    assert not (unserved.home.queue / asked / "holder.sig").exists()
