"""Print the Grafana dashboard, which is committed as config/grafana/dashboards/verdicts.json."""

from typing import Any

from grafana_foundation_sdk.builders import bargauge, prometheus, stat, statetimeline, timeseries
from grafana_foundation_sdk.builders.common import ReduceDataOptions, StackingConfig, VizLegendOptions
from grafana_foundation_sdk.builders.dashboard import Dashboard, FieldColor, Row, ThresholdsConfig
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models import common, dashboard

SOURCE = common.DataSourceRef(type_val="prometheus", uid="prometheus")
FIXED = dashboard.FieldColorModeId.FIXED
LAST = ReduceDataOptions().calcs(["lastNotNull"])
LEGEND = VizLegendOptions().show_legend(True).display_mode(common.LegendDisplayMode.LIST)
ALARMING = (
    "EXECUTION_INDETERMINATE|EXECUTION_NOT_STARTED|NONCE_ALREADY_SPENT|SIGNATURE_INVALID|"
    "GRANT_HOLDER_MISMATCH"
)


def rise(counter: str, window: str) -> str:
    """How much a counter rose, in whole events. `increase()` extrapolates, and shows 1 replay as 1.3."""
    before = f"last_over_time({counter}[1d] offset {window}) or min_over_time({counter}[{window}])"
    # Not the bare counter, which has no value where a scrape has just failed.
    return f"clamp_min(last_over_time({counter}[{window}]) - ({before}), 0)"


def in_range(counter: str) -> str:
    return rise(counter, "$__range")


def color(name: str) -> list[dashboard.DynamicConfigValue]:
    return [dashboard.DynamicConfigValue("color", FieldColor().mode(FIXED).fixed_color(name).build())]


def panel(
    kind: Any, title: str, about: str, width: int, queries: dict[str, str], *, instant: bool = False
) -> Any:
    """A panel of any kind, with one query for each legend."""
    built = kind.Panel().title(title).description(about).datasource(SOURCE).span(width).height(8)
    for ref, (legend, expr) in zip("ABC", queries.items(), strict=False):
        query = prometheus.Dataquery().ref_id(ref).datasource(SOURCE).expr(expr).legend_format(legend)
        built.with_target(query.instant() if instant else query.range())
    return built


def tile(title: str, about: str, expr: str, *, width: int = 3, shade: str = "blue") -> Any:
    return (
        panel(stat, title, about, width, {title: expr}, instant=True)
        .height(4)
        .reduce_options(LAST)
        .graph_mode(common.BigValueGraphMode.NONE)
        .color_scheme(FieldColor().mode(FIXED).fixed_color(shade))
        .no_value("Unknown")
        .decimals(0)
    )


def names(title: str, about: str, width: int, legend: str, expr: str, shade: str) -> Any:
    """A tile for each series that exists now, showing its name."""
    return (
        panel(stat, title, about, width, {legend: expr}, instant=True)
        .reduce_options(LAST)
        .graph_mode(common.BigValueGraphMode.NONE)
        .text_mode(common.BigValueTextMode.NAME)
        .color_mode(common.BigValueColorMode.BACKGROUND)
        .color_scheme(FieldColor().mode(FIXED).fixed_color(shade))
    )


def lines(title: str, about: str, width: int, queries: dict[str, str]) -> Any:
    return (
        panel(timeseries, title, about, width, queries)
        .legend(LEGEND.placement(common.LegendPlacement.BOTTOM))
        .line_interpolation(common.LineInterpolation.STEP_AFTER)
        .min(0)
    )


def events(title: str, about: str, width: int, counter: str, label: str) -> Any:
    """Stacked bars of the events in each interval."""
    expr = f"sum by ({label}) ({rise(counter, '$__interval')}) > 0"
    return (
        lines(title, about, width, {"{{" + label + "}}": expr})
        .draw_style(common.GraphDrawStyle.BARS)
        .bar_alignment(common.BarAlignment.BEFORE)
        .stacking(StackingConfig().mode(common.StackingMode.NORMAL))
        .fill_opacity(80)
        .interval("15s")
        .max_data_points(288)
        .decimals(0)
        .no_value("None")
        .override_by_name("EXECUTION_COMPLETED", color("green"))
        .override_by_regexp(ALARMING, color("red"))
    )


