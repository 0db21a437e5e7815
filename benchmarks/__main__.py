"""`make bench`: each benchmark in a process of its own. Exit 1 if any misses a target."""

import subprocess
import sys

ALL = (
    "speed",
    "jobs",
    "projects",
    "grant",
    "resources",
    "held",
    "diff",
    "ledger",
    "evidence",
    "gateway",
    "growth",
    "cluster",
    "flood",
    "climb_library",
    "climb_engine",
    "climb_mistakes",
    "climb_cost",
    "evaluator",
)

if __name__ == "__main__":
    chosen, options = sys.argv[1:2] or ALL, sys.argv[2:]
    if not set(chosen) <= set(ALL):
        sys.exit(f"usage: make bench [ARGS='NAME [OPTIONS]'], where NAME is one of: {', '.join(ALL)}")
    missed = []
    for name in chosen:
        print(f"\n## {name}", flush=True)
        if subprocess.run([sys.executable, "-m", f"benchmarks.{name}", *options]).returncode:
            missed.append(name)
    sys.exit(f"\nmissed a target, or failed: {', '.join(missed)}" if missed else 0)
