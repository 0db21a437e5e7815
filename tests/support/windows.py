"""Run the `appliance` command on a Python that lacks what Python 3.11 lacks on Windows.

    python tests/support/windows.py ARGUMENTS

It takes away names and modules, and makes calls fail that fail there. It cannot show how Windows itself
behaves: its paths, its locks on open files, or its console.
"""

import builtins
import errno
import functools
import importlib
import io
import os
import pathlib
import signal
import sys

# These ask what system they are on when they are loaded, and have their own way for Windows.
LIBRARIES = "anyio._backends._asyncio getpass httpcore multiprocessing shutil subprocess tempfile uuid"
MODULES = "fcntl grp inotify_simple pty pwd readline resource syslog termios tty"
OS_NAMES = """
    O_CLOEXEC O_DIRECTORY O_NOCTTY O_NOFOLLOW O_NONBLOCK O_PATH O_SYNC O_TMPFILE chown chroot fchdir fchmod
    fchown fdatasync fork fstatvfs fwalk get_blocking getegid geteuid getgid getgroups getpgid getuid killpg
    lchown lockf memfd_create mkfifo mknod openpty pread pwrite sched_getaffinity sendfile set_blocking setsid
    statvfs sync sysconf ttyname uname
"""
SIGNAL_NAMES = (
    "SIGALRM SIGCHLD SIGHUP SIGKILL SIGPIPE SIGQUIT SIGUSR1 SIGWINCH alarm pthread_sigmask setitimer"
)
TAKE_DIR_FD = (
    "access chmod link listdir lstat mkdir open readlink remove rename replace rmdir scandir stat unlink"
)
O_BINARY = 1 << 30


def is_ours(frame):
    return frame.f_globals["__name__"].startswith("appliance.")


def by_path_only(call):
    @functools.wraps(call)
    def checked(*arguments, **options):
        if any(value is not None for name, value in options.items() if name.endswith("dir_fd")):
            raise NotImplementedError("dir_fd unavailable on this platform")
        if call.__name__ in ("chmod", "listdir", "scandir") and isinstance((*arguments, "")[0], int):
            raise TypeError("path should be string, bytes or os.PathLike, not int")
        return call(*arguments, **options)

    return checked


def open_descriptor(path, flags, *rest, _open=os.open, **options):
    if options.get("dir_fd") is not None:
        raise NotImplementedError("dir_fd unavailable on this platform")
    if os.path.isdir(path):
        raise PermissionError(errno.EACCES, "Permission denied", path)
    # `open` gives its opener flags that are binary already. Here, only O_CLOEXEC tells them apart.
    assert flags & (O_BINARY | O_CLOEXEC) or path == "/dev/tty" or not is_ours(sys._getframe(1)), (
        f"{path} is opened in text mode"
    )
    return _open(path, flags & ~O_BINARY, *rest, **options)


def in_the_code_page(call):
    """Text is cp1252 unless an encoding is named."""

    def opened(file, mode="r", buffering=-1, encoding=None, *rest, **options):
        if "b" not in mode and encoding in (None, "locale"):
            encoding = "cp1252"
        return call(file, mode, buffering, encoding, *rest, **options)

    return opened


if __name__ == "__main__":
    O_CLOEXEC = os.O_CLOEXEC
    for name in [*LIBRARIES.split(), *["mcp.server.stdio"] * ("mcp" in sys.argv)]:
        importlib.import_module(name)
    # Windows has its own way to give this.
    usage = sys.modules["shutil"].disk_usage(".")
    sys.modules["shutil"].disk_usage = lambda _: usage
    sys.modules.update(dict.fromkeys(MODULES.split()))
    for module, names in (os, OS_NAMES), (signal, SIGNAL_NAMES):
        for name in names.split():
            delattr(module, name)
    for name in TAKE_DIR_FD.split():
        setattr(os, name, open_descriptor if name == "open" else by_path_only(getattr(os, name)))
    os.O_BINARY = O_BINARY
    sys.modules["shutil"]._use_fd_functions = sys.modules["shutil"]._USE_CP_SENDFILE = False
    sys.modules["tempfile"]._O_TMPFILE_WORKS = False
    builtins.open = io.open = in_the_code_page(io.open)
    io.text_encoding = lambda encoding, *_: encoding or "locale"
    sys.stdout.reconfigure(encoding="cp1252", errors="strict")
    sys.stderr.reconfigure(encoding="cp1252", errors="backslashreplace")
    sys.path[0] = str(pathlib.Path(__file__).parents[2])

    from appliance.cli import main

    main()