def totals(title: str, about: str, width: int, label: str, expr: str, shade: str) -> Any:
    return (
        panel(bargauge, title, about, width, {"{{" + label + "}}": expr}, instant=True)
        .reduce_options(LAST)
        .orientation(common.VizOrientation.HORIZONTAL)
        .display_mode(common.BarGaugeDisplayMode.BASIC)
        .color_scheme(FieldColor().mode(FIXED).fixed_color(shade))
        # Without this, Grafana leaves the name off a bar that stands alone.
        .display_name("${__field.labels." + label + "}")
        .no_value("None")
        .decimals(0)
        .min(0)
    )


def quantiles(title: str, about: str, histogram: str) -> Any:
    buckets = f"sum by (le) (rate({histogram}_bucket[$__rate_interval]))"
    queries = {f"p{p}": f"histogram_quantile({p / 100}, {buckets}) >= 0" for p in (50, 95)}
    return lines(title, about, 12, queries).unit("s").show_points(common.VisibilityMode.ALWAYS)


def timeline(title: str, about: str, legend: str, expr: str, states: dict[int, tuple[str, str]]) -> Any:
    results = {str(value): dashboard.ValueMappingResult(*state) for value, state in states.items()}
    return (
        panel(statetimeline, title, about, 9, {legend: expr})
        .mappings([dashboard.ValueMap(results)])
        .color_scheme(FieldColor().mode(FIXED).fixed_color("text"))
        .legend(VizLegendOptions().show_legend(False))
        .merge_values(True)
        .interval("30s")
    )


def overview() -> list[Any]:
    steps = [dashboard.Threshold(None, "red"), dashboard.Threshold(1, "green")]
    by_threshold = FieldColor().mode(dashboard.FieldColorModeId.THRESHOLDS)
    firing = 'count by (alertname) (ALERTS{alertstate="firing"})'
    quiet = 'label_replace(absent(ALERTS{alertstate="firing"}), "alertname", "None", "", "")'
    return [
        names(
            "Firing alerts",
            "Prometheus's Alerts page says more.",
            6,
            "{{alertname}}",
            f"{firing} or {quiet}",
            "red",
        )
        .override_by_name("None", color("green"))
        .height(4),
        tile("Workers alive", "Workers with a fresh heartbeat.", "max(appliance_workers_alive)")
        .thresholds(ThresholdsConfig().mode(dashboard.ThresholdsMode.ABSOLUTE).steps(steps))
        .color_scheme(by_threshold),
        tile("Runs", "In the time range.", f"sum({in_range('appliance_executions_total')})"),
        tile(
            "Refusals", "In the time range.", f"sum({in_range('appliance_refusals_total')})", shade="orange"
        ),
        tile(
            "Climb acceptances",
            "Attempts that beat their climb's best, in the time range.",
            f"sum({in_range('appliance_climb_acceptances_total')})",
        ),
        tile(
            "Waiting requests",
            "Jobs, plans and grants that wait for an operator.",
            "sum(appliance_pending_requests)",
        ),
        tile(
            "Oldest request", "How long it has waited.", "max(appliance_oldest_pending_request_age_seconds)"
        ).unit("s"),
    ]


def verdicts() -> list[Any]:
    rows = []
    for title, counter, shade in (
        ("Executions by outcome", "appliance_executions_total", "blue"),
        ("Refusals by code", "appliance_refusals_total", "orange"),
    ):
        expr = f"sort_desc(sum by (code) ({in_range(counter)}) > 0)"
        rows.append(events(title, "In each interval.", 15, counter, "code"))
        rows.append(totals(f"{title}: totals", "In the time range.", 9, "code", expr, shade))
    return rows


