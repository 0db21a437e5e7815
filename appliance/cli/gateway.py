"""`gateway` and `token`. Only `gateway` needs the `gateway` extra."""

import re
from collections.abc import Iterator
from typing import Annotated

import typer

from appliance.cli.common import JsonOption, note, open_home, parse_duration, print_json
from appliance.cli.tables import print_table
from appliance.core.canonical import canonical
from appliance.gateway.tokens import Role, Token, add_token, list_tokens, require_routes, revoke_token

app = typer.Typer()
token_app = typer.Typer(no_args_is_help=True, help="Issue, list and revoke the gateway's tokens.")
app.add_typer(token_app, name="token")


def _address(text: str, option: str) -> tuple[str, int]:
    match = re.fullmatch(r"(?:\[([0-9A-Fa-f:.]+)\]|([\w.-]+)):(\d{1,5})", text, re.ASCII)
    if not match or int(match[3]) > 65535:
        raise typer.BadParameter(f"{text!r} is not HOST:PORT, such as 127.0.0.1:8470", param_hint=option)
    return match[1] or match[2], int(match[3])


@app.command()
def gateway(
    listen: Annotated[
        str, typer.Option(metavar="HOST:PORT", help="Where to listen. Port 0 picks a free one.")
    ] = "127.0.0.1:8470",
    metrics_listen: Annotated[
        str | None,
        typer.Option(
            metavar="HOST:PORT",
            help="Also serve the metrics here, with each climb's id and best score. Keep agents from it.",
        ),
    ] = None,
) -> None:
    """Serve the API, the pages and the metrics, in the foreground."""
    address = _address(listen, "--listen")
    metrics_address = None if metrics_listen is None else _address(metrics_listen, "--metrics-listen")
    from appliance.gateway.server import serve

    serve(open_home(), address, metrics_address)


@token_app.command()
def add(
    name: Annotated[str, typer.Argument(help="Who it is for. It becomes the submitter of their jobs.")],
    role: Annotated[
        Role, typer.Option(help="A viewer reads, an agent also submits, an operator also decides.")
    ],
    routes: Annotated[
        list[str] | None,
        typer.Option("--route", metavar="NAME", help="Let an agent submit only on this route. Repeatable."),
    ] = None,
    expires: Annotated[
        int | None,
        typer.Option(parser=parse_duration, metavar="DURATION", help="End it after this long, such as 7d."),
    ] = None,
) -> None:
    """Issue a token and print it, once."""
    opened = open_home()
    require_routes(opened, routes or ())
    print(add_token(opened, name, role, routes or (), expires))
    note(f"Issued the {role} token {name}. It cannot be shown again; give it to `appliance login URL`.")


def _limits(token: Token) -> Iterator[str]:
    if token.routes:
        yield f"routes: {', '.join(token.routes)}"
    if token.expires_at:
        yield f"{'expired' if token.has_expired else 'expires'}: {token.expires_at}"


@token_app.command("list")
def list_(as_json: JsonOption = False) -> None:
    """List the tokens' names, roles and limits."""
    tokens = list_tokens(open_home())
    if not tokens:
        note("There are no tokens. Issue one with `appliance token add NAME --role ROLE`.")
    if as_json:
        for token in tokens:
            print_json(canonical(token.model_dump(exclude={"digest"})))
    else:
        print_table((), ((each.name, each.role, each.issued_at, "  ".join(_limits(each))) for each in tokens))


@token_app.command()
def revoke(name: str) -> None:
    """Revoke a token. A running gateway refuses it at once, and ends its streams and waits."""
    revoke_token(open_home(), name)
    note(f"Revoked {name}.")
