"""`./admin enroll`: make the caller an operator, in one step."""

import argparse
import getpass
import json
import os
import pwd
import re
import shlex
import shutil
import subprocess
from pathlib import Path
from typing import Any

from scripts.host import ROOT, SetupError
from scripts.install import CLIENT, install
from scripts.stack import Stack


def read_public_key(path: Path) -> str:
    try:
        key = path.expanduser().read_text(encoding="utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise SetupError(
            f"{path} cannot be read as a public key: {error}. `ssh-keygen -t ed25519` makes a key"
        ) from None
    if "PRIVATE KEY" in key:
        raise SetupError(f"{path} is a private key, which stays with its owner: give {path}.pub")
    return key


def _find_client() -> Path:
    if on_path := shutil.which("appliance"):
        return Path(on_path)
    return CLIENT if CLIENT.exists() else install()


def as_caller() -> dict[str, Any]:
    """Options for `subprocess.run`. Under sudo, the login belongs to whoever ran sudo."""
    if os.geteuid() != 0 or "SUDO_UID" not in os.environ:
        return {}
    user = pwd.getpwuid(int(os.environ["SUDO_UID"]))
    environment = os.environ | {"HOME": user.pw_dir}
    return {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": [], "env": environment}


def _default_name() -> str:
    return re.sub(r"[^A-Za-z0-9._-]", "-", os.environ.get("SUDO_USER") or getpass.getuser()).lstrip("._-")


def _keep_login(client: Path, url: str, name: str, key: Path) -> None:
    """Change only the key, if the token `name` is the caller's own login as an operator here."""
    shown = subprocess.run([client, "login", "--json"], capture_output=True, **as_caller())
    login = {} if shown.returncode else json.loads(shown.stdout)
    if (login.get("url"), login.get("name"), login.get("role")) != (url, name, "operator"):
        raise SetupError(
            f"the key is trusted, but there is already a token named {name}. Give another --name or, if "
            f"that token is yours and is lost, first run `./admin token revoke {name}`"
        )
    if subprocess.run([client, "login", "--key", key], **as_caller()).returncode:
        raise SetupError("the key is trusted, but your login still signs with the one before it")


def _log_in(stack: Stack, client: Path, name: str, key: Path) -> None:
    """Issue an operator's token and have the client keep it. A token that was not kept is revoked."""
    url = stack.url("gateway")
    if name in (json.loads(line)["name"] for line in stack.admin("token", "list", "--json").splitlines()):
        _keep_login(client, url, name, key)
        return
    token = stack.admin("token", "add", name, "--role", "operator")
    try:
        subprocess.run(
            [client, "login", url, "--key", key], input=token, text=True, check=True, **as_caller()
        )
    except (OSError, subprocess.CalledProcessError) as error:
        stack.admin("token", "revoke", name)
        raise SetupError(f"the key is trusted, but you are not logged in: {error}") from None


def _first_job(client: Path) -> str:
    command = "appliance" if shutil.which("appliance") else shlex.quote(os.path.relpath(client))
    folder = shlex.quote(os.path.relpath(ROOT / "examples" / "hello"))
    return f"""Run a first job:
  {command} submit python --id hello --input {folder}
  {command} approve hello
  {command} logs hello -f"""


def enroll(stack: Stack, arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(
        prog="./admin enroll",
        description="Trust your key to approve jobs, issue you an operator's token, and log you in. "
        "If there is no `appliance` command, it is first installed in .venv.",
    )
    parser.add_argument("key", type=Path, metavar="KEY.pub", help="your SSH public key")
    parser.add_argument("--name", help="the token's name; by default your user's")
    options = parser.parse_args(arguments)
    public_key = read_public_key(options.key)
    if not stack.is_running("gateway"):
        raise SetupError("the appliance is not running: start it with `docker compose up -d` or `make up`")
    client = _find_client()

    stack.admin("signer", "add", "-", stdin=public_key)
    print(f"{options.key} may now approve jobs.", flush=True)
    # With no private key beside it, the public key signs through ssh-agent.
    public = options.key.expanduser().absolute()
    private = public.with_name(public.name.removesuffix(".pub"))
    _log_in(stack, client, options.name or _default_name(), private if private.exists() else public)
    print(_first_job(client))
