"""The gateway's routes, put together."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from http import HTTPMethod

import anyio
from anyio.to_thread import run_sync
from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse, PlainTextResponse, Response
from starlette.datastructures import MutableHeaders
from starlette.routing import Match
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from appliance import __version__
from appliance.client.http import wire
from appliance.client.local.backlog import Backlog
from appliance.client.local.transport import LocalTransport
from appliance.core.codes import ApplianceError
from appliance.gateway import api, intake, metrics, pages, webhook
from appliance.gateway.access import Gateway
from appliance.gateway.downloads import logging_downloads
from appliance.gateway.pace import Pace, Shared
from appliance.gateway.problems import EXPECTED, describe
from appliance.gateway.settings import read_settings
from appliance.gateway.tokens import list_tokens
from appliance.home.layout import Home

# On every answer. A page replaces the policy with one that also lets its own style in.
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; frame-ancestors 'none'; sandbox",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}


def _with_headers(app: ASGIApp) -> ASGIApp:
    async def wrapped(scope: Scope, receive: Receive, send: Send) -> None:
        async def stamp(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        await app(scope, receive, stamp)

    return wrapped


def _allowed_methods(request: Request) -> list[str]:
    """Starlette names only those of the first route that has the path."""
    scopes = ({**request.scope, "method": method} for method in HTTPMethod)
    routes = request.app.routes
    return [scope["method"] for scope in scopes if any(r.matches(scope)[0] is Match.FULL for r in routes)]


async def _explain(request: Request, error: Exception) -> Response:
    status, problem = describe(error)
    if request.scope["path"].startswith(("/api/", "/healthz")):
        response: Response = JSONResponse(problem.model_dump(mode="json"), status)
    else:
        response = pages.problem_page(status, problem, request.scope["raw_path"])
    response.headers.update(getattr(error, "headers", None) or {})
    if status == 405:
        response.headers["Allow"] = ", ".join(_allowed_methods(request))
    return response


def check_config(home: Home) -> None:
    """Raises `BadConfig` if the settings or the tokens cannot be read."""
    read_settings(home)
    list_tokens(home)


async def _keep_counting(backlog: Backlog) -> None:
    pace = Pace(0.02)
    while True:
        with suppress(OSError, ValueError, ApplianceError):  # The next caller meets it, and reports it.
            await run_sync(pace.run, backlog.keep)
        await anyio.sleep(max(1, pace.rest_left()))


def _serve_metrics(app: FastAPI, local: LocalTransport, *, name_climbs: bool) -> None:
    scrapes = Shared(
        lambda: metrics.render(local.home, local.live_grants, local.backlog, name_climbs=name_climbs)
    )

    @app.get("/metrics", response_class=PlainTextResponse)
    async def scrape() -> Response:
        """Prometheus metrics. It needs no token, and names no job or climb."""
        return Response(await scrapes.get(), media_type=metrics.CONTENT_TYPE)


def _with_metrics_port(app: ASGIApp, local: LocalTransport, port: int) -> ASGIApp:
    """A connection to that port gets the metrics, with each climb's best score, and nothing else."""
    _serve_metrics(for_prometheus := FastAPI(openapi_url=None), local, name_climbs=True)

    async def wrapped(scope: Scope, receive: Receive, send: Send) -> None:
        # This is the socket's own address, which no header can change.
        _, arrived_at = scope.get("server") or (None, None)
        await (for_prometheus if arrived_at == port else app)(scope, receive, send)

    return wrapped


def create_app(home: Home, is_stopping: Callable[[], bool], metrics_port: int | None) -> ASGIApp:
    local = LocalTransport(home)
    config_checks = Shared(lambda: check_config(home))

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        app.state.gateway = Gateway(local, is_stopping)
        async with anyio.create_task_group() as tasks:
            await tasks.start(webhook.run, home)
            tasks.start_soon(_keep_counting, local.backlog)
            yield
            tasks.cancel_scope.cancel()

    app = FastAPI(
        title="Receipt Appliance",
        summary="Carries jobs and receipts to an appliance, and reads what it publishes.",
        version=__version__,
        # Relative to the description itself, wherever a proxy serves it.
        servers=[{"url": "."}],
        lifespan=lifespan,
        # Both viewers load their scripts from other sites.
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
        exception_handlers=dict.fromkeys(EXPECTED, _explain),
    )
    # A `model` here would take on each route's own media type. /healthz puts this one in the components.
    problem = {"$ref": "#/components/schemas/Problem"}
    failure = {"description": "The cause.", "content": {"application/json": {"schema": problem}}}
    for router in (intake.router, api.router):
        app.include_router(router, prefix=wire.API, responses={"4XX": failure, "5XX": failure})
    app.include_router(pages.router, include_in_schema=False)

    @app.get("/healthz", responses={503: {"model": wire.Problem}})
    async def healthz() -> dict[str, bool]:
        """Whether the gateway can read its config. It says nothing of the worker, and needs no token."""
        await config_checks.get()
        return {"ok": True}

    _serve_metrics(app, local, name_climbs=False)
    served = logging_downloads(app)
    return _with_headers(_with_metrics_port(served, local, metrics_port) if metrics_port else served)
