"""The harm that the soak does. Each fault has passed when its method returns."""

import random
import signal
import time
from contextlib import suppress

import docker.errors

from appliance.core.codes import Code
from appliance.home.files import write_atomic
from appliance.home.room import MIN_FREE_BYTES
from benchmarks.soak.work import Work
from tests.support.home import engine, eventually, stamp
from tests.survival import moments
from tests.survival.faulty import HELD, FaultyAppliance, filled
from tests.survival.mortal import kill_at, shift_clock
from tests.survival.test_faults import HARMS

# These leave the worker's process alive.
SURVIVABLE = [
    "engine_gone",
    "engine_hung",
    "disk_full",
    "job_fills_disk",
    "worker_stopped",
    "config_typo",
    "outbox_damaged",
    "sandboxes_paused",
]
FAULTS = [*SURVIVABLE, "clock_jump", "sigterm", "kill_in_recovery", *["kill", "kill_at_a_step"] * 2]
_HELD_MOMENTS = [
    "after worker.record.holding._keep_outcome",
    "renaming /held.age",
    "after worker.permits.release.find_files",
    "renaming /commitments.json",
    "after worker.record.recorder.publish_release",
]


class Faults:
    def __init__(self, faulty: FaultyAppliance, work: Work, chance: random.Random) -> None:
        self.faulty, self.work, self.chance = faulty, work, chance
        self.seconds = 0.0

    def hold(self) -> None:
        time.sleep(self.seconds)

    def engine_gone(self) -> None:
        self.faulty.proxy.cut()
        self.hold()
        self.faulty.proxy.mend()

    def engine_hung(self) -> None:
        self.faulty.proxy.hang()
        self.hold()
        self.faulty.proxy.mend()

    def disk_full(self) -> None:
        with filled(self.faulty.folder):
            self.hold()

    def job_fills_disk(self) -> None:
        """The disk has room for a quarter of what the job writes, until the fault has passed."""
        faulty, program = self.faulty, HELD + "open('/output/large', 'wb').write(bytes(2 << 20))"
        faulty.await_start(job_id := self.work.sign_job(program, Code.EXECUTION_COMPLETED))
        with filled(faulty.folder, but=MIN_FREE_BYTES + (512 << 10)):
            faulty.let_go()
            eventually(lambda: not faulty.is_running(job_id), "the job to end")
            self.hold()
        self.work.await_verdict(job_id)

    def worker_stopped(self) -> None:
        self.faulty.worker.send_signal(signal.SIGSTOP)
        self.hold()
        self.faulty.worker.send_signal(signal.SIGCONT)

    def config_typo(self) -> None:
        write_atomic(typo := self.faulty.home.route("unrelated"), b"name = ")
        self.hold()
        typo.unlink()
        self.work.present_again()

    def outbox_damaged(self) -> None:
        """One of the log's files, and one record of a finished job."""
        home, chance = self.faulty.home, self.chance
        paths = [chance.choice([home.entries, home.hashes, home.checkpoint])]
        if finished := sorted(self.work.expected.keys() - self.work.waiting.keys()):
            job = home.job(chance.choice(finished))
            paths.append(chance.choice([job.verdict, job.admission, job.attestation, job.receipt]))
        for path in paths:
            with suppress(FileNotFoundError):
                HARMS[chance.choice(list(HARMS))](path)

    def sandboxes_paused(self) -> None:
        """Parked and running alike. The worker may remove any of them meanwhile."""
        containers = [container["Id"] for container in self.faulty.containers()]
        for container in containers:
            with suppress(docker.errors.APIError):
                engine().api.pause(container)
        self.hold()
        for container in containers:
            with suppress(docker.errors.APIError):
                engine().api.unpause(container)

    def clock_jump(self) -> None:
        self.faulty.worker.order(shift_clock, self.chance.choice([-1, 1]) * 86400)
        time.sleep(min(self.seconds, 3))
        self.faulty.worker.order(shift_clock, 0)
        # A heartbeat from tomorrow would pass for that of the next worker, before it has started.
        since = stamp()
        eventually(lambda: since < self.faulty.heartbeat().time < stamp(60), "a new heartbeat of today")

    def sigterm(self) -> None:
        assert self.faulty.stop() == 0, self.faulty.worker_log()[-4000:]
        self.faulty.revive()

    def kill(self) -> None:
        assert self.faulty.stop(number=signal.SIGKILL) == -signal.SIGKILL, self.faulty.worker_log()[-4000:]
        self.faulty.revive()

    def kill_at_a_step(self) -> None:
        """If the work in hand never reaches the step, it is a plain kill."""
        self.faulty.worker.order(kill_at, self.chance.choice([*moments.ALL.values(), *_HELD_MOMENTS]))
        self.faulty.worker.wait(3)
        self.kill()

    def kill_in_recovery(self) -> None:
        self.faulty.stop(number=signal.SIGKILL)
        self.faulty.revive(dying=self.chance.choice(["renaming /input", *moments.AFTER_THE_VERDICT.values()]))
        self.faulty.worker.wait(3)
        self.kill()
