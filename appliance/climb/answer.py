"""A confirmation in plain words. They go into its record, so that every place says the same."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import ROUND_FLOOR

from appliance.climb.comparison import RUNS, confidence
from appliance.climb.numbers import rounded, written
from appliance.climb.records import Confirmation, GaugeTest, Novelty
from appliance.climb.tally import Tally

ONE_NUMBER = (
    "One number for a whole set cannot show the luck of which items were drawn, so it confirms nothing. "
    "Have the scorer give one value for each independent unit: `scorekit` makes such a list of any metric."
)
_FLATTERED = "The open figure has no interval: a lucky run can raise it, as can fitting the open set."
# A failure that strikes in a share of runs is called possible if all the pairs could miss it this often.
_UNSEEN = 0.05
# Rows that were copied before the data was split look just like rows that repeat by nature.
_MUCH_SHARED = 0.05


@dataclass(frozen=True)
class Setting:
    """What is known of a comparison besides its runs. `pairs` is how many were planned."""

    level: float
    pairs: int
    look: int = 1
    open_baseline: Mapping[str, float] | None = None
    open_winner: Mapping[str, float] | None = None
    baseline_at_floor: bool = False
    overlap: Novelty | None = None
    earlier_closings: int | None = None


def _figures(*numbers: float | None, digits: int) -> list[str]:
    """With more digits if that is what it takes to tell them apart."""
    while digits < 6 and len({f"{number:.{digits}g}" for number in numbers}) < len(set(numbers)):
        digits += 1
    # Read back, so that 1200 is not written as 1.2e+03.
    return [f"{float(f'{number:.{digits}g}'):g}" for number in numbers]


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"


def _claim(found: Confirmation, pairs: int) -> str:
    """What a yes claims, and no more."""
    margins = []
    for name, test in found.gauges.items():
        least = f"{rounded(written(test.low or 0), 3, ROUND_FLOOR):g}"
        margins.append(f"{least} in {name}" if test.speed_up is None else f"a factor of {least} in {name}")
    said = "this program, as written, beats the baseline on items like these, by at least "
    said += " and ".join(margins)
    if found.score and not found.score.baseline:
        said += "; the baseline is at the floor, so that is a low bar"
    if (overlap := found.overlap) and overlap.shared >= _MUCH_SHARED * overlap.items:
        share = overlap.shared / overlap.items
        said += f"; {share:.0%} of these items were seen before, and remembering them may be the whole gain"
    if pairs < RUNS:
        share = 1 - _UNSEEN ** (1 / pairs)
        said += (
            f"; after only {_count(pairs, 'pair')} of runs, it could still fail in {share:.0%} of its runs"
        )
    return said


def _result_of(name: str, test: GaugeTest, pairs: int, level: float) -> str:
    """Both methods' values and the gain with its interval, and then whether luck could explain that."""
    baseline, winner = _figures(test.baseline, test.winner, digits=4)
    values, sure = (
        f"{winner} against the baseline's {baseline}",
        f"with {100 * confidence(level):.4g}% confidence",
    )
    if test.p_value is None:
        return f"The winner's {name} is {values}. {ONE_NUMBER}"
    if test.speed_up is not None:
        ratio, low, high = _figures(test.speed_up, test.low, test.high, digits=2)
        found = (
            f"The winner runs {ratio} times as fast ({low} to {high}, {sure}), "
            f"in {_count(pairs, 'timed pair')} on sealed inputs: its {name} is {values}."
        )
    else:
        gain, low, high = _figures(test.sealed_gain, test.low, test.high, digits=3)
        interval = "" if low == high else f" ({low} to {high}, {sure})"
        found = (
            f"The winner's {name} is {values}: a gain of {gain}{interval}, "
            f"in {_count(pairs, 'pair')} of runs on {_count(test.items or 0, 'sealed unit')}."
        )
    if test.passed:
        return f"{found} Luck is an unlikely cause (p = {test.p_value:g})."
    if test.sealed_gain <= 0:
        return f"{found} On average it is no better."
    return f"{found} Luck could explain that (p = {test.p_value:g}, level {level:g})."


