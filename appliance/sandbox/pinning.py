"""From what an admin asks for to a pinned route."""

import math
import posixpath
import re
from collections.abc import Mapping, Sequence

from appliance.core.codes import ApplianceError
from appliance.core.route import (
    DEVICE_PATTERN,
    MAX_MANIFEST_BYTES,
    MIN_DISK_BYTES,
    MIN_MEMORY_BYTES,
    PAGE_BYTES,
    POLICY_VERSION,
    WORK_FOLDER,
    DatasetPin,
    Limits,
    Pin,
    Route,
    dataset_fields,
)
from appliance.sandbox.backend import Backend, Image

_MIB = 1 << 20
DEFAULT_MEMORY_BYTES = 1024 * _MIB
DEFAULT_ENVIRONMENT = {"PATH": "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"}
# The image's own /work is spelled differently, so that nothing is mounted over it.
IMAGES_WORK_FOLDER = f"{WORK_FOLDER}/."
# Without these a library starts a thread for each of the host's cores, whatever the route's share of them.
THREAD_VARIABLES = (
    "GOMAXPROCS",
    "LOKY_MAX_CPU_COUNT",
    "MKL_NUM_THREADS",
    "NUMBA_NUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "POLARS_MAX_THREADS",
    "PYTHON_CPU_COUNT",
    "RAYON_NUM_THREADS",
)


def make_limits(**chosen: int | None) -> Limits:
    """Limits by their field names, with a default for each that is missing or None."""
    for name, least in ("memory", MIN_MEMORY_BYTES), ("disk", MIN_DISK_BYTES):
        if 0 < (size := chosen.get(f"{name}_bytes") or 0) < least:
            raise ApplianceError(f"--{name} must be at least {least >> 20}m, and is {size:,} bytes")
    memory = chosen.get("memory_bytes") or DEFAULT_MEMORY_BYTES
    disk = (chosen.get("disk_bytes") or 0) // PAGE_BYTES * PAGE_BYTES or chosen.get("disk_bytes") or 0
    defaults = {
        "wall_seconds": 600,
        "memory_bytes": memory,
        "cpu_millis": 1000,
        "processes": 256,
        "output_bytes": disk or memory // 4,
        "output_files": 10_000,
        "tmp_bytes": memory // 2,
        "shm_bytes": memory // 4,
        "grace_seconds": 5,
    }
    given = {name: value for name, value in chosen.items() if value is not None}
    try:
        return Limits.parse(defaults | given | ({"disk_bytes": disk, "tmp_bytes": disk} if disk else {}))
    except ValueError as error:
        raise ApplianceError(f"limits: {error}") from None


def _environment(image: Image, limits: Limits) -> dict[str, str]:
    threads = dict.fromkeys(THREAD_VARIABLES, str(math.ceil(limits.cpu_millis / 1000)))
    return DEFAULT_ENVIRONMENT | image.env | {"HOME": "/tmp", "PYTHONUNBUFFERED": "1"} | threads


def _working_directory(chosen: str | None, image: Image) -> str:
    named = chosen or (image.workdir if image.workdir.strip("/") else None)
    if named is None or named == IMAGES_WORK_FOLDER:
        return named or WORK_FOLDER
    workdir = posixpath.normpath(named)
    if not workdir.startswith("/"):
        raise ApplianceError(f"the working directory {workdir!r} must start with '/'")
    if workdir.startswith("/input/"):
        raise ApplianceError(
            f"the working directory {workdir!r} cannot be inside /input, which is empty until a job is "
            "launched; give --workdir /input"
        )
    return IMAGES_WORK_FOLDER if workdir == WORK_FOLDER and not chosen else workdir


def find_pins(
    backend: Backend, image: str, argv: Sequence[str], workdir: str, search: str, labels: Mapping[str, str]
) -> tuple[Pin | None, Pin | None]:
    """The interpreter that `argv` starts, and the first of its arguments that is a file in the image."""
    folders = [""] if "/" in argv[0] else search.split(":")
    programs = [posixpath.join(workdir, folder, argv[0]) for folder in folders]
    scripts = [posixpath.join(workdir, word) for word in argv[1:] if word[:1] != "-" and 0 < len(word) < 1024]
    with backend.image_files(image, labels) as files:
        interpreter = next(filter(None, (files.pin(path, executable=True) for path in programs)), None)
        return interpreter, next(filter(None, (files.pin(path, executable=False) for path in scripts)), None)


def _check_nothing_is_hidden(backend: Backend, route: Route) -> None:
    """Refuse a route that names a file in the image's /work, where a job's own file would take its place."""
    paths = [posixpath.normpath(posixpath.join(WORK_FOLDER, word)) for word in route.argv if len(word) < 1024]
    paths += [pin.path for pin in (route.interpreter, route.script) if pin]
    with backend.image_files(route.image, {}) as files:
        if not files.exists(WORK_FOLDER):
            return
        inside = (path for path in paths if path.startswith(f"{WORK_FOLDER}/"))
        hidden = WORK_FOLDER if files.is_link(WORK_FOLDER) else next(filter(files.exists, inside), None)
    if hidden:
        raise ApplianceError(
            f"the image's {hidden} would be hidden by the job's working directory, {WORK_FOLDER}; "
            "choose another, such as --workdir /input"
        )


def pin_route(
    backend: Backend,
    name: str,
    image_ref: str,
    argv: Sequence[str],
    *,
    limits: Limits | None = None,
    env: Mapping[str, str] | None = None,
    workdir: str | None = None,
    datasets: Sequence[DatasetPin] = (),
    device: str | None = None,
    runtime: str = "runc",
    signers: int = 1,
) -> Route:
    """Resolve the image once, copy its environment, and hash the interpreter and any entry script."""
    if not argv:
        raise ApplianceError(
            "give the route's command after `--`, such as: -- /usr/bin/python3 /input/main.py"
        )
    if device and not re.fullmatch(DEVICE_PATTERN, device):
        raise ApplianceError(f"--device takes a CDI name, such as nvidia.com/gpu=0, and not {device[:200]!r}")
    image = backend.image(image_ref)
    limits = limits or make_limits()
    environment = _environment(image, limits) | dict(env or {})
    workdir = _working_directory(workdir, image)
    interpreter, script = find_pins(backend, image.id, argv, workdir, environment["PATH"], {})
    if interpreter is None:
        raise ApplianceError(
            f"{image_ref} holds no executable file {argv[0]!r}; a route starts a program from its image, "
            "which may then run the job's files, as in: -- /bin/sh /input/run.sh"
        )
    try:
        route = Route.parse(
            {
                "schema_version": 1,
                "name": name,
                "image_ref": image_ref,
                "image": image.id,
                "platform": image.platform,
                "argv": list(argv),
                "workdir": workdir,
                "env": environment,
                "interpreter": interpreter,
                "script": script,
                **dataset_fields(datasets),
                "device": device,
                "runtime": runtime,
                "limits": limits,
                "signers": signers,
                "policy_version": POLICY_VERSION,
            }
        )
        if len(route.manifest.to_bytes()) > MAX_MANIFEST_BYTES:
            raise ValueError(
                f"its argv and environment are too large: a manifest holds {MAX_MANIFEST_BYTES} bytes"
            )
    except ValueError as error:
        raise ApplianceError(f"the route is not valid: {error}") from None
    if route.has_work_folder:
        _check_nothing_is_hidden(backend, route)
    return route
