"""`config/readers`: who may read held results, besides the signers."""

import base64
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from appliance.admin.copies import discard_copies
from appliance.admin.signers import list_signers, read_given
from appliance.core.codes import ApplianceError
from appliance.home.clock import now
from appliance.home.config import append_config, editing, write_config
from appliance.home.layout import Home
from appliance.trust.keygen import is_revoked
from appliance.trust.readers import could_sign, parse_readers, usable_readers
from appliance.trust.root import TrustRoot, read_readers, read_revoked
from appliance.trust.signers import SignerLine
from appliance.trust.sshsig import fingerprint


@dataclass(frozen=True)
class Standing:
    name: str
    role: Literal["signer", "reader"]
    comment: str
    # Why it cannot read, if it cannot.
    obstacle: str | None


def name_of(reader: str) -> str:
    """An age recipient as it is, and an SSH key's fingerprint."""
    return reader if reader.startswith("age1") else fingerprint(base64.b64decode(reader.split()[1]))


def read_recipients(data: bytes, source: str) -> tuple[str, ...]:
    return read_given(parse_readers, data, source)


def add_readers(home: Home, readers: tuple[str, ...]) -> list[str]:
    """Returns the names of those that were not yet listed."""
    with editing(home):
        for reader in readers:
            if not reader.startswith("age1") and is_revoked(reader, read_revoked(home)):
                raise ApplianceError(f"{name_of(reader)} is revoked; make a new key")
        new = [reader for reader in dict.fromkeys(readers) if reader not in read_readers(home)]
        append_config(home, home.readers, new)
    return list(map(name_of, new))


def remove_readers(home: Home, names: list[str]) -> None:
    """The file's other lines stay as they are."""
    with editing(home):
        if missing := set(names) - set(map(name_of, read_readers(home))):
            raise ApplianceError(
                f"{min(missing)} is not in {home.readers}; for a signer, use `appliance signer revoke`"
            )
        lines = home.readers.read_text("utf-8").splitlines(keepends=True)
        kept = [
            line for line in lines if not any(name_of(each) in names for each in parse_readers(line.encode()))
        ]
        write_config(home, home.readers, "".join(kept).encode())
    discard_copies(home)


def signers_among(home: Home, names: list[str]) -> list[str]:
    return sorted({fingerprint(line.key.blob) for line in list_signers(home)}.intersection(names))


def list_readers(root: TrustRoot) -> Iterator[Standing]:
    """Each line of `allowed_signers`, and then of `readers`."""
    usable = set(map(name_of, usable_readers(root, now())))
    for line in root.allowed.lines:
        name = fingerprint(line.key.blob)
        yield Standing(name, "signer", line.comment, None if name in usable else _obstacle(line, root))
    for name in map(name_of, root.readers):
        yield Standing(name, "reader", "", None if name in usable else "it is revoked")


def _obstacle(line: SignerLine, root: TrustRoot) -> str:
    if is_revoked(f"{line.key.key_type} {base64.b64encode(line.key.blob).decode()}", root.revoked):
        return "it is revoked"
    if "cert-authority" in line.options.lower():
        return "it is an authority; add each person's own key with `appliance reader add`"
    if not could_sign(line, root.settings.principal, now()):
        return f"line {line.number} of allowed_signers does not let it sign now"
    return "age takes only Ed25519 keys, and RSA keys of at most 4096 bits; use `appliance reader add`"
