"""What `appliance login` keeps for a user: a gateway's address, a token, and the path of a key."""

import os
import re
from contextlib import suppress
from pathlib import Path

from appliance.core.codes import ApplianceError
from appliance.core.model import Model, Name
from appliance.home.files import write_atomic

_TOKEN = re.compile(rb"appliance_[\w-]{43}(?![\w-])")


class Login(Model):
    """`name` and `role` are the token's, as the gateway gave them when it was saved."""

    schema_version: int = 1
    url: str
    token: str
    name: Name
    role: str
    key: str | None = None


def config_folder() -> Path:
    """This user's own folder, for the login and the holder's key. It need not exist."""
    for variable in ("XDG_CONFIG_HOME", "APPDATA") if os.name == "nt" else ("XDG_CONFIG_HOME",):
        if os.path.isabs(folder := os.environ.get(variable, "")):
            return Path(folder, "appliance")
    return Path(os.path.expanduser("~/.config"), "appliance")


def key_path() -> Path:
    """Where this user's holder key is, or would be."""
    return config_folder() / "holder"


def login_path() -> Path:
    return config_folder() / "login.json"


def require_private(path: Path, loss: str) -> None:
    """Refuse a secret file that others can use. Windows has no such modes: a user's folder is private."""
    if os.name == "posix" and path.stat().st_mode & 0o077:
        raise ApplianceError(f"others can use {path}, and whoever copies it {loss}: chmod 600 it")


def read_login() -> Login | None:
    """The saved login, or None if there is none."""
    # A relative path means that the user has no home, and the working directory may be anyone's.
    if not ((path := login_path()).is_absolute() and os.path.exists(path)):
        return None
    require_private(path, "has your token")
    try:
        return Login.read(path.read_bytes().decode("utf-8-sig"))
    except ValueError:
        raise ApplianceError(f"{path} holds no login; run `appliance login URL` again") from None


def write_login(login: Login) -> None:
    if not (path := login_path()).is_absolute():
        raise ApplianceError("there is no folder to keep the login in: set XDG_CONFIG_HOME or HOME")
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    write_atomic(path, login.model_dump_json(indent=2).encode() + b"\n", mode=0o600)


def remove_login() -> bool:
    """Forget the saved login. Returns whether there was one."""
    try:
        login_path().unlink()
    except FileNotFoundError:
        return False
    return True


def saved_key(url: str | None) -> Path | None:
    """The key that was saved with the login for the gateway at `url`, which is a `Client.url`."""
    login = read_login() if url else None
    return Path(login.key) if login and login.key and login.url == url else None


def saved_tokens() -> list[bytes]:
    """Whatever tokens the login's file holds, even if it is damaged."""
    with suppress(OSError):
        return _TOKEN.findall(login_path().read_bytes())
    return []


def token_in(data: bytes) -> str:
    """The one token among what was piped or pasted, which may be UTF-16 and may have other lines."""
    found: set[bytes] = set(_TOKEN.findall(data.replace(b"\0", b"")))
    if len(found) != 1:
        raise ApplianceError(
            f"{'several tokens were' if found else 'no token was'} given, so nothing was saved. "
            "Give the one that `appliance token add` prints: it starts with appliance_ and has 53 characters"
        )
    return found.pop().decode()
