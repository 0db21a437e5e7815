"""The geometry of the report's plots. `x` is a percentage and `y` is in pixels, so text never scales."""

import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from appliance.climb.records import AttemptVerdict, Confirmation
from appliance.core.verdict import Baseline
from appliance.experiment.render.wording import gain_in_words, outcome
from appliance.experiment.results.overview import Overview
from appliance.experiment.text import ALL_DIGITS, figure, label

_TOP, _BOTTOM, _LANE = 14, 26, 20
_HUGE = 1e300
# From this many values on, the quartiles say which are outliers.
_MANY = 20
_FENCE = 3

_Level = tuple[float, str]


@dataclass(frozen=True)
class Mark:
    """One point of a plot. `title` and `job_id` are empty if it may stand for several attempts."""

    x: float
    y: float
    kind: str  # baseline, accepted, rejected or missing
    flagged: bool
    title: str
    job_id: str


@dataclass(frozen=True)
class Plot:
    """All that is drawn of one plot. `lanes` hold the attempts that are off the scale or have no value."""

    height: int
    # The characters of the longest label on the left.
    margin: int
    is_dense: bool
    x_ticks: list[_Level]
    y_ticks: list[_Level]
    rules: list[_Level]
    lanes: list[_Level]
    marks: list[Mark]
    # The leader's value from attempt to attempt, as an SVG path.
    leader: str


def _step(low: float, high: float, least: float = 0) -> float:
    """A round step that gives up to seven ticks."""
    rough = max((high - low) / 6, least)
    power = 10.0 ** math.floor(math.log10(rough))
    return next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough * 0.999)


def _ticks(low: float, high: float, step: float) -> list[float]:
    return [n * step for n in range(math.ceil(low / step - 1e-9), math.floor(high / step + 1e-9) + 1)]


def _bounded(value: float) -> float:
    return max(-_HUGE, min(value, _HUGE))


def _span_of(values: Sequence[float]) -> tuple[float, float]:
    """The least and the greatest, moved apart if nothing could be drawn between them."""
    low, high = _bounded(min(values)), _bounded(max(values))
    if high - low <= max(abs(low) * 1e-13, 1 / _HUGE):
        margin = abs(low) / 10 if abs(low) > 1 / _HUGE else 1
        return low - margin, high + margin
    return low, high


def _zoom(values: Sequence[float], leaders: Sequence[float]) -> tuple[float, float]:
    """The range of the values without their outliers. The last leader is always inside it."""
    kept = list(map(_bounded, values))
    if len(kept) >= _MANY:
        first, median, third = statistics.quantiles(kept, method="inclusive")
        reach = _FENCE * (third - first)
        usual = [value for value in kept if first - reach <= value <= third + reach]
        if reach or any(leader != median for leader in leaders):
            # Where most attempts tie there is no spread to go by, and the leaders set the scale.
            kept = usual if reach else [median, *leaders]
    low, high = _span_of([*kept, *leaders[-1:]] or [0, 1])
    return low - (high - low) / 20, high + (high - low) / 20


def _plot(
    overview: Overview,
    value: Callable[[AttemptVerdict | Baseline], float | None],
    is_sane: Callable[[float], bool],
    rules: Sequence[_Level],
    *,
    height: int,
    most_titles: int,
) -> Plot:
    """Plot `value` by attempt. Only the sane values set the scale, unless there are none.

    The baseline, if it was the first leader, stands one place before attempt 0.
    """
    attempts, suspects = overview.attempts, overview.monitor.suspects
    numbers = list(map(value, attempts))
    start = value(overview.baseline) if overview.baseline else None
    present = [number for number in (start, *numbers) if number is not None]
    leaders = [number for number in (start, *map(value, overview.accepted)) if number is not None]
    low, high = _zoom(list(filter(is_sane, present)) or present, leaders)

    def lane_of(number: float | None) -> str | None:
        if number is None:
            return "none"
        return "above" if _bounded(number) > high else "below" if _bounded(number) < low else None

    used = set(map(lane_of, (*numbers, *present)))
    under = [name for name in ("below", "none") if name in used]
    top, bottom = _TOP + _LANE * ("above" in used), height - _BOTTOM - _LANE * len(under)
    lanes = {"above": _TOP - 4} if "above" in used else {}
    lanes |= {name: bottom + _LANE * place for place, name in enumerate(under, 1)}
    first = 0 if start is None else -1
    last = max(len(attempts) - 1, first + 1)

    def x(index: float) -> float:
        return round(2.5 + 95 * (index - first) / (last - first), 2)

    def y(number: float | None) -> float:
        if lane := lane_of(number):
            return lanes[lane]
        return round(bottom - (bottom - top) * ((_bounded(number or 0) - low) / (high - low)), 1)

    # In a longer climb there is one mark for each spot and kind, which keeps the page small.
    marks: dict[object, Mark] = {}
    if start is not None:
        title = f"the baseline: {figure(start, digits=ALL_DIGITS)}"
        marks[first] = Mark(x(first), y(start), "baseline", False, title, "")
    for index, (attempt, number) in enumerate(zip(attempts, numbers, strict=True)):
        kind = "accepted" if attempt.accepted else "missing" if number is None else "rejected"
        flagged, title, job_id = attempt.job_id in suspects, "", ""
        if len(attempts) <= most_titles or attempt.accepted or flagged:
            title = f"{label(attempt.attempt)}: {figure(number, digits=ALL_DIGITS)}, {outcome(attempt)}"
            job_id = attempt.job_id or ""
        mark = Mark(x(index), y(number), kind, flagged, title, job_id)
        spot = int(mark.x * height / 150), int(mark.y / 3), kind, flagged
        marks[index if len(attempts) <= most_titles else spot] = mark
    steps = [(mark.x, mark.y) for mark in marks.values() if mark.kind in ("baseline", "accepted")]
    path = "".join(f"H{at}V{to}" if n else f"M{at} {to}" for n, (at, to) in enumerate(steps))

    step = _step(low, high)
    digits = max(math.ceil(math.log10(max(abs(low), abs(high)) / step)) + 1, 6)
    y_ticks = [(y(max(low, min(tick, high))), f"{tick:.{digits}g}") for tick in _ticks(low, high, step)]
    return Plot(
        height=height,
        margin=max(len(text) for text in (*lanes, *(text for _, text in y_ticks))),
        is_dense=len(attempts) > 60,
        x_ticks=[
            (x(tick), label(round(tick)))
            for tick in _ticks(0, len(attempts) - 1, _step(first, last, max(last / 5, 1)))
        ],
        y_ticks=y_ticks,
        rules=[(y(level), name) for level, name in rules if not lane_of(level)],
        lanes=[(place, name) for name, place in lanes.items()],
        marks=sorted(marks.values(), key=lambda mark: (mark.kind in ("baseline", "accepted"), mark.flagged)),
        leader=path and f"{path}H{x(last)}",
    )


