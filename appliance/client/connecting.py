"""Choosing the appliance to talk to: by arguments, else the environment, else the saved login."""

import os
from contextlib import closing
from pathlib import Path

from appliance.client.facade import Client
from appliance.client.login import Login, read_login, write_login
from appliance.core.codes import ApplianceError
from appliance.home.files import can_open_folders
from appliance.home.layout import Home


class NoAppliance(ApplianceError):
    """Nothing names an appliance."""


def connect(
    home: Path | str | None = None,
    url: str | None = None,
    token: str | None = None,
    *,
    as_agent: bool = False,
) -> Client:
    """A client for the home at `home`, or for the gateway at `url`.

    With neither it uses `APPLIANCE_URL`, else `APPLIANCE_HOME`, else the address that `appliance login`
    saved. `token` defaults to `APPLIANCE_TOKEN`, and then to the saved one if it was saved for that address.
    With `as_agent`, a saved token of any other role is refused.
    """
    if home and url:
        raise ApplianceError("give a home or a URL, not both")
    url = None if home else url or os.environ.get("APPLIANCE_URL")
    if not url and (home := home or os.environ.get("APPLIANCE_HOME")):
        if not can_open_folders():
            raise ApplianceError("a home cannot be used on Windows; give its gateway's URL instead")
        from appliance.client.local.transport import LocalTransport

        return Client(LocalTransport(Home(Path(home))))
    from appliance.client.http.connection import gateway_url
    from appliance.client.http.transport import HttpTransport

    token = token or os.environ.get("APPLIANCE_TOKEN")
    login = None if url and token else read_login()
    if not (url := url or (login.url if login else None)):
        raise NoAppliance(
            "no appliance is named: run `appliance login URL`, give --home or --url, "
            "or set APPLIANCE_HOME or APPLIANCE_URL"
        )
    if login and not token:
        token = _saved_token(login, gateway_url(url), as_agent=as_agent)
    return Client(HttpTransport(url, token))


def _saved_token(login: Login, url: str, *, as_agent: bool) -> str:
    if url != login.url:
        raise ApplianceError(
            f"{url} needs a token, and the saved one is for {login.url}: "
            f"set APPLIANCE_TOKEN, or run `appliance login {url}`"
        )
    if as_agent and login.role != "agent":
        raise ApplianceError(
            f"the saved login is the {login.role} {login.name}'s, and an agent does not get that. Set "
            "APPLIANCE_TOKEN to a token of its own, from `appliance token add NAME --role agent`"
        )
    return login.token


def log_in(url: str, token: str, key: Path | None) -> Login:
    """Save a login, once the gateway has accepted its token. One that is still starting is waited for."""
    from appliance.client.http.transport import HttpTransport

    with closing(HttpTransport(url, token, is_starting=True)) as transport:
        bearer = transport.bearer()
    path = os.path.abspath(key) if key else None
    write_login(login := Login(url=transport.url, token=token, name=bearer.name, role=bearer.role, key=path))
    return login


def current_login() -> Login:
    """The saved login, if its gateway still accepts it."""
    from appliance.client.http.transport import HttpTransport

    if not (login := read_login()):
        raise ApplianceError("you are not logged in; `appliance login URL` does that")
    with closing(HttpTransport(login.url, login.token)) as transport:
        transport.bearer()
    return login
