"""The read-only pages. They hold no script, load nothing, and show what a job says only as text.

Every link is relative, so that a reverse proxy can serve the pages under any path.
"""

import base64
import hashlib
from collections import Counter
from dataclasses import dataclass
from http import HTTPStatus
from importlib.resources import files
from typing import Any

import jinja2
from fastapi import APIRouter
from fastapi.responses import HTMLResponse
from markupsafe import Markup, escape

from appliance.client import Client
from appliance.client.advice import closing_words
from appliance.client.http import wire
from appliance.core.codes import ApplianceError
from appliance.core.job import Job
from appliance.core.model import Name, parse_time
from appliance.core.results import is_unfinished
from appliance.core.text import printable
from appliance.core.units import format_duration, format_size
from appliance.core.verdict import Verdict
from appliance.experiment.render.report import read_report
from appliance.experiment.render.wording import outcome
from appliance.experiment.results.listing import list_climbs, rows_of
from appliance.experiment.text import figure, label
from appliance.gateway.access import Caller, PageCaller
from appliance.gateway.streams import Attachment, FilePath, download
from appliance.gateway.view import View
from appliance.home.log import Damaged

router = APIRouter()

ROWS = 25
CLIMB_ROWS = 5
# The climbs among which the overview looks for the successors of those, so that it stays quick.
RECENT_CLIMBS = 30
FILE_ROWS = 200
EXCERPT_BYTES = 32 << 10

_STYLE = (files(__package__) / "templates" / "style.css").read_text()
_STYLE_HASH = base64.b64encode(hashlib.sha256(_STYLE.encode()).digest()).decode()
_POLICY = "default-src 'none'; style-src {}; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"


def _spell(value: object) -> object:
    """Applied to every value in a template, before it is escaped."""
    return value if isinstance(value, Markup) else printable(str(value))


def _lines(text: str) -> Markup:
    """Text that keeps its line breaks and tabs."""
    spelled = ("\t".join(map(printable, line.split("\t"))) for line in text.split("\n"))
    return escape("\n".join(spelled))


def _tone(verdict: Verdict) -> str:
    return "good" if verdict.ok else "bad" if verdict.step == 10 else "warn"


_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("appliance.gateway"),
    autoescape=True,
    finalize=_spell,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.globals.update(style=Markup(_STYLE), rows=ROWS, file_rows=FILE_ROWS)
_templates.filters.update(
    lines=_lines,
    tone=_tone,
    closing_words=closing_words,
    figure=figure,
    label=label,
    outcome=outcome,
    size=format_size,
    duration=format_duration,
    moment=lambda time: f"{parse_time(time):%Y-%m-%d %H:%M:%S}",
)


def _page(template: str, status_code: int = 200, /, root: str = ".", **values: Any) -> HTMLResponse:
    """`root` leads from the page's folder to the gateway's own."""
    policy = _POLICY.format(f"'sha256-{_STYLE_HASH}'")
    html = _templates.get_template(template).render(values, root=root)
    return HTMLResponse(html, status_code, {"Content-Security-Policy": policy})


def problem_page(status: int, problem: wire.Problem, raw_path: bytes) -> HTMLResponse:
    root = "." + "/.." * (raw_path.count(b"/") - 1)
    return _page("problem.html", status, root, title=HTTPStatus(status).phrase, problem=problem)


@router.get("/")
def overview(caller: PageCaller) -> HTMLResponse:
    view = caller.view
    (status, pending), (outlines, climbs) = view.overview(ROWS), view.latest_climbs(RECENT_CLIMBS)
    values: dict[str, Any] = {
        "status": status,
        "running": [each for each in status.running if not view.is_of_a_climb(each)],
        "pending": pending,
        "held": view.held(ROWS),
        "signed": status.signed_jobs,
        "climbs": rows_of(Client(view), outlines, status.closings, CLIMB_ROWS),
        "more_climbs": max(0, climbs - CLIMB_ROWS),
    }
    try:
        return _page("overview.html", **values, verdicts=view.latest_verdicts(ROWS), damage=None)
    except Damaged as damage:
        return _page("overview.html", 503, **values, damage=damage)


