"""A confirmation in plain words. They go into its record, so that every place says the same."""

from collections.abc import Mapping, Sequence

from appliance.climb.comparison import confidence
from appliance.climb.records import GaugeTest

_FLATTERED = "The open figure has no interval: a lucky run can raise it, as can fitting the open set."


def _figures(*numbers: float | None, digits: int) -> list[str]:
    """With more digits if that is what it takes to tell them apart."""
    while digits < 6 and len({f"{number:.{digits}g}" for number in numbers}) < len(set(numbers)):
        digits += 1
    # Read back, so that 1200 is not written as 1.2e+03.
    return [f"{float(f'{number:.{digits}g}'):g}" for number in numbers]


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"


def result_of(name: str, test: GaugeTest, runs: int, level: float) -> str:
    """Both methods' values and the gain with its interval, and then whether luck could explain that."""
    baseline, winner = _figures(test.baseline, test.winner, digits=4)
    sure = f"with {100 * confidence(level):.4g}% confidence"
    if test.speed_up is not None:
        ratio, low, high = _figures(test.speed_up, test.low, test.high, digits=2)
        found = (
            f"The winner runs {ratio} times as fast ({low} to {high}, {sure}), "
            f"in {_count(runs, 'timed pair')} on sealed inputs: "
            f"{winner} s against the baseline's {baseline} s."
        )
    else:
        gain, low, high = _figures(test.sealed_gain, test.low, test.high, digits=3)
        interval = "" if test.p_value is None or test.low == test.high else f" ({low} to {high}, {sure})"
        where = _count(test.items, "sealed item") if test.items else "the sealed set"
        found = (
            f"The winner's {name} is {winner} against the baseline's {baseline}: a gain of {gain}{interval}, "
            f"in {_count(runs, 'pair')} of runs on {where}."
        )
    if test.p_value is None:
        what = "from one run" if runs == 1 else "that never varies"
        return f"{found} One number {what} confirms nothing: have the scorer give per-item values."
    if test.passed:
        return f"{found} Luck is an unlikely cause (p = {test.p_value:g})."
    if test.sealed_gain <= 0:
        return f"{found} On average it is no better."
    return f"{found} Luck could explain that (p = {test.p_value:g}, level {level:g})."


def _coverage(test: GaugeTest, runs: int) -> str:
    if test.items and runs > 1:
        return "which items were drawn, and of how each run went"
    if test.items:
        return "which items were drawn, but NOT for a run's own luck: each method ran once"
    return "how each run went, but NOT for which items were drawn: it is one number for the whole set"


def _coverages(tests: Mapping[str, GaugeTest], runs: int) -> list[str]:
    """One sentence for all the gauges that are covered alike."""
    alike: dict[str, list[str]] = {}
    for name, test in tests.items():
        alike.setdefault(_coverage(test, runs), []).append(name)
    return [
        f"For {', '.join(others) + ' and ' if others else ''}{last}, this allows for the luck of {luck}."
        for luck, (*others, last) in alike.items()
    ]


def _carry_over(name: str, test: GaugeTest) -> str | None:
    """Times on sets of two sizes cannot be compared, so a speed-up carries over if it passes."""
    if test.open_gain is None or test.open_gain <= 0 or test.high is None:
        return None
    opened, sealed = _figures(test.open_gain, test.sealed_gain, digits=3)
    gains = f"{opened} on the open set, {sealed} on the sealed one"
    is_short = test.speed_up is None and test.high < test.open_gain and opened != sealed
    if not test.passed and (is_short or test.sealed_gain < test.open_gain / 2):
        return f"The open gain in {name} did not carry over: {gains}."
    if is_short and test.p_value is not None:
        return f"Only part of the open gain in {name} carried over: {gains}."
    return None


def notes(tests: Mapping[str, GaugeTest], runs: int, steady: Sequence[str], level: float) -> list[str]:
    """What the answer covers and what it does not. `steady` names the methods that never varied."""
    said = [note for name, test in tests.items() if (note := _carry_over(name, test))]
    if said:
        said[-1] += f" {_FLATTERED}"
    tested = {name: test for name, test in tests.items() if test.p_value is not None}
    if not tested:
        return said
    said += _coverages(tested, runs)
    if steady:
        said.append(
            f"The {' and the '.join(steady)} never varied between runs, so this holds for the seeds fixed in "
            "the code, if any, and not for the method under other seeds."
        )
    samples = [f"3 runs in {runs}"] if runs > 1 else []
    if items := [test.items for test in tested.values() if test.items]:
        samples.append(f"3 items in {min(items)}")
    said.append(f"A failure can be missed if it strikes fewer than about {', or '.join(samples)}.")
    return [
        *said,
        f"Each interval has {100 * confidence(level):.4g}% confidence, to match the one-sided test.",
    ]
