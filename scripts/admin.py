"""`./admin`: run a command in the admin service, with the host's paths carried in."""

import os
import signal
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from appliance.admin.editing import draft_of
from scripts.enroll import enroll
from scripts.host import SetupError, say
from scripts.stack import Stack

_USAGE = """\
Usage: ./admin COMMAND [ARGS]...

Runs `appliance COMMAND` as this appliance's admin. Files and folders are those of this host.

  enroll KEY.pub          Trust your key, issue you a token, and log you in.
  signer add KEY.pub      Let another key approve jobs.
  token add NAME --role agent|operator|viewer
  route add|list|update|remove
  dataset add NAME DIR    Store a folder as a data set.
  config edit NAME        Edit a file of config/ in $EDITOR. It is checked before it is saved.
  backup DIR              Copy the home to a new folder.
  restore DIR             Stop the worker, restore a backup, and start the worker again.
  status, doctor          Say what is wrong.

Every other command of the admin's works too, and `./admin COMMAND --help` describes it."""

# The commands that take paths, each with the number of its arguments that come before them.
_TAKE_PATHS = {
    ("init",): 0,
    ("signer", "add"): 0,
    ("signer", "revoke"): 0,
    ("reader", "add"): 0,
    ("reader", "remove"): 0,
    ("dataset", "add"): 1,
    ("config", "set"): 1,
    ("check",): 0,
    ("backup",): 0,
    ("restore",): 0,
}
# Their options whose value is neither an argument nor a path.
_TAKE_VALUES = ("--worker", "--python-image", "--expect", "--home")
_NEED_WORKER_STOPPED = ("restore", "migrate")


def find_paths(words: list[str]) -> list[int]:
    """The indexes of the words that name a file or folder of the host."""
    end = words.index("--") if "--" in words else len(words)
    plain = [
        index
        for index, word in enumerate(words)
        if index > end
        or (
            (word == "-" or not word.startswith("-")) and (index == 0 or words[index - 1] not in _TAKE_VALUES)
        )
    ]
    for command, before in _TAKE_PATHS.items():
        if tuple(words[index] for index in plain[: len(command)]) == command:
            paths = [index for index in plain[len(command) + before :] if words[index] != "-"]
            # A reader may be given as the key itself.
            return [index for index in paths if command[0] != "reader" or os.path.exists(words[index])]
    return []


def _mount(path: Path, links: Path, mode: str) -> tuple[str, str]:
    """Compose's option that shows `path` to the service, and where the service sees it."""
    if not (path.is_file() or path.is_dir()):
        raise SetupError(f"there is no file or folder {path}")
    source = str(path.resolve())
    spelled = "".join(letter if letter.isprintable() and letter != ":" else "_" for letter in source)
    if spelled != source:
        # Compose cannot spell this path, but the engine follows a link to it.
        (link := links / os.urandom(4).hex()).symlink_to(source)
        source = str(link)
    return f"--volume={source}:/host{spelled}:{mode}", f"/host{spelled}"


@contextmanager
def _worker_stopped(stack: Stack) -> Iterator[None]:
    if not stack.is_running("worker"):
        yield
        return
    say("Stopping the worker, once any running jobs have ended")
    stack.compose("stop", "worker")
    try:
        yield
    finally:
        say("Starting the worker")
        stack.compose("start", "worker")


def _run(stack: Stack, words: list[str], paths: list[int], links: Path) -> int:
    mounts = []
    for index in paths:
        mount, words[index] = _mount(Path(words[index]), links, "ro")
        mounts.append(mount)
    with _worker_stopped(stack) if words[0] in _NEED_WORKER_STOPPED else nullcontext():
        return stack.attach_admin(*words, options=mounts).returncode


def _back_up(stack: Stack, words: list[str], index: int, links: Path) -> int:
    """The service writes as root, so the copy is then given to the owner of its folder."""
    folder = Path(words[index])
    folder.mkdir(0o700, parents=True, exist_ok=True)
    was_backup = (folder / "backup.json").exists()
    mount, inside = _mount(folder, links, "rw")
    words[index] = inside
    done = stack.attach_admin(*words, options=[mount], capture=True)
    if not was_backup and (folder / "backup.json").exists():
        chown = ["--recursive", "--no-dereference", f"--reference={inside}", inside]
        stack.compose("run", "--rm", "-T", mount, "--entrypoint=chown", "admin", *chown)
        print(folder)
    elif done.returncode == 0:
        raise SetupError(f"no backup reached {folder}: choose a folder that the engine shares with this host")
    return done.returncode


def _edit_config(stack: Stack, arguments: list[str]) -> int:
    """The editor runs on the host. An edit that is refused is kept."""
    options = [word for word in arguments if word.startswith("-")]
    names = [word for word in arguments if word not in options]
    if len(names) != 1:
        raise SetupError(
            "name one file, as in `./admin config edit appliance.toml`; `config list` has them all"
        )
    [name] = names
    shown = stack.attach_admin("config", "show", name, stdin=b"", capture=True)
    if shown.returncode:
        return shown.returncode
    with draft_of(name, shown.stdout, "./admin", say) as draft:
        draft.edit()
        saving = "config", "set", name, f"--expect={draft.expected}", *options
        if stack.attach_admin(*saving, stdin=draft.path.read_bytes()).returncode:
            sys.exit(1)
    return 0


def main() -> int:
    words = [
        part
        for word in sys.argv[1:]
        for part in (word.split("=", 1) if word.startswith("--signer=") else [word])
    ]
    if words in ([], ["-h"], ["--help"]):
        print(_USAGE)
        return 0 if words else 2
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    stack = Stack({})
    if words[0] == "enroll":
        enroll(stack, words[1:])
        return 0
    if "-h" in words or "--help" in words:
        return stack.attach_admin(*words).returncode
    if words[:2] == ["config", "edit"]:
        return _edit_config(stack, words[2:])
    paths = find_paths(words)
    with tempfile.TemporaryDirectory() as links:
        if words[0] == "backup" and len(paths) == 1:
            return _back_up(stack, words, paths[0], Path(links))
        return _run(stack, words, paths, Path(links))
