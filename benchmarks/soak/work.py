"""What the soak's agents and operator do: signed and held jobs, releases, and grants and climbs in turn."""

import random
from contextlib import suppress
from dataclasses import dataclass, field

from appliance.core.codes import LOST, Code
from appliance.core.held import release_id
from appliance.core.verdict import Admission, Verdict
from appliance.home.log import Damaged
from tests.breaker.grants import Grant
from tests.climb.climber import Climber, solver
from tests.support.home import eventually, stamp
from tests.support.private import ANALYSIS, add_private_route, held_files, release_fields
from tests.survival.faulty import FaultyAppliance

# It runs for long enough to be mirrored, and to be met by most faults.
COUNTS = "import time\nfor n in range(30): print(n); open('progress', 'w').write(str(n)); time.sleep(0.05)"
# Each program, and its verdict if no fault cuts it short.
PROGRAMS = {
    "print('ran')": Code.EXECUTION_COMPLETED,
    "print('ran'); open('/output/answer', 'w').write('42' * 1000)": Code.EXECUTION_COMPLETED,
    "import time; print('begun', flush=True); time.sleep(0.3)": Code.EXECUTION_COMPLETED,
    "raise SystemExit(3)": Code.EXECUTION_FAILED,
    COUNTS: Code.EXECUTION_COMPLETED,
}
PRINTED = {"print('ran')": "ran\n", COUNTS: "".join(f"{n}\n" for n in range(30))}
# Each grant and climb is sent this many more than its budget.
GRANT_JOBS, ATTEMPTS, SURPLUS = 6, 2, 2
PAIRS = 5
# The held files that have nothing private in them.
HARMLESS = ("outcome.json", "stdout", "output/table.csv")
_HOURS = 6 * 3600


@dataclass
class Permit:
    """A grant or a climb, with the ids that were sent under it."""

    id: str
    budget: int
    sent: list[str] = field(default_factory=list)
    closing: str = ""

    def is_full(self) -> bool:
        return len(self.sent) == self.budget + SURPLUS


