"""A real restart of the engine, which kills every sandbox."""

import subprocess

from appliance.core.codes import Code
from tests.sandbox.test_disk import loop_devices
from tests.support.home import eventually
from tests.survival.faulty import HELD

DISK = 96 << 20


def test_the_files_on_a_jobs_disk_come_back_as_unfinished(idle):
    idle.add_route("disk", disk_bytes=DISK, memory_bytes=128 << 20)
    idle.start()
    idle.approve(job_id := idle.submit("open('checkpoint', 'wb').write(bytes(9 << 20))" + HELD, route="disk"))
    eventually(lambda: idle.home.job(job_id).stdout.exists() and idle.stdout(job_id), "it to start")

    subprocess.run(["systemctl", "restart", "docker"], check=True)

    verdict = idle.wait(job_id)
    assert verdict.code is Code.EXECUTION_INDETERMINATE
    assert [(each.path, each.size) for each in verdict.outputs[2:]] == [("unfinished/checkpoint", 9 << 20)]
    assert idle.run(route="disk").ok
    idle.stop()
    eventually(lambda: not loop_devices(DISK), "the loop devices to go")
    assert not any(idle.home.work.rglob("disk"))
