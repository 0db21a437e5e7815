"""From what an admin asks for to a pinned route."""

import math
import posixpath
from collections.abc import Mapping, Sequence

from appliance.core.codes import ApplianceError
from appliance.core.route import MAX_MANIFEST_BYTES, WORK_FOLDER, DatasetPin, Limits, Route
from appliance.sandbox.engine import Engine
from appliance.sandbox.image import Image, files_of, find_pins, inspect_image
from appliance.sandbox.policy import POLICY_VERSIONS

_MIB = 1 << 20
DEFAULT_MEMORY_BYTES = 1024 * _MIB
DEFAULT_POLICY = max(POLICY_VERSIONS)
DEFAULT_ENVIRONMENT = {"PATH": "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"}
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


def make_limits(policy_version: int = DEFAULT_POLICY, /, **chosen: int | None) -> Limits:
    """Limits by their field names, with a default for each that is missing or None."""
    memory = chosen.get("memory_bytes") or DEFAULT_MEMORY_BYTES
    defaults = {
        "wall_seconds": 600,
        "memory_bytes": memory,
        "cpu_millis": 1000,
        "processes": 256,
        "output_bytes": memory // 4,
        "output_files": 10_000,
        "tmp_bytes": memory // 2,
        "shm_bytes": 0 if policy_version == 1 else memory // 4,
    }
    try:
        return Limits.parse(defaults | {name: value for name, value in chosen.items() if value is not None})
    except ValueError as error:
        raise ApplianceError(f"limits: {error}") from None


def _environment(image: Image, limits: Limits, policy_version: int) -> dict[str, str]:
    environment = DEFAULT_ENVIRONMENT | image.env | {"HOME": "/tmp"}
    if policy_version >= 2:
        environment |= dict.fromkeys(THREAD_VARIABLES, str(math.ceil(limits.cpu_millis / 1000)))
    return environment


def _working_directory(chosen: str | None, image: Image, policy_version: int) -> str:
    named = chosen or (image.workdir if image.workdir.strip("/") else None)
    if named is None:
        return "/input" if policy_version == 1 else WORK_FOLDER
    workdir = posixpath.normpath(named)
    if not workdir.startswith("/"):
        raise ApplianceError(f"the working directory {workdir!r} must start with '/'")
    if workdir.startswith("/input/"):
        raise ApplianceError(
            f"the working directory {workdir!r} cannot be inside /input, which is empty until a job is "
            "launched; give --workdir /input"
        )
    if workdir == WORK_FOLDER and policy_version >= 2 and not chosen:
        # The image's own /work is spelled differently, so that nothing is mounted over it.
        return f"{WORK_FOLDER}/."
    return workdir


def _check_nothing_is_hidden(engine: Engine, route: Route) -> None:
    """Refuse a route that names a file in the image's /work, where a job's own file would take its place."""
    paths = [posixpath.normpath(posixpath.join(WORK_FOLDER, word)) for word in route.argv if len(word) < 1024]
    paths += [pin.path for pin in (route.interpreter, route.script) if pin]
    with files_of(engine, route.image, {}) as files:
        if not (found := files.stat(WORK_FOLDER)):
            return
        inside = (path for path in paths if path.startswith(f"{WORK_FOLDER}/"))
        hidden = WORK_FOLDER if found.get("linkTarget") else next(filter(files.stat, inside), None)
    if hidden:
        raise ApplianceError(
            f"the image's {hidden} would be hidden by the job's working directory, {WORK_FOLDER}; "
            "choose another, such as --workdir /input"
        )


def pin_route(
    engine: Engine,
    name: str,
    image_ref: str,
    argv: Sequence[str],
    *,
    limits: Limits | None = None,
    env: Mapping[str, str] | None = None,
    workdir: str | None = None,
    dataset: DatasetPin | None = None,
    runtime: str = "runc",
    signers: int = 1,
    policy_version: int = DEFAULT_POLICY,
) -> Route:
    """Resolve the image once, copy its environment, and hash the interpreter and any entry script."""
    if not argv:
        raise ApplianceError(
            "give the route's command after `--`, such as: -- /usr/bin/python3 /input/main.py"
        )
    image = inspect_image(engine, image_ref)
    limits = limits or make_limits(policy_version)
    environment = _environment(image, limits, policy_version) | dict(env or {})
    workdir = _working_directory(workdir, image, policy_version)
    interpreter, script = find_pins(engine, image.id, argv, workdir, environment["PATH"], {})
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
                "dataset": dataset,
                "runtime": runtime,
                "limits": limits,
                "signers": signers,
                "policy_version": policy_version,
            }
        )
        if len(route.manifest.to_bytes()) > MAX_MANIFEST_BYTES:
            raise ValueError(
                f"its argv and environment are too large: a manifest holds {MAX_MANIFEST_BYTES} bytes"
            )
    except ValueError as error:
        raise ApplianceError(f"the route is not valid: {error}") from None
    if route.has_work_folder:
        _check_nothing_is_hidden(engine, route)
    return route
