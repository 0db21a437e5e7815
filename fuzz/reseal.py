"""Sign a bundle afresh, as root on the worker's host could, to see what is caught even then."""

import re
from base64 import b64encode
from contextlib import suppress

from appliance.core.published import Identity
from appliance.core.receipt import parse_receipt
from appliance.core.verdict import Admission, Verdict
from appliance.evidence.layout import CHECKPOINT, Proof, proof_name
from appliance.evidence.trusted import ApplianceKey
from appliance.home.records import read_record
from appliance.ledger import keys, merkle, merkle_proofs, notes
from appliance.ledger.attestation import attest

_KEY = keys.load(keys.generate())
IDENTITY = Identity(
    audience="dishonest",
    public_key=keys.public_pem(_KEY),
    verifier_key=keys.verifier_key(_KEY),
    principal="operator",
    max_receipt_lifetime_seconds=600,
    routes={},
    datasets={},
)
KEY = ApplianceKey(IDENTITY)

_RECORD = re.compile(
    r"(((attempts|runs)/\d+|closing|grant)/)?(admission|verdict|revoked)\.json|refused/\d+\.json"
)
_ATTESTATION = re.compile(r"((attempts/\d+|closing)/)?attestation\.json")


def is_record(name: str) -> bool:
    return _RECORD.fullmatch(name) is not None


def reseal(bundle: dict[str, bytes]) -> dict[str, bytes]:
    """The same records in a new log, each at its old place, with attestations to match, under `KEY`."""
    files = dict(bundle)
    places = {name: Proof.from_file(files[proof_name(name)]).index for name in files if is_record(name)}
    entries = {index: files[name][:-1] for name, index in places.items()}
    size = max(entries) + 1
    frontier: list[bytes] = []
    stored: list[bytes] = []
    for index in range(size):
        frontier, added = merkle.append(frontier, index, merkle.leaf_hash(entries.get(index, b"")))
        stored += added
    files[CHECKPOINT] = notes.sign_checkpoint(_KEY, size, merkle.root(frontier))
    for name, index in places.items():
        hashes = [
            b64encode(one).decode() for one in merkle_proofs.inclusion_proof(stored.__getitem__, index, size)
        ]
        files[proof_name(name)] = Proof(index=index, size=size, hashes=hashes).to_file()
    receipt = parse_receipt(files["receipt"]).receipt
    for folder in (name.removesuffix("attestation.json") for name in bundle if _ATTESTATION.fullmatch(name)):
        with suppress(ValueError):
            if isinstance(verdict := read_record(files[folder + "verdict.json"]), Verdict):
                admission = Admission.read(files[folder + "admission.json"])
                files[folder + "attestation.json"] = attest(
                    _KEY, verdict.to_bytes() + b"\n", verdict, admission, receipt
                )
    return files