@dataclass(frozen=True)
class Excerpt:
    """The end of a stream."""

    name: str
    text: str
    size: int
    cut: bool


def _excerpt(view: View, job_id: str, name: str, size: int) -> Excerpt:
    offset = max(0, size - EXCERPT_BYTES)
    data = next(view.read(job_id, name, offset), b"")[:EXCERPT_BYTES]
    return Excerpt(name, data.decode(errors="backslashreplace"), size, offset > 0)


def _job_page(view: View, job_id: str) -> HTMLResponse:
    state = view.state(job_id)
    job: Job | None = None
    fault = None
    try:
        job = view.job(job_id)
    except ApplianceError as error:
        fault = str(error)
    sizes = {file.path: file.size for file in view.files(job_id)}
    return _page(
        "job.html",
        root="..",
        state=state,
        job=job,
        fault=fault,
        text=job.text[:EXCERPT_BYTES] if job else "",
        pruned="pruned" in sizes,
        streams=[
            _excerpt(view, job_id, name, sizes[name]) for name in ("stdout", "stderr") if sizes.get(name)
        ],
        outputs=[(path, size) for path, size in sizes.items() if path.startswith("output/")],
        unfinished=[(path, size) for path, size in sizes.items() if is_unfinished(path)],
        evidence=[name for name in ("verdict.json", "receipt", "attestation.json") if name in sizes],
    )


@router.get("/jobs/{id}")
async def job_page(caller: PageCaller, id: Name) -> HTMLResponse:
    return await caller.gateway.slowly(lambda: _job_page(caller.view, id))


@router.get("/jobs/{id}/file")
def download_file(caller: PageCaller, id: Name, path: FilePath) -> Attachment:
    return download(caller, caller.view.read(id, path), path)


@router.get("/jobs/{id}/input")
def download_input(caller: PageCaller, id: Name, path: FilePath) -> Attachment:
    return download(caller, caller.view.read(id, path, inputs=True), path)


@router.get("/grants")
async def grants_page(caller: PageCaller) -> HTMLResponse:
    found = await caller.gateway.slowly(caller.view.grants)
    found.sort(key=lambda grant: (grant.phase == "open", parse_time(grant.ends_at)), reverse=True)
    return _page("grants.html", grants=found)


def _grant_page(view: View, grant_id: str) -> HTMLResponse:
    grant, jobs = view.grant(grant_id), list(view.granted_jobs(grant_id, outputs=False))
    outcomes = Counter(job.verdict.code if job.verdict else job.phase for job in jobs)
    return _page("grant.html", root="..", grant=grant, jobs=jobs[::-1], outcomes=outcomes.most_common())


@router.get("/grants/{id}")
async def grant_page(caller: PageCaller, id: Name) -> HTMLResponse:
    return await caller.gateway.slowly(lambda: _grant_page(caller.view, id))


@router.get("/climbs")
async def climbs_page(caller: PageCaller) -> HTMLResponse:
    return _page("climbs.html", climbs=await caller.gateway.slowly(lambda: list_climbs(Client(caller.view))))


@router.get("/climbs/{id}")
async def climb_report(caller: PageCaller, id: Name) -> HTMLResponse:
    return await report_page(caller, id, is_served=True)


async def report_page(caller: Caller, climb_id: str, *, is_served: bool = False) -> HTMLResponse:
    html = await caller.gateway.slowly(
        lambda: read_report(Client(caller.view), climb_id, is_served=is_served)
    )
    policy = _POLICY.format("'unsafe-inline'") + "; img-src data:"
    return HTMLResponse(html, headers={"Content-Security-Policy": policy})