class Work:
    def __init__(self, faulty: FaultyAppliance, chance: random.Random) -> None:
        self.faulty, self.chance, self.climber = faulty, chance, Climber(faulty)
        faulty.audience = faulty.client.identity().audience
        # The verdict that each job signed by itself must get, unless a fault cuts it short.
        self.expected: dict[str, Code] = {}
        self.programs: dict[str, str] = {}
        self.grants: list[Permit] = []
        self.climbs: list[Permit] = []
        self.granted: dict[str, Code] = {}
        # What has no verdict yet, with its receipt if it has one.
        self.waiting: dict[str, bytes | None] = {}
        # By held job: the files that were signed for, under the id of each release.
        self.releases: dict[str, dict[str, set[str]]] = {}
        add_private_route(faulty)
        self._private_set = self.climber.add_dataset(public=False)
        self._grant: Grant | None = None
        # By each run that has ended: what it was made for, if it was lost.
        self._lost_runs: dict[str, str | None] = {}

    def verdict(self, job_id: str) -> Verdict | None:
        """Or a granted job's refusal. None also while its file is damaged."""
        paths = [self.faulty.home.job(job_id).verdict]
        if job_id in self.granted:
            paths.append(self.faulty.home.unlogged_refusal(job_id))
        for path in paths:
            with suppress(FileNotFoundError, ValueError):
                return Verdict.read(path.read_bytes())
        return None

    def sign_job(self, program: str, expected: Code, route: str = "python") -> str:
        """A tenth of the receipts are dropped twice."""
        job_id = self.faulty.submit(program, route=route)
        self.expected[job_id], self.programs[job_id] = expected, program
        self._present(job_id, self.faulty.fields(job_id))
        if self.chance.random() < 0.1:
            self.faulty.drop(self.waiting[job_id])
        return job_id

    def _present(self, job_id: str, fields: dict[str, object]) -> None:
        self.waiting[job_id] = receipt = self.faulty.sign(fields | {"expires_at": stamp(_HOURS)})
        self.faulty.drop(receipt)

    def present_again(self) -> None:
        """As an operator does whose receipts were refused for a fault in the config."""
        for receipt in filter(None, self.waiting.values()):
            self.faulty.drop(receipt)

    def feed(self, jobs: int) -> None:
        """One job in three goes under a grant, and a third of the rest run on private data."""
        for _ in range(jobs):
            program = self.chance.choice(list(PROGRAMS))
            if self.chance.random() < 1 / 3:
                self._grant_job(program)
            elif self.chance.random() < 1 / 3:
                self.releases[self.sign_job(ANALYSIS, Code.EXECUTION_COMPLETED, "private")] = {}
            else:
                self.sign_job(program, PROGRAMS[program])

    def _release(self, job_id: str) -> None:
        """Sign up to two releases, each of some of the harmless files that the job got as far as writing."""
        harmless = [path for path in HARMLESS if path in held_files(self.faulty.home, job_id)]
        for _ in range(self.chance.choice([0, 1, 1, 2])):
            paths = self.chance.sample(harmless, self.chance.randint(1, len(harmless)))
            fields = release_fields(self.faulty.home, job_id, *paths)
            self.releases[job_id][release_id(fields["nonce"])] = set(paths)
            self._present(release_id(fields["nonce"]), fields)

    def _grant_job(self, program: str) -> None:
        if not self._grant or self.grants[-1].is_full():
            self._grant = Grant(self.faulty, jobs=GRANT_JOBS, ends_at=stamp(_HOURS))
            self.grants.append(Permit(self._grant.id, GRANT_JOBS))
            self._open(self._grant.id, self._grant.fields)
        job_id = self._grant.job(program=program).id
        self.grants[-1].sent.append(job_id)
        self.programs[job_id] = program
        self.granted[job_id], self.waiting[job_id] = PROGRAMS[program], None

    def _open(self, permit_id: str, fields: dict[str, object]) -> None:
        self._present(permit_id, fields)
        eventually(self.faulty.home.job(permit_id).admission.exists, f"{permit_id} to open", 300)

    def is_climbing(self) -> bool:
        return bool(self.climbs) and not self.verdict(self.climbs[-1].closing)

    def start_climb(self) -> None:
        """Every candidate beats the baseline by far, so only a fault can keep it from being confirmed."""
        sealed = self.climber.sealed(runs=PAIRS)
        dataset = self.climber.dataset if len(self.climbs) % 2 else self._private_set

        def planned() -> str | None:
            with suppress(Damaged):  # Planning reads the log, which the last fault may have damaged.
                return self.climber.plan(
                    attempts=ATTEMPTS, deadline="6h", rematch=PAIRS, sealed=sealed, dataset=dataset
                )
            return None

        climb = Permit(eventually(planned, "the log to be mended", 300), ATTEMPTS)
        self.climbs.append(climb)
        self._open(climb.id, self.faulty.fields(climb.id))
        while not climb.is_full():
            method = solver(self.chance.randint(18, 20), before=f"# {len(climb.sent)}")
            climb.sent.append(self.climber.send(climb.id, method))
        climb.closing = self.faulty.client.submit(climb.id, kind="close")

    def spare_the_comparison(self) -> None:
        """Let one finish that could not replace the pairs which this fault and the last may cost it."""
        for folder in self.faulty.home.jobs.glob("run-*"):
            if folder.name not in self._lost_runs and (found := self.verdict(folder.name)):
                with suppress(FileNotFoundError, ValueError):
                    owner = Admission.read(self.faulty.home.job(folder.name).admission.read_bytes()).run_for
                    self._lost_runs[folder.name] = owner if found.code in LOST else None
        for owner in (self.climbs[-1].id, *self.climbs[-1].sent, self.climbs[-1].closing):
            if list(self._lost_runs.values()).count(owner) > PAIRS - 3:
                self.await_verdict(owner)

    def await_verdict(self, job_id: str) -> None:
        eventually(lambda: self.verdict(job_id), f"the verdict of {job_id}", 600)

    def _outstanding(self) -> int:
        for job_id in list(self.waiting):
            if found := self.verdict(job_id):
                del self.waiting[job_id]
                if job_id in self.releases and found.held:
                    self._release(job_id)
                if found.code is Code.GRANT_BUDGET_SPENT:
                    # It would wait for a person. It goes in one step: the worker is deleting a file of it.
                    (self.faulty.home.queue / job_id).rename(self.faulty.folder / f"unwanted-{job_id}")
        return len(self.waiting)

    def work_down_to(self, count: int) -> None:
        """What gets no verdict in five minutes is given up, and counts as lost."""
        try:
            eventually(lambda: self._outstanding() <= count, timeout=300)
        except AssertionError:
            self.waiting.clear()
