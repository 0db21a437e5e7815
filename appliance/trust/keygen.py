"""Verifying, by `ssh-keygen`. Only its exit code can say yes."""

import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from functools import lru_cache

from appliance.core.codes import Code, Refusal
from appliance.core.receipt import NAMESPACE, SignedReceipt, armour
from appliance.core.verdict import Signer
from appliance.trust.signers import KRL_MAGIC, AllowedSigners, clean_revoked, parse_public_keys
from appliance.trust.sshsig import SshSignature, check_hygiene, fingerprint, parse_signature

VERIFIER = "/usr/bin/ssh-keygen"
_ENVIRONMENT = {"TZ": "UTC0", "LC_ALL": "C"}
if sys.platform == "win32":
    VERIFIER = os.path.expandvars(r"%SystemRoot%\System32\OpenSSH\ssh-keygen.exe")
    # It does not start without these.
    _ENVIRONMENT |= {name: os.environ.get(name, "") for name in ("SYSTEMROOT", "PROGRAMDATA")}
_TIMEOUT_SECONDS = 20
# How the verifier names a line of its copy of allowed_signers.
_PLACE = re.compile(r"/\S+:[0-9]+: ")

Verify = Callable[[bytes, bytes, bytes, bytes, str, str, datetime], tuple[str | None, str]]


def _run(
    arguments: list[str], files: dict[str, bytes], stdin: bytes = b""
) -> subprocess.CompletedProcess[bytes]:
    """Run the verifier, giving each option in `files` a private file. A time without a zone means UTC."""
    with ExitStack() as stack:
        command = [VERIFIER, *arguments]
        for option, data in files.items():
            descriptor, path = tempfile.mkstemp()
            stack.callback(os.unlink, path)
            with open(descriptor, "wb") as file:
                file.write(data)
            command += [option, path]
        try:
            for _ in range(2):  # Time also runs out if it is this process that stalls.
                with suppress(subprocess.TimeoutExpired):
                    return subprocess.run(
                        command, input=stdin, env=_ENVIRONMENT, capture_output=True, timeout=_TIMEOUT_SECONDS
                    )
            fault = f"gave no answer in {_TIMEOUT_SECONDS} s, twice; check the host's load"
        except OSError as error:
            fault = f"did not run ({error}); install OpenSSH's client"
    raise Refusal(Code.SIGNATURE_VERIFIER_UNAVAILABLE, f"{VERIFIER} {fault}")


@lru_cache(maxsize=4)
def check_krl(data: bytes) -> None:
    """Raise ValueError for a KRL that `ssh-keygen` cannot read, and so would hold against every key."""
    if _run(["-Q"], {"-f": data}).returncode != 0:
        raise ValueError("ssh-keygen cannot read this revocation list; make it again with `ssh-keygen -k`")


@lru_cache(maxsize=256)
def is_revoked(public_key: str, revoked: bytes) -> bool:
    """Whether `revoked_keys` names a key that is given as `TYPE BASE64`."""
    if revoked.startswith(KRL_MAGIC):
        return _run(["-Q"], {"-f": revoked, "--": public_key.encode() + b"\n"}).returncode != 0
    ((key, _),) = parse_public_keys(public_key.encode())
    return any(listed.blob == key.blob for listed, _ in parse_public_keys(revoked))


def verify(
    message: bytes, blob: bytes, allowed: bytes, revoked: bytes, principal: str, namespace: str, at: datetime
) -> tuple[str | None, str]:
    """The fingerprint of the key if the signature is good, and what the verifier said."""
    arguments = ["-Y", "verify", "-I", principal, "-n", namespace]
    arguments += ["-O", f"verify-time={at.astimezone(UTC):%Y%m%d%H%M%S}"]
    files = {"-f": allowed, "-s": armour(blob)}
    if revoked:
        files["-r"] = revoked
    result = _run(arguments, files, message)
    said = " ".join(result.stderr.decode(errors="replace").split())[:300]
    # The verifier's fingerprint and not ours: one RSA key has many spellings, which must count as one signer.
    if result.returncode == 0 and (good := re.search(rb" key (SHA256:\S+)$", result.stdout.strip())):
        return good[1].decode(), said
    if b"Could not verify signature" in result.stdout:
        return None, said
    raise Refusal(
        Code.SIGNATURE_VERIFIER_UNAVAILABLE, f"{VERIFIER} gave no answer: {said or result.returncode}"
    )


def _why_not(signature: SshSignature, allowed: AllowedSigners, principal: str, said: str) -> str:
    """Words for a refusal that the verifier has made, and mostly does not explain."""
    if signature.namespace != NAMESPACE:
        return f"it was made for the namespace {signature.namespace[:80]!r}; sign with -n {NAMESPACE}"
    if "Signature verification failed" in said:
        return (
            "it does not match this receipt: a field was changed, or it was made for another receipt, "
            "or the draft was not signed exactly as `draft` printed it"
        )
    authority = signature.key.authority
    lines = [line for line in allowed.lines if line.key.blob == (authority or signature.key.blob)]
    if not lines:
        who = f"its certificate's authority {fingerprint(authority)}" if authority else "the key"
        return f"{who} is not in allowed_signers; the admin adds it with `appliance signer add`"
    line = lines[0]
    return (
        f"allowed_signers line {line.number} ({f'{line.principals} {line.options}'.strip()}) does not let it "
        f"sign as {principal} at this time" + (f": {_PLACE.sub('', said)}" if said else "")
    )


def verify_signers(
    signed: SignedReceipt,
    *,
    allowed: AllowedSigners,
    revoked: bytes,
    principal: str,
    needed: int,
    at: datetime,
    verify: Verify = verify,
) -> list[Signer]:
    """Step 4: the distinct keys that signed. `verify` must find every signature of the receipt good."""
    signers = {}
    revoked = clean_revoked(revoked)
    for number, blob in enumerate(signed.signatures, 1):
        place = f"signature {number}"
        try:
            signature = parse_signature(blob)
            place += f", by {signature.key_type} key {signature.fingerprint}"
            check_hygiene(signature)
        except ValueError as error:
            raise Refusal(Code.SIGNATURE_INVALID, f"{place}: {error}") from None
        key, said = verify(signed.message, blob, allowed.clean, revoked, principal, NAMESPACE, at)
        if key is None:
            if revoked and verify(signed.message, blob, allowed.clean, b"", principal, NAMESPACE, at)[0]:
                raise Refusal(Code.SIGNATURE_INVALID, f"{place}: it is revoked in revoked_keys")
            raise Refusal(Code.SIGNATURE_INVALID, f"{place}: {_why_not(signature, allowed, principal, said)}")
        signers[key] = Signer(principal=principal, key_type=signature.key_type, fingerprint=key)
    require_signers(len(signers), needed)
    return list(signers.values())


def require_signers(found: int, needed: int) -> None:
    if found < needed:
        raise Refusal(
            Code.NOT_ENOUGH_SIGNERS,
            f"the route asks for {needed} distinct keys and {found} signed",
            "have another operator sign too",
        )
