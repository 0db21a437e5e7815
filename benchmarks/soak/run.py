"""One seeded soak."""

import os
import random
import re
import sys
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from appliance.climb.records import AttemptVerdict, ClosingVerdict
from appliance.core.codes import Code
from benchmarks.soak import audit
from benchmarks.soak.faults import FAULTS, SURVIVABLE, Faults
from benchmarks.soak.work import Work
from tests.support.home import eventually
from tests.survival.faulty import FaultyAppliance, small_disk

# Jobs in hand, so that a fault always finds work to hit.
BACKLOG = 6


@dataclass
class Report:
    work: Counter[str] = field(default_factory=Counter)
    faults: Counter[str] = field(default_factory=Counter)
    codes: Counter[str] = field(default_factory=Counter)
    # Of the long-lived worker, each time that its jobs were done.
    megabytes: list[float] = field(default_factory=list)
    descriptors: list[Counter[str]] = field(default_factory=list)
    findings: dict[str, list[str]] = field(default_factory=dict)


def descriptors_of(pid: int) -> Counter[str]:
    """By kind: `socket`, `pipe`, or a file's name."""
    kinds: Counter[str] = Counter()
    for link in Path(f"/proc/{pid}/fd").iterdir():
        with suppress(FileNotFoundError):
            kinds[re.sub(r":\[\d+\]$", "", os.path.basename(os.readlink(link)))] += 1
    return kinds


class Soak:
    def __init__(self, faulty: FaultyAppliance, seed: int) -> None:
        self.faulty, self.chance, self.report = faulty, random.Random(seed), Report()
        self.work = Work(faulty, self.chance)
        self.faults = Faults(faulty, self.work, self.chance)

    def stretch(self, jobs: int, faults: int, kinds: list[str], *, sampled: bool = False) -> None:
        order: list[str] = []
        for number in range(faults):
            if not self.work.is_climbing():
                self.work.start_climb()
            self.work.spare_the_comparison()
            self.work.feed(jobs * (number + 1) // faults - jobs * number // faults)
            order = order or self.chance.sample(kinds, len(kinds))
            # One hold in thirty outlasts the worker's patience with the engine.
            is_long = self.chance.random() < 1 / 30 and faults > 20
            self.faults.seconds = 25 if is_long else self.chance.uniform(0.1, 1.5)
            time.sleep(self.chance.uniform(0, 0.5))
            getattr(self.faults, fault := order.pop())()
            self.report.faults[fault] += 1
            self.work.work_down_to(BACKLOG)
            if sampled and number % 2:
                self.sample()
            if (done := self.report.faults.total()) % 20 == 0:
                print(f"{done} faults", file=sys.stderr, flush=True)

    def sample(self) -> None:
        self.work.work_down_to(0)
        self.report.megabytes.append(psutil.Process(self.faulty.worker.pid).memory_info().rss / 1e6)
        self.report.descriptors.append(descriptors_of(self.faulty.worker.pid))

    def run(self, jobs: int, faults: int) -> Report:
        faulty, calm_jobs, calm_faults = self.faulty, jobs // 3, faults // 6
        faulty.revive()
        self.stretch(jobs - calm_jobs, faults - calm_faults, FAULTS)
        faulty.stop()
        faulty.start(env={"DOCKER_HOST": faulty.proxy.url})
        self.stretch(calm_jobs, calm_faults, SURVIVABLE, sampled=True)
        self.work.work_down_to(0)
        self.work.await_verdict(self.work.climbs[-1].closing)
        # A new worker's first patrol is the quick way to have every damaged record mended.
        faulty.stop()
        faulty.revive()
        with suppress(AssertionError):  # then it shows as a finding
            eventually(lambda: not audit.verification_faults(faulty), timeout=300)
        with suppress(AssertionError):
            held = [job_id for job_id, verdict in audit.spent_verdicts(faulty).items() if verdict.held]
            eventually(lambda: all(audit.can_decrypt(faulty, job_id) for job_id in held))
        faulty.finish()
        self.report.findings = audit.findings(faulty, self.work)
        self.count()
        return self.report

    def count(self) -> None:
        verdicts, work = audit.spent_verdicts(self.faulty).values(), self.work
        rematches = [each.rematch for each in verdicts if isinstance(each, AttemptVerdict) and each.rematch]
        closings = [each.confirmation for each in verdicts if isinstance(each, ClosingVerdict)]
        self.report.codes.update(each.code for each in verdicts if each.code is not Code.COMPARISON_RUN_ENDED)
        self.report.work.update(
            {
                "signed jobs": len(work.expected),
                "held runs": sum(each.held for each in verdicts),
                "releases": sum(each.released is not None for each in verdicts),
                "grants": len(work.grants),
                "jobs sent under them": len(work.granted),
                "climbs": len(work.climbs),
                "rematches": len(rematches),
                "sealed sets spent": sum(each.look is not None for each in closings),
                "pairs replaced": sum(each.replaced for each in (*rematches, *closings)),
                "sandboxes launched": self.faulty.runs.counts().total(),
            }
        )


def soak(jobs: int, faults: int, seed: int, log: Path, pool_size: int = 2) -> Report:
    with small_disk() as folder, FaultyAppliance(folder, log, pool_size=pool_size) as faulty:
        return Soak(faulty, seed).run(jobs, faults)
