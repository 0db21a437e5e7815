"""A climb as one HTML page that needs nothing else: no script, no font, no outside asset."""

from collections.abc import Iterator, Sequence
from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined, Template
from markupsafe import Markup

from appliance.client import Client
from appliance.climb import description
from appliance.climb.signed_plan import SignedPlan
from appliance.core.text import printable
from appliance.experiment import text
from appliance.experiment.render import findings, plots, wording
from appliance.experiment.render.changes import MAX_STEPS, Changes, read_changes
from appliance.experiment.render.rows import candidate_rows
from appliance.experiment.results.overview import Overview, read_overview
from appliance.experiment.results.pictures import Picture, read_pictures

# Of each table. The plots show every attempt.
MAX_ROWS = 1000
MAX_LISTED_CANDIDATES = 20


def _as_text(value: object) -> object:
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _terms(signed: SignedPlan) -> Iterator[tuple[str, str]]:
    """The review's terms, with a long list of candidates cut short."""
    listed = signed.candidates[:MAX_LISTED_CANDIDATES]
    yield from description.terms(signed.model_copy(update={"candidates": listed}))
    if more := len(signed.candidates) - len(listed):
        yield "More candidates", f"{more}, which `appliance climb show --json` lists"


@cache
def _template() -> Template:
    environment = Environment(
        loader=PackageLoader("appliance.experiment.render", "pages"),
        autoescape=True,
        finalize=_as_text,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(figure=text.figure, label=text.label)
    environment.globals.update(
        description=description, findings=findings, plots=plots, text=text, wording=wording
    )
    environment.globals.update(max_rows=MAX_ROWS, max_steps=MAX_STEPS)
    return environment.get_template("report.html")


def render_report(
    overview: Overview,
    pictures: Sequence[Picture] = (),
    changes: Changes | None = None,
    *,
    is_served: bool = False,
) -> str:
    """The page's HTML. If it `is_served` by the gateway, at `climbs/ID`, it links to the other pages."""
    rows = list(candidate_rows(overview))
    kept = sorted(rows, key=lambda row: row.record.accepted)[-MAX_ROWS:]
    return _template().render(
        overview=overview,
        pictures=pictures,
        changes=changes or Changes(),
        is_served=is_served,
        digits=overview.digits,
        terms=_terms(overview.plan),
        confirmation=overview.closing.confirmation if overview.closing else None,
        rows=sorted(kept, key=lambda row: row.record.log_index or 0),
        left_out=sum(row.count for row in rows) - sum(row.count for row in kept),
    )


def read_report(client: Client, climb_id: str, *, is_served: bool = False) -> str:
    """The report of a climb as it stands, with its diffs and the pictures of an exact problem's answer."""
    overview = read_overview(client, climb_id)
    pictures = read_pictures(client, overview.winner_id or "", overview.stored_answer)
    return render_report(overview, pictures, read_changes(client, overview), is_served=is_served)
