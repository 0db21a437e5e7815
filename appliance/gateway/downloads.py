"""A line in the gateway's log for each answer that hands content to a token."""

from urllib.parse import parse_qsl

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from appliance.core.text import printable
from appliance.gateway.problems import log

# The routes that clients poll, by name. They tell where things stand. Every other route is logged.
QUIET = frozenset(
    {
        *("identity", "bearer", "room", "status", "pending", "last_approved", "answer", "wait", "files"),
        *(
            "grants",
            "grant",
            "climbs",
            "checkpoint",
            "inclusion_proof",
            "inclusion_proofs",
            "consistency_proof",
        ),
    }
)


def _describe(scope: Scope) -> str:
    query = parse_qsl(scope["query_string"].decode("latin-1"))
    return printable(" ".join([scope["path"], *(f"{name}={value!r}" for name, value in query)]))


def logging_downloads(app: ASGIApp) -> ASGIApp:
    """The line is written before the first byte is sent. An answer with no bytes has none."""

    async def wrapped(scope: Scope, receive: Receive, send: Send) -> None:
        reader = None

        async def note(message: Message) -> None:
            nonlocal reader
            if message["type"] == "http.response.start":
                if message["status"] == 200 and getattr(scope.get("route"), "name", None) not in QUIET:
                    reader = scope["state"].get("token_name")
            elif reader and message.get("body"):
                log.info("%s downloaded %s", reader, _describe(scope))
                reader = None
            await send(message)

        await app(scope, receive, note)

    return wrapped
