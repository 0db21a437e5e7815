"""`parse_receipt` refuses at step 2 with a cause that can be logged, or gives a receipt with one reading."""

import json

from appliance.core.canonical import canonical
from appliance.core.codes import Refusal
from appliance.core.receipt import armour, parse_receipt
from tests.core.samples import ARMOUR, DIGEST, FIELDS, MANIFEST


def seeds() -> list[bytes]:
    climb = {**FIELDS, "kind": "climb", "routes": {"candidate": MANIFEST, "scorer": MANIFEST}}
    released = {"verdict_index": 7, "verdict_digest": DIGEST, "commitments": [DIGEST, "sha256:" + "b" * 64]}
    release = {**FIELDS, "kind": "release", "routes": {}, "max_wall_seconds": 0, "release": released}
    saved_on_windows = (json.dumps(FIELDS, indent=2).encode("utf-8-sig") + ARMOUR).replace(b"\n", b"\r\n")
    return [
        canonical(FIELDS) + ARMOUR,
        canonical(climb) + b"\n" + ARMOUR * 8,
        canonical(release) + ARMOUR,
        saved_on_windows,
    ]


def check(data: bytes) -> None:
    try:
        signed = parse_receipt(data)
    except Refusal as refusal:
        assert refusal.step == 2
        assert 2 < len(canonical(refusal.detail)) < 8192
        return
    assert parse_receipt(signed.to_bytes()) == signed
    assert parse_receipt(signed.receipt.to_bytes() + armour(b"")).receipt == signed.receipt
