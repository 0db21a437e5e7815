"""The bars that set a winner's open gain against its sealed one."""

from dataclasses import dataclass, replace

from appliance.climb.records import Confirmation
from appliance.experiment.render.plots import span_of
from appliance.experiment.render.wording import gain_in_words
from appliance.experiment.results.overview import Overview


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
        gauge = overview.plan.plan.gauges[name]
        low, high = span_of((gauge.floor, gauge.target))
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
