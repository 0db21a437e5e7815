import json
import os
import re
import shutil
import subprocess
from hashlib import sha256

import pytest
from cryptography.hazmat.primitives.serialization import load_pem_public_key
from securesystemslib.dsse import Envelope
from securesystemslib.exceptions import VerificationError
from securesystemslib.signer import SSlibKey

from tests.support.home import CHECKOUT

pytestmark = pytest.mark.engine


def documented(handed, program):
    """Run the block of docs/evidence.md that uses `program`."""
    blocks = re.findall(r"```sh\n(.*?)```", (CHECKOUT / "docs/evidence.md").read_text(), re.DOTALL)
    (script,) = [block for block in blocks if program in block]
    return subprocess.run(["sh", "-ec", script], cwd=handed, capture_output=True, text=True)


def test_plain_ssh_keygen_verifies_the_receipt_and_only_unchanged(handed):
    receipt = (handed / "job").rename(handed / "evidence") / "receipt"
    assert documented(handed, "ssh-keygen -Y").stdout.startswith(
        'Good "appliance-receipt" signature for operator'
    )
    receipt.write_bytes(receipt.read_bytes().replace(b'"hello"', b'"other"'))
    assert documented(handed, "ssh-keygen -Y").returncode != 0


def test_cosign_verifies_the_attestation_against_stdout_and_only_unchanged(handed):
    if not shutil.which("cosign"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("cosign is not on PATH")
    stdout = (handed / "job").rename(handed / "evidence") / "stdout"
    result = documented(handed, "cosign")
    assert result.returncode == 0, result.stderr
    assert "Verified OK" in result.stdout + result.stderr
    stdout.write_text("something else\n")
    assert documented(handed, "cosign").returncode != 0


@pytest.mark.parametrize("folder", ["job", "climb", "climb/attempts/2", "climb/closing"])
def test_securesystemslib_verifies_an_attestation_that_binds_the_files(handed, folder):
    bundle, spend = handed / folder.split("/")[0], handed / folder
    envelope = Envelope.from_dict(json.loads((spend / "attestation.json").read_bytes()))
    public = load_pem_public_key(json.loads((handed / "appliance.json").read_bytes())["public_key"].encode())
    key = SSlibKey.from_crypto(public, keyid=next(iter(envelope.signatures)))
    assert envelope.verify([key], 1)

    statement, verdict = json.loads(envelope.payload), json.loads((spend / "verdict.json").read_bytes())
    assert statement["_type"] == "https://in-toto.io/Statement/v1"
    subjects = {subject["name"]: subject["digest"]["sha256"] for subject in statement["subject"]}
    names = ["verdict.json", *(output["path"] for output in verdict["outputs"] or [])]
    assert subjects == {name: sha256((spend / name).read_bytes()).hexdigest() for name in names}
    predicate, receipt = statement["predicate"], (bundle / "receipt").read_bytes()
    assert predicate["receipt"]["digest"] == "sha256:" + sha256(receipt).hexdigest()
    assert predicate["routes"] == json.loads(receipt.splitlines()[0])["routes"]
    assert predicate["job"]["digest"] == verdict["job_digest"]
    assert predicate["signers"] == verdict["signers"] != []
    assert predicate["outcome"]["code"] == verdict["code"]

    envelope.payload += b" "
    with pytest.raises(VerificationError):
        envelope.verify([key], 1)