def _got_worse(found: Confirmation) -> Iterator[str]:
    for name in found.worse:
        baseline, winner = _figures(found.values[name].baseline, found.values[name].winner, digits=4)
        if name not in found.gauges:
            yield f"Its {name} got worse: {winner} against the baseline's {baseline}."


def _carry_over(name: str, test: GaugeTest) -> str | None:
    """Times on sets of two sizes cannot be compared, so a speed-up carries over if it passes."""
    if test.open_gain is None or test.open_gain <= 0 or test.high is None:
        return None
    opened, sealed = _figures(test.open_gain, test.sealed_gain, digits=3)
    gains = f"{opened} on the open set, {sealed} on the sealed one"
    is_short = test.speed_up is None and test.high < test.open_gain and opened != sealed
    if not test.passed and (is_short or test.sealed_gain < test.open_gain / 2):
        return f"The open gain in {name} did not carry over: {gains}."
    return f"Only part of the open gain in {name} carried over: {gains}." if is_short else None


def _about_the_items(setting: Setting) -> Iterator[str]:
    if setting.baseline_at_floor:
        yield "The plan allows the baseline to be at the floor, so beating it may take very little."
    if setting.earlier_closings is not None:
        yield (
            "There is no sealed set: the scorer made its items from each pair's fresh seed, and any fixed "
            f"tests were the open ones. Earlier closings with the same scorer: {setting.earlier_closings}."
        )
    if not (overlap := setting.overlap):
        return
    shared = f"About {overlap.shared}" if overlap.is_estimate else str(overlap.shared)
    yield f"{shared} of the {overlap.items} sealed items are also in an open or spent set, or training data."
    if overlap.unsplit:
        more = overlap.unsplit_count - len(overlap.unsplit)
        yield (
            "These files could not be split into items, so rows shared with another set would not be "
            f"seen: {', '.join(map(repr, overlap.unsplit))}{f', and {more} more' if more else ''}."
        )
    if overlap.open_unsplit_count:
        files = _count(overlap.open_unsplit_count, "file")
        yield f"Of the open set, {files} could not be split into items, so rows in it were not compared."


def _about_the_luck(tests: Sequence[GaugeTest], tally: Tally, level: float) -> Iterator[str]:
    """Which luck the tests allow for, and what they can miss."""
    units = [test.items for test in tests if test.items]
    if tally.pairs == 1:
        yield "This does NOT allow for a run's own luck: each method ran once."
    if units:
        yield (
            "The units are taken to be independent. Rows that belong together, as one patient's do, must be "
            "one unit, and a slow drift in a time series can pass for a gain."
        )
    if len(units) < len(tests):
        yield "A time that is one number a run allows for how each run went, but not for other workloads."
    methods = {"baseline": tally.baseline, "winner": tally.winner}
    steady = [method for method, runs in methods.items() if len({run.shape for run in runs}) == 1]
    if steady and tally.pairs > 1 and any(test.speed_up is None for test in tests):
        yield (
            f"The {' and the '.join(steady)} never varied between runs, so this holds for the seeds fixed in "
            "the code, if any, and not for the method under other seeds."
        )
    samples = [f"3 runs in {tally.pairs}"] if tally.pairs > 1 else []
    if samples := samples + ([f"3 units in {min(units)}"] if units else []):
        yield f"A failure can be missed if it strikes fewer than about {', or '.join(samples)}."
    yield f"Each interval has {100 * confidence(level):.4g}% confidence, to match the one-sided test."


def in_words(found: Confirmation, tally: Tally, objections: Sequence[str], setting: Setting) -> Confirmation:
    """`found` with its claim, its reason and its notes."""
    reason = [_result_of(name, test, tally.pairs, setting.level) for name, test in found.gauges.items()]
    reason += [*_got_worse(found), *(f"It fails because {objection}." for objection in objections)]
    if notes := [note for name, test in found.gauges.items() if (note := _carry_over(name, test))]:
        notes[-1] += f" {_FLATTERED}"
    notes += _about_the_items(setting)
    if tests := [test for test in found.gauges.values() if test.p_value is not None]:
        notes += _about_the_luck(tests, tally, setting.level)
    claim = _claim(found, tally.pairs) if found.result == "CONFIRMED" else None
    return found.model_copy(update={"claim": claim, "reason": " ".join(reason), "notes": notes})
