"""Joining two lists of revoked keys, each a list of public keys or a KRL."""

import subprocess
import tempfile
from pathlib import Path

from appliance.core.codes import ApplianceError
from appliance.home.config import with_lines
from appliance.trust.keygen import VERIFIER, check_krl
from appliance.trust.signers import KRL_MAGIC, parse_public_keys

# In PROTOCOL.krl the magic is followed by the format's version, the list's version, a date and flags.
_FIXED_HEADER_BYTES = len(KRL_MAGIC) + 4 + 3 * 8


def merge_revoked(first: bytes, second: bytes) -> bytes:
    """A list that revokes all that either does: a KRL if either is one. Raises ValueError for a bad list."""
    if not (first.startswith(KRL_MAGIC) or second.startswith(KRL_MAGIC)):
        known = {key.blob for key, _ in parse_public_keys(first)}
        lines = [line for key, line in parse_public_keys(second) if key.blob not in known]
        return with_lines(first, lines) if lines else first
    merged = _as_krl(first)
    merged += b"".join(each for each in _sections(_as_krl(second)) if each not in _sections(merged))
    check_krl(merged)
    return merged


def _as_krl(listed: bytes) -> bytes:
    if listed.startswith(KRL_MAGIC):
        check_krl(listed)
        return listed
    keys = "".join(f"key: {line}\n" for _, line in parse_public_keys(listed))
    with tempfile.TemporaryDirectory() as folder:
        krl = Path(folder, "krl")
        made = subprocess.run([VERIFIER, "-k", "-f", krl, "-"], input=keys, capture_output=True, text=True)
        if made.returncode != 0:
            raise ApplianceError(f"ssh-keygen could not make a KRL: {made.stderr.strip()}")
        return krl.read_bytes()


def _sections(krl: bytes) -> list[bytes]:
    """`ssh-keygen` cannot add one KRL to another, but it reads any number of sections of any type."""

    def after_string(at: int) -> int:
        return at + 4 + int.from_bytes(krl[at : at + 4])

    sections, start = [], after_string(after_string(_FIXED_HEADER_BYTES))
    while start < len(krl):
        end = after_string(start + 1)  # A section is a byte for its type, and a string.
        sections.append(krl[start:end])
        start = end
    return sections
