"""`make soak`. Exit 1 on any finding, or if the worker grows."""

import argparse
import os
import statistics
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from benchmarks.soak.run import soak

MAX_GROWTH_MEGABYTES, MAX_GROWTH_DESCRIPTORS = 10, 10


def growth(samples: list[float]) -> tuple[float, float]:
    """The medians of the second and of the last quarter. The first is the warm-up."""
    quarter = max(len(samples) // 4, 1)
    return statistics.median(samples[quarter : 2 * quarter] or samples), statistics.median(samples[-quarter:])


def listed(counts: Counter[str]) -> str:
    return ", ".join(f"{count} {name}" for name, count in counts.items())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=1500)
    parser.add_argument("--faults", type=int, default=1000, help="at least 12")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--pool-size", type=int, default=2)
    options, started = parser.parse_args(), time.monotonic()
    if options.faults < 12:
        parser.error("--faults must be at least 12")
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "worker.log")
        report = soak(options.jobs, options.faults, options.seed, log, options.pool_size)
        crashes = [line for line in log.read_text().splitlines() if " ERROR " in line]
    report.findings["errors in the worker's log"] = crashes

    memory, descriptors = growth(report.megabytes), growth([each.total() for each in report.descriptors])
    kinds = {kind: growth([each[kind] for each in report.descriptors]) for kind in report.descriptors[-1]}
    changed = [f"{kind} {early:g} to {late:g}" for kind, (early, late) in kinds.items() if early != late]
    rows = {
        "work": listed(report.work),
        "faults": f"{report.faults.total()}: {listed(report.faults).replace('_', ' ')}",
        "verdicts": listed(report.codes),
        **{name: " ".join([str(len(found)), *found[:5]]) for name, found in report.findings.items()},
        f"memory over the last {options.jobs // 3} jobs": "{:.1f} MB, then {:.1f} MB".format(*memory),
        "descriptors over the same": "{:g}, then {:g}".format(*descriptors),
        "of which these changed": ", ".join(changed) or "none",
        "time, load average and cores": (
            f"{time.monotonic() - started:.0f} s, {os.getloadavg()[2]:.1f}, {os.cpu_count()}"
        ),
    }
    print(f"| Soak, seed {options.seed} | Measured |\n|---|---|")
    print("\n".join(f"| {name} | {value} |" for name, value in rows.items()))
    grew = (
        memory[1] - memory[0] > MAX_GROWTH_MEGABYTES
        or descriptors[1] - descriptors[0] > MAX_GROWTH_DESCRIPTORS
    )
    return grew or any(report.findings.values())


if __name__ == "__main__":
    sys.exit(main())
