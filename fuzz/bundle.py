"""`verify_bundle` passes a bundle only as it was exported, and fails any other with the file's name.

An input is a path in the kept bundles, a newline, and what to put there. With `!` before the path of a
record, the bundle is signed afresh, which takes the change past the signatures and into the climb's replay.
"""

import re
import zipfile
from pathlib import Path
from typing import NamedTuple

from appliance.core.published import Identity
from appliance.evidence.bundle import verify_bundle
from appliance.evidence.files import BadEvidence, Files
from appliance.evidence.trusted import ApplianceKey, Operators
from appliance.trust.signers import parse_allowed_signers
from fuzz import reseal


class _Kept(NamedTuple):
    files: dict[str, bytes]
    key: ApplianceKey
    operators: Operators


def _load(archive_name: str, kind: str) -> _Kept:
    with zipfile.ZipFile(Path(__file__).parents[1] / "tests/fixtures" / archive_name) as archive:
        names = [name for name in archive.namelist() if name.startswith(kind + "/")]
        return _Kept(
            {name.partition("/")[2]: archive.read(name) for name in names},
            ApplianceKey(Identity.read(archive.read("appliance.json"))),
            Operators(parse_allowed_signers(archive.read("allowed_signers"))),
        )


_KEPT = {kind: _load("v1/bundles.zip", kind) for kind in ("job", "climb")}
_KEPT |= {kind: _load("v2/comparisons.zip", kind) for kind in ("exact", "rematches")}
_KEPT |= {kind: _load("0.4.0/comparisons.zip", kind) for kind in ("stopped", "generated", "unopened")}
_KEPT["baseline"] = _load("0.4.0/comparisons.zip", "rematches")
_KEPT["granted"] = _load("v2/bundles.zip", "granted")
# Of the later bundles, only the records that the earlier ones have no like of.
_SEEDS = re.compile(
    r"(job|climb|granted)/.*|(exact|rematches)/(runs/0/.*|(closing|attempts/[023])/verdict\.json)"
    r"|(stopped|generated|unopened|baseline)/(runs/0/admission|(closing/|attempts/0/|)verdict)\.json"
)


def seeds() -> list[bytes]:
    return [
        f"{mark}{kind}/{name}\n".encode() + data
        for kind, kept in _KEPT.items()
        for name, data in kept.files.items()
        if _SEEDS.fullmatch(f"{kind}/{name}")
        for mark in (["", "!"] if reseal.is_record(name) else [""])
    ]


def check(data: bytes) -> None:
    head, _, content = data.partition(b"\n")
    kind, _, name = head.removeprefix(b"!").decode(errors="surrogateescape").partition("/")
    if kind not in _KEPT:
        return
    kept, key, operators = _KEPT[kind]
    files = kept | {name: content}
    unchanged = files == kept
    if forged := head.startswith(b"!") and name in kept and reseal.is_record(name):
        files, key = reseal.reseal(files), reseal.KEY
    try:
        verify_bundle(Files.in_memory(files), key, operators)
    except BadEvidence as error:
        assert not unchanged
        assert str(error).replace("\n", "").isprintable()
        assert forged or name not in kept or any(name in fault for fault in error.faults)
    else:
        assert unchanged or forged
