"""Which of the sandbox's walls a failed run met, and what to do about it.

A verdict names a limit that ended the run. The other walls only make a call fail, so they are recognised in
what the job printed last. That makes the answer a hint, and nothing is decided by it.
"""

import re

from appliance.core.codes import Code
from appliance.core.route import Manifest
from appliance.core.units import format_duration, format_size
from appliance.core.verdict import OutputLimit

# How much of the end of stderr a caller should give.
TAIL_BYTES = 8 << 10
# An earlier line is more likely a warning that the job lived through.
_LAST_LINES = 40
# So is whatever comes before a Python traceback, unless that points back to another error or to a child's.
_TRACEBACK = "Traceback (most recent call last):"
_POINTS_BACK = re.compile("above exception|CalledProcessError")
_KILLED_BY_SIGBUS = 135


def wall_advice(
    code: Code,
    stderr_tail: str,
    manifest: Manifest,
    *,
    exit_code: int | None,
    output_limit: OutputLimit | None,
) -> str | None:
    """One line that names the wall and the next step, or None if the run met none that can be recognised.

    Of the job's text it repeats at most a module's name, made of ASCII letters, digits, '_' and '-'.
    """
    limits = manifest.limits
    if code is Code.EXECUTION_TIMED_OUT:
        return (
            f"The job ran out of time: the route allows {format_duration(limits.wall_seconds)}, and a "
            f"receipt may allow less. Split the work, or {_ask(manifest, '--timeout DURATION')}."
        )
    if code is Code.EXECUTION_OUT_OF_MEMORY:
        return _memory(manifest)
    if code is Code.EXECUTION_OUTPUT_LIMIT and output_limit:
        return _output(output_limit, manifest)
    if code is not Code.EXECUTION_FAILED:
        return None
    if exit_code == _KILLED_BY_SIGBUS:
        return _bus_error(manifest)
    text = "\n".join(stderr_tail.splitlines()[-_LAST_LINES:])
    if _TRACEBACK in text and not _POINTS_BACK.search(text):
        text = text.rpartition(_TRACEBACK)[2]
    # Python names the call on one line, and the error on a later one.
    if "BlockingIOError" in text and "fork" in text:
        return _processes(manifest)
    for line in reversed(text.splitlines()):
        if missing := _MISSING_MODULE.search(line):
            return _package(missing[1], manifest)
        for sign, explain in _SIGNS:
            if re.search(sign, line) and (advice := explain(manifest)):
                return advice
    return None


def _ask(manifest: Manifest, option: str) -> str:
    return f"ask the admin for `appliance route update {manifest.name} {option}`"


def _memory(manifest: Manifest) -> str:
    allowed = f"The job ran out of memory: the route allows {format_size(manifest.limits.memory_bytes)}"
    advice = f"Work in smaller pieces, or {_ask(manifest, '--memory SIZE')}"
    if manifest.limits.disk_bytes:
        return f"{allowed}. {advice}."
    return f"{allowed}, and the files that it writes count too. {advice}, or for `--disk SIZE` to hold them."


def _output(limit: OutputLimit, manifest: Manifest) -> str:
    size, more_bytes = format_size(manifest.limits.output_bytes), _ask(manifest, "--output SIZE")
    if limit == "streams":
        return f"The job printed more than the route's {size}. Print less, or {more_bytes}."
    if limit == "files":
        return (
            f"The job left more than the route's {manifest.limits.output_files} files and folders. Pack them "
            f"in an archive, keep scratch files in /tmp, or {_ask(manifest, '--output-files COUNT')}."
        )
    if limit == "path":
        return "The job left a path that is too deep or too long for any route. Pack the files in an archive."
    if manifest.limits.output_bytes >= manifest.limits.disk_bytes > 0:
        return _disk(manifest)
    more = more_bytes if manifest.limits.disk_bytes else f"{more_bytes}, or for `--disk SIZE`"
    return f"The job's files are larger than the route's {size}. Keep scratch files in /tmp, or {more}."


