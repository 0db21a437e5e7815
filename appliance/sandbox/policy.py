"""What the sandbox policy gives a job on any back end. Each has its walls in its own `policy.py`.

Every manifest names the policy's version. A change that a job could notice takes a new one, and so does
a change to the supervisor's protocol that an earlier supervisor could not follow.
"""

from appliance.core.route import DatasetPin, Limits, Manifest

USER = 65534
# What the image holds at these paths is hidden from a job.
OWN_PATHS = ("/input", "/data", "/datasets", "/answers", "/output", "/tmp", "/dev", "/proc", "/sys")
# By their names in /etc. They are mounted read-only over the image's.
ETC_FILES = {
    "hosts": b"127.0.0.1 localhost\n::1 localhost\n127.0.0.1 sandbox\n",
    "passwd": b"root:x:0:0:root:/root:/bin/sh\nnobody:x:65534:65534:nobody:/tmp:/bin/sh\n",
}
# A supervisor that hears nothing for this long ends its sandbox.
PATIENCE_SECONDS = 600


def is_own_path(path: str) -> bool:
    return any(f"{path}/".startswith(f"{own}/") for own in OWN_PATHS)


def backlog_bytes(limits: Limits) -> int:
    """How much a job may print while no worker takes it, before it has to wait."""
    return limits.memory_bytes // 16


def spare_bytes(limits: Limits) -> int:
    """The room that /output and /work have past their limits. A job that begins on it is killed.

    A write that failed would leave no trace once the job had freed the room. So in memory none can fail:
    the memory runs out first. A disk refuses a large write a little early, and only after flushing its cache.
    """
    return 4 << 20 if limits.disk_bytes else limits.memory_bytes


def data_places(manifest: Manifest, *, in_climb: bool) -> dict[str, DatasetPin]:
    """Where a job sees each of its route's data sets. In a climb, /data is the climb's."""
    if manifest.dataset and not in_climb:
        return {"/data": manifest.dataset}
    return {f"{'/datasets' if in_climb else '/data'}/{pin.name}": pin for pin in manifest.data_sets}
