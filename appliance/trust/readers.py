"""Who may read held results: the Ed25519 and RSA keys that could sign now, and those in `config/readers`."""

import base64
import re
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from appliance.core.codes import Code, Refusal
from appliance.core.receipt import NAMESPACE
from appliance.trust.keygen import is_revoked
from appliance.trust.signers import SignerLine, numbered_lines, on_line, option_time, parse_public_keys
from appliance.trust.sshsig import PublicKey, check_strength

if TYPE_CHECKING:
    from appliance.trust.root import TrustRoot


def recipient(reader: str) -> Any:
    """A reader as age takes it. Raises ValueError if age cannot encrypt to it."""
    import pyrage  # type: ignore[import-untyped]  # A home with no private data never loads it.

    try:
        return (pyrage.x25519 if reader.startswith("age1") else pyrage.ssh).Recipient.from_str(reader)
    except pyrage.RecipientError:
        raise ValueError(
            "should be an age recipient (age1...), an Ed25519 public key, or an RSA one of at most 4096 bits"
        ) from None


def _spelled(key: PublicKey) -> str:
    return f"{key.key_type} {base64.b64encode(key.blob).decode()}"


def parse_readers(data: bytes) -> tuple[str, ...]:
    """`config/readers`, without its comments. Raises ValueError naming the first line at fault."""
    readers = []
    for number, line in numbered_lines(data):
        with on_line(number):
            if "AGE-SECRET-KEY" in line.upper() or "PRIVATE KEY" in line:
                raise ValueError("this is a secret key; give its public half, as `age-keygen -y` prints it")
            reader = " ".join(line.split()[: 1 if line.startswith("age1") else 2])
            recipient(reader)
            if not reader.startswith("age1"):
                ((key, _),) = parse_public_keys(reader.encode())
                check_strength(key)
        readers.append(reader)
    return tuple(readers)


def _matches(name: str, patterns: str) -> bool:
    """OpenSSH's pattern-lists: `*` and `?` are wild, and a match with `!` before it decides against."""
    matching = [
        pattern
        for pattern in patterns.split(",")
        if re.fullmatch(re.escape(pattern.removeprefix("!")).replace(r"\*", ".*").replace(r"\?", "."), name)
    ]
    return bool(matching) and not any(pattern.startswith("!") for pattern in matching)


def could_sign(line: SignerLine, principal: str, at: datetime) -> bool:
    """Whether a line of `allowed_signers` lets its own key sign a receipt. Revocation is not looked at."""
    options = [(name.lower(), value) for name, value in re.findall(r'([\w-]+)(?:="([^"]*)")?', line.options)]
    given, moment = dict(options), at.astimezone(UTC).replace(microsecond=0)
    return (
        len(given) == len(options)
        and "cert-authority" not in given
        and not line.key.authority
        and _matches(principal, line.principals.strip('"'))
        and _matches(NAMESPACE, given.get("namespaces", "*"))
        and ("valid-after" not in given or option_time(given["valid-after"]) <= moment)
        and ("valid-before" not in given or moment <= option_time(given["valid-before"]))
    )


def _is_usable(reader: str, revoked: bytes) -> bool:
    try:
        recipient(reader)
    except ValueError:
        return False
    return reader.startswith("age1") or not is_revoked(reader, revoked)


def usable_readers(root: "TrustRoot", at: datetime) -> list[str]:
    """Each as `age1...` or `TYPE BASE64`, sorted."""
    principal = root.settings.principal
    signers = {_spelled(line.key) for line in root.allowed.lines if could_sign(line, principal, at)}
    return sorted(reader for reader in signers.union(root.readers) if _is_usable(reader, root.revoked))


def require_reader(root: "TrustRoot", at: datetime) -> None:
    if not usable_readers(root, at):
        raise Refusal(
            Code.NO_USABLE_READER,
            "its results would be held, and nobody could read them",
            "the admin adds an Ed25519 or RSA signer, or an age recipient with `appliance reader add`",
        )