def _network(manifest: Manifest) -> str:
    return (
        "The sandbox has no network. Send data as input files, and ask the admin to put packages in the "
        "route's image with `appliance image build`."
    )


def _read_only(manifest: Manifest) -> str:
    if manifest.has_work_folder:
        return (
            "The job wrote to a read-only path. It can write only in its working directory (/work), /output "
            "and /tmp. /input is read-only, so use the copy of the inputs in /work."
        )
    return (
        "The job wrote to a read-only path. Write results to /output and scratch files to /tmp. For a "
        f"writable working directory, {_ask(manifest, '--workdir /work')}."
    )


def _disk(manifest: Manifest) -> str:
    return (
        f"The job filled its disk: /work, /output and /tmp share {format_size(manifest.limits.disk_bytes)}. "
        f"Delete files as you go, or {_ask(manifest, '--disk SIZE')}."
    )


def _space(manifest: Manifest) -> str:
    if (limits := manifest.limits).disk_bytes:
        return _disk(manifest)
    places = [f"/tmp holds {format_size(limits.tmp_bytes)} (--tmp)"]
    if limits.shm_bytes:
        places.append(f"/dev/shm {format_size(limits.shm_bytes)} (--shm)")
    return (
        f"The job filled a folder: {', '.join(places)} and its output {format_size(limits.output_bytes)} "
        f"(--output). Delete files as you go, or {_ask(manifest, '--disk SIZE')}."
    )


def _shared_memory(manifest: Manifest) -> str | None:
    if manifest.limits.shm_bytes:
        return None
    more = _ask(manifest, "--shm SIZE")
    return f"The route has no /dev/shm, which process pools need. Use threads, or {more}."


def _bus_error(manifest: Manifest) -> str:
    size = format_size(manifest.limits.shm_bytes)
    return (
        f"The job died of a bus error, as it does when mapped files fill /dev/shm ({size}) or /tmp. Share "
        f"less, or {_ask(manifest, '--shm SIZE')}."
    )


def _processes(manifest: Manifest) -> str:
    return (
        f"The job could not start a process or thread: the route allows {manifest.limits.processes} in all. "
        f"Use fewer workers, or {_ask(manifest, '--processes COUNT')}."
    )


def _package(module: str, manifest: Manifest) -> str:
    return (
        f"The module {module} is neither in the route's image nor among the job's files. `appliance route "
        "list` shows the image's Python packages. To add one, the admin runs `appliance image build TAG "
        f"--pip PACKAGE`, then `appliance route update {manifest.name} --image TAG`."
    )


def _line_ends(manifest: Manifest) -> str:
    return "The job's shell script seems to have Windows line ends. Save it with LF alone, and send it again."


_MISSING_MODULE = re.compile(
    r"(?:No module named|Cannot find (?:module|package)) '?([\w-]{1,64})(?:'|$)", re.A
)
# As libc, Python, Node, Java, Go, curl, pip and SQLite word them.
_SIGNS = (
    (
        r"Network is unreachable|network is unreachable|Temporary failure (in name resolution|resolving)"
        r"|Name or service not known|Could not resolve host|ENETUNREACH|EAI_AGAIN|ENOTFOUND"
        r"|UnknownHostException|NameResolutionError",
        _network,
    ),
    (r"[Rr]ead-only file system|EROFS|attempt to write a readonly database", _read_only),
    (r"[Nn]o space left on device|ENOSPC|database or disk is full", _space),
    (r"_multiprocessing\.SemLock|_posixshmem\.shm_open|/dev/shm", _shared_memory),
    (
        r"can't start new thread|unable to create native thread|pthread_create failed"
        r"|Cannot fork|fork: retry",
        _processes,
    ),
    (r"^MemoryError|OutOfMemoryError: Java heap|heap out of memory|Unable to allocate \d|bad_alloc", _memory),
    (r"Bus error|SIGBUS", _bus_error),
    # A carriage return that a shell prints as it is ends the line there. Otherwise it is quoted as $'\r'.
    (r"Illegal option -(o pipefail)?$|^: (not found|invalid option)|\$'[^']{0,80}\\r'", _line_ends),
)
