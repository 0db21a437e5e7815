"""A verdict as an in-toto Statement v1 in a DSSE envelope, which outside tools can verify."""

from base64 import b64decode, b64encode
from hashlib import sha256
from typing import Any

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from appliance.core.canonical import canonical, digest_bytes, load_json
from appliance.core.model import Model
from appliance.core.receipt import Receipt
from appliance.core.verdict import Admission, Verdict
from appliance.ledger import keys

PAYLOAD_TYPE = "application/vnd.in-toto+json"
STATEMENT_TYPE = "https://in-toto.io/Statement/v1"
PREDICATE_TYPE = "urn:receipt-appliance:verdict:v1"


class _Signature(Model):
    keyid: str
    sig: str


class _Envelope(Model):
    payloadType: str
    payload: str
    signatures: list[_Signature]


def statement(
    verdict_file: bytes, verdict: Verdict, admission: Admission, receipt: Receipt
) -> dict[str, Any]:
    """What is attested. The first subject is `verdict.json`, which is there even when no output is."""
    subjects = [("verdict.json", digest_bytes(verdict_file))]
    subjects += [(output.path, output.digest) for output in verdict.outputs or []]
    subjects += [(file.path, file.digest) for file in (verdict.released.files if verdict.released else [])]
    grant = {"grant": admission.grant.model_dump()} if admission.grant else {}
    return {
        "_type": STATEMENT_TYPE,
        "subject": [
            {"name": name, "digest": {"sha256": digest.removeprefix("sha256:")}} for name, digest in subjects
        ],
        "predicateType": PREDICATE_TYPE,
        "predicate": {
            "schema_version": 1,
            "receipt": {
                "digest": admission.receipt_digest,
                "audience": receipt.audience,
                "nonce": receipt.nonce,
            },
            "signers": [signer.model_dump() for signer in admission.signers],
            "job": {
                "kind": admission.job_kind,
                "id": admission.job_id,
                "digest": admission.job_digest,
                "climb_id": admission.climb_id,
                "attempt": admission.attempt,
            },
            **grant,
            "routes": {role: manifest.model_dump() for role, manifest in receipt.routes.items()},
            "outcome": {
                "code": verdict.code.value,
                "exit_code": verdict.exit_code,
                "time": verdict.time,
                "log_index": verdict.log_index,
            },
        },
    }


def _signed_bytes(payload: bytes) -> bytes:
    """DSSE's pre-authentication encoding."""
    return b"DSSEv1 %d %b %d %b" % (len(PAYLOAD_TYPE), PAYLOAD_TYPE.encode(), len(payload), payload)


def _envelope(public: Ed25519PublicKey, payload: bytes, signature: bytes) -> bytes:
    # cosign passes over a signature unless its key id is the key's OpenSSH fingerprint.
    blob = b64decode(public.public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH).split()[1])
    keyid = "SHA256:" + b64encode(sha256(blob).digest()).decode().rstrip("=")
    signatures = [_Signature(keyid=keyid, sig=b64encode(signature).decode())]
    envelope = _Envelope(payloadType=PAYLOAD_TYPE, payload=b64encode(payload).decode(), signatures=signatures)
    return envelope.to_bytes() + b"\n"


def attest(
    key: Ed25519PrivateKey, verdict_file: bytes, verdict: Verdict, admission: Admission, receipt: Receipt
) -> bytes:
    """`attestation.json` for a verdict as it stands in the log. The same records give the same bytes."""
    payload = canonical(statement(verdict_file, verdict, admission, receipt))
    return _envelope(key.public_key(), payload, key.sign(_signed_bytes(payload)))


def open_attestation(data: bytes, public: Ed25519PublicKey) -> Any:
    """The statement that this key signed. Raises ValueError if any byte of the envelope was changed."""
    envelope = _Envelope.read(data)
    if len(envelope.signatures) != 1:
        raise ValueError("the envelope should carry exactly one signature")
    payload, signature = map(b64decode, (envelope.payload, envelope.signatures[0].sig))
    keys.check_signature(public, signature, _signed_bytes(payload))
    if data != _envelope(public, payload, signature):
        raise ValueError("the envelope around the signed statement was changed")
    return load_json(payload)
