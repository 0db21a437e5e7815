"""Making a signature, by `ssh-keygen`. The worker never does."""

import codecs
import os
import subprocess
from pathlib import Path

from appliance.core.codes import ApplianceError
from appliance.core.receipt import NAMESPACE, unarmour


def has_terminal() -> bool:
    try:
        os.close(os.open("/dev/tty", os.O_RDWR))
    except OSError:
        return False
    return True


def _likely_cause(key: Path) -> str:
    try:
        data = key.read_bytes()
    except OSError as error:
        return f"The file cannot be read: {error.strerror}"
    if b"PRIVATE KEY" not in data:
        return (
            "A public key signs only if ssh-agent holds its private half: load that with `ssh-add`, and "
            "check that SSH_AUTH_SOCK names the agent's socket (IdentityAgent in ssh's config is not read)"
        )
    if b"\r" in data or data.startswith(codecs.BOM_UTF8):
        return "It cannot read a private key that was saved with CRLF line ends or a BOM"
    return "With no terminal to ask for a passphrase on, load the key with `ssh-add` and give its .pub file"


def sign(message: bytes, key: Path, namespace: str = NAMESPACE) -> bytes:
    """Sign with a private key file, or a `.pub` whose key is in ssh-agent. May prompt on the terminal."""
    # Through stdin: given a file, ssh-keygen can succeed and leave an older signature in place.
    command = ["ssh-keygen", "-q", "-Y", "sign", "-n", namespace, "-f", str(key.absolute())]
    environment = dict(os.environ)
    if has_terminal():
        # Or else, with DISPLAY set and a pipe for stdin, it asks through a program that may not be there.
        environment.setdefault("SSH_ASKPASS_REQUIRE", "never")
    try:
        result = subprocess.run(command, input=message, stdout=subprocess.PIPE, env=environment)
    except OSError as error:
        raise ApplianceError(f"ssh-keygen did not run ({error}); install OpenSSH's client") from None
    if result.returncode != 0:
        raise ApplianceError(
            f"ssh-keygen could not sign with {key}; its own message is above. {_likely_cause(key)}"
        )
    return unarmour(result.stdout.decode())[0]
