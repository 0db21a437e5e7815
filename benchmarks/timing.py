"""Timing, and tables of it."""

import math
import statistics
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from inotify_simple import INotify, flags

from appliance.climb.distributions import t_beyond

# One for the whole process, because closing it takes milliseconds.
_events = INotify()


def seconds(call: Callable[[], object]) -> float:
    started = time.perf_counter()
    call()
    return time.perf_counter() - started


def appears(path: Path, patience: float = 600) -> None:
    """Return when the file arrives. Polling would take CPU from what is being timed."""
    end = time.monotonic() + patience
    for step in (*reversed(path.parents), path):
        if not step.exists():
            watch = _events.add_watch(step.parent, flags.CREATE | flags.MOVED_TO)
            while not step.exists():
                if time.monotonic() > end:
                    raise TimeoutError(f"{path} never came")
                _events.read(timeout=1000)
            _events.rm_watch(watch)


def side_by_side(
    ways: dict[str, Callable[[], float]], rounds: int, rest: float = 0, warm_up: bool = True
) -> dict[str, list[float]]:
    """Each way returns its own time. They take turns, so that drift hits all alike."""
    times: dict[str, list[float]] = {name: [] for name in ways}
    for _ in range(rounds + warm_up):
        for name, way in ways.items():
            time.sleep(rest)
            times[name].append(way())
    return {name: taken[-rounds:] for name, taken in times.items()}


def p95(times: Sequence[float]) -> float:
    return sorted(times)[math.ceil(0.95 * len(times)) - 1]


def ratio_interval(above: Sequence[float], below: Sequence[float]) -> tuple[float, float]:
    """A 95% interval for the ratio of times that were taken in pairs: Student's, on their logarithms."""
    logs = [math.log(one / other) for one, other in zip(above, below, strict=True)]
    margin = t_beyond(0.025, len(logs) - 1) * statistics.stdev(logs) / math.sqrt(len(logs))
    return math.exp(statistics.mean(logs) - margin), math.exp(statistics.mean(logs) + margin)


def compare(title: str, times: dict[str, list[float]], base: str, most: dict[str, float]) -> bool:
    """Print a Markdown table. Returns whether each way in `most` takes at most that share of `base`."""
    print(f"\n| {title} ({len(times[base])} rounds) | median | p95 | ratio | target |\n|---|--:|--:|--:|---|")
    met = True
    for name, taken in times.items():
        ratio = statistics.median(taken) / statistics.median(times[base])
        met &= (held := ratio <= most.get(name, math.inf))
        target = f"at most {most[name]}: {'met' if held else 'MISSED'}" if name in most else ""
        cells = f"{1000 * statistics.median(taken):.1f} ms | {1000 * p95(taken):.1f} ms | {ratio:.3f}"
        print(f"| {name} | {cells} | {target} |", flush=True)
    return met


def judge(what: str, held: bool) -> bool:
    print(f"\n{what}: {'met' if held else 'MISSED'}", flush=True)
    return held