def grants() -> list[Any]:
    opened = f"sum({in_range('appliance_grants_opened_total')})"
    granted = f"sum({in_range('appliance_granted_jobs_total')})"
    return [
        tile("Open grants", "Grants under which a job could run now.", "max(appliance_open_grants)", width=6),
        tile("Jobs left", "What the open grants still allow.", "max(appliance_grant_jobs_left)", width=6),
        tile("Grants opened", "In the time range.", opened, width=6),
        tile("Granted jobs", "Jobs that no person read, in the time range.", granted, width=6),
    ]


def results() -> list[Any]:
    releases = f"sum({in_range('appliance_releases_total')})"
    oldest = "max(appliance_oldest_held_job_age_seconds)"
    return [
        tile("Held jobs", "Their results wait for `appliance release`.", "max(appliance_held_jobs)", width=8),
        tile("Oldest held job", "How long its results have waited.", oldest, width=8).unit("s"),
        tile("Releases", "In the time range.", releases, width=8),
    ]


def climbs() -> list[Any]:
    gates = f"sum by (gate) ({in_range('appliance_climb_attempts_total')})"
    findings = f"sum by (pattern) ({in_range('appliance_climb_findings_total')})"
    return [
        lines(
            "Best score",
            "On the open set, so luck inflates it. `appliance climb show` gives the sealed result.",
            10,
            {"{{climb}}": "max by (climb) (appliance_climb_best_score)"},
        ).max(1),
        totals(
            "Gate results", "Attempts in the time range. ERROR was never scored.", 6, "gate", gates, "blue"
        ),
        totals(
            "Cheat findings",
            "In the time range. triple-shift is a warning, and fires often by design.",
            8,
            "pattern",
            findings,
            "red",
        ).override_by_name("triple-shift", color("yellow")),
    ]


def load() -> list[Any]:
    waiting = {
        "requests, for an operator": "sum(appliance_pending_requests)",
        "receipts, for a worker": "max(appliance_worker_waiting_receipts)",
    }
    slots = {"busy": "sum(appliance_worker_busy_slots)", "all": "sum(appliance_worker_slots)"}
    return [
        quantiles("Run time", "From a sandbox's launch to its end.", "appliance_run_seconds"),
        quantiles(
            "Start latency",
            "From a receipt or candidate reaching a worker to its sandbox's launch.",
            "appliance_start_seconds",
        ),
        lines("Busy slots", "Over all live workers, at each scrape.", 12, slots).decimals(0),
        lines("Waiting", "At each scrape.", 12, waiting).decimals(0),
    ]


def workers() -> list[Any]:
    alive = "min by (worker) (min_over_time(appliance_worker_up[$__interval]))"
    problems = "max by (worker, part) (max_over_time(appliance_worker_problem[$__interval]))"
    phases = "max by (worker, phase) (appliance_worker_phase) == 1"
    return [
        names("Worker phase", "Now.", 6, "{{worker}}: {{phase}}", phases, "yellow")
        .override_by_regexp(".*: serving", color("green"))
        .override_by_regexp(".*: silent", color("red")),
        timeline(
            "Worker liveness",
            "Down if it was stopped or silent at any scrape in the interval.",
            "{{worker}}",
            alive,
            {0: ("down", "red"), 1: ("alive", "green")},
        ),
        timeline(
            "Worker problems",
            "`appliance status` describes the current ones.",
            "{{worker}}: {{part}}",
            f"{problems} == 1",
            {1: ("problem", "red")},
        ).no_value("None"),
    ]


def build() -> str:
    board = Dashboard("Receipt Appliance: verdicts").uid("appliance-verdicts").readonly()
    board.time("now-24h", "now").refresh("30s").tooltip(dashboard.DashboardCursorSync.CROSSHAIR)
    for row in (overview, verdicts, grants, results, climbs, load, workers):
        board.with_row(Row(row.__name__.capitalize()))
        for item in row():
            board.with_panel(item)
    model = board.build()
    for number, item in enumerate(model.panels or [], 1):
        item.id_val = number
    return JSONEncoder(sort_keys=True, indent=2).encode(model)


if __name__ == "__main__":
    print(build())
