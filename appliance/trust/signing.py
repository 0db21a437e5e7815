"""Making a signature, by `ssh-keygen`. The worker never does."""

import os
import subprocess
from pathlib import Path

from appliance.core.codes import ApplianceError
from appliance.core.receipt import NAMESPACE, unarmour
from appliance.trust.keyfile import hints, key_faults


def has_terminal() -> bool:
    try:
        os.close(os.open("CONIN$" if os.name == "nt" else "/dev/tty", os.O_RDWR))
    except OSError:
        return False
    return True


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
        raise ApplianceError(f"ssh-keygen could not sign with {key}{hints(key_faults(key))}")
    return unarmour(result.stdout.decode())[0]