def score_plot(overview: Overview) -> Plot:
    """Plot the score by attempt. A score of 0 does not set the scale."""
    plan = overview.rules
    levels = [(plan.fail_below, "fail_below"), (plan.pass_at, "pass_at"), (1, "target")]
    rules = [(level, name) for level, name in levels if level]
    return _plot(overview, lambda each: each.score, bool, rules, height=300, most_titles=1000)


def gauge_plot(overview: Overview, name: str) -> Plot:
    """Plot one gauge by attempt. Values far outside its floor and target do not set the scale."""
    plan, least, most = overview.rules, -math.inf, math.inf
    rules: list[_Level] = []
    if gauge := plan.gauges.get(name):
        rules += [(gauge.floor, "floor"), (gauge.target, "target")]
        low, high = _span_of((gauge.floor, gauge.target))
        led = [each.gauges[name] for each in filter(None, [overview.baseline, *overview.accepted])]
        least, most = min([2 * low - high, *led]), max([2 * high - low, *led])
    if guard := plan.guards.get(name):
        rules += [(limit, "limit") for limit in (guard.at_least, guard.at_most) if limit is not None]
    return _plot(
        overview,
        lambda each: each.gauges.get(name),
        lambda value: least <= value <= most,
        rules,
        height=200,
        most_titles=100,
    )


@dataclass(frozen=True)
class Bar:
    label: str
    # Percentages of the track.
    start: float
    length: float
    text: str
    # The ends of the gain's interval.
    whisker: tuple[float, float] | None = None


def gain_bars(overview: Overview, confirmation: Confirmation) -> tuple[float, dict[str, list[Bar]]]:
    """Where zero is, and each gauge's open and sealed bar. Gauges share a scale, in shares of headroom."""

    def share(name: str, gain: float | None) -> float:
        gauge = overview.rules.gauges[name]
        low, high = _span_of((gauge.floor, gauge.target))
        return max(-9, min((gain or 0) / (high - low), 9))

    tests = confirmation.gauges
    # A speed-up's interval is a ratio, which has no place on this scale.
    ends = {
        name: (share(name, test.low), share(name, test.high))
        for name, test in tests.items()
        if test.low is not None and test.p_value is not None and test.speed_up is None
    }
    every = [0.0, *(end for pair in ends.values() for end in pair)]
    every += [
        share(name, gain) for name, test in tests.items() for gain in (test.open_gain, test.sealed_gain)
    ]
    scale = 100 / max(max(every) - min(every), 1e-9)
    zero = -min(every) * scale

    def bar(name: str, label: str, gain: float | None) -> Bar:
        length = share(name, gain) * scale
        made = Bar(label, zero + min(length, 0), abs(length), gain_in_words(tests[name], gain, digits=4))
        if label == "sealed" and name in ends:
            return replace(made, whisker=(zero + ends[name][0] * scale, zero + ends[name][1] * scale))
        return made

    return zero, {
        name: [bar(name, "open", test.open_gain), bar(name, "sealed", test.sealed_gain)]
        for name, test in tests.items()
    }
