"""The guest's engine is the one that is claimed, as a job itself finds."""

import json

from tests.support.home import engine

LOOK = """
import json, resource
print(json.dumps({
    'apparmor': open('/proc/self/attr/current').read().strip(),
    'cgroup': open('/proc/self/cgroup').read(),
    'memory': open('/sys/fs/cgroup/memory.max').read(),
    'memlock': resource.getrlimit(resource.RLIMIT_MEMLOCK),
    'nofile': resource.getrlimit(resource.RLIMIT_NOFILE),
}))
"""


def test_images_are_in_the_containerd_store():
    assert ["driver-type", "io.containerd.snapshotter.v1"] in engine().info()["DriverStatus"]


def test_a_job_is_under_cgroup_v2_apparmor_and_the_daemons_memlock_but_the_policys_nofile(appliance):
    assert json.loads(appliance.stdout(appliance.run(LOOK).job_id)) == {
        "apparmor": "docker-default (enforce)",
        "cgroup": "0::/\n",
        "memory": f"{256 << 20}\n",
        "memlock": [-1, -1],
        "nofile": [16384, 16384],
    }
