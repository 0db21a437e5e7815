"""Which tests `--fast` runs, and which may run side by side.

Nobody lists the tests that need the engine. Under `--fast`, a test is set aside the moment that it or one of
its fixtures makes an `Appliance`, calls the engine's API or starts `docker`. Child processes are given a
socket of ours for the engine's, and a test that fails after one has called it is set aside too. The marker
`engine` only saves the time that this takes. What needs no engine but takes long is marked `lengthy`.
"""

import os
import socketserver
import sys
import tempfile
import threading
from pathlib import Path

import docker
import pytest

from tests.support.home import Appliance

# `--fast` runs these against the engine, with the pool on.
KEPT = ("tests/worker/test_main_job.py", "tests/breaker/test_refusals.py")

_REASON = "it needs the engine, so --fast leaves it to the full run"


def pytest_addoption(parser):
    parser.addoption("--fast", action="store_true", help="Set aside most that needs the engine.")


def pytest_configure(config):
    config.addinivalue_line("markers", "engine: --fast need not start it to learn that it needs the engine")
    config.addinivalue_line("markers", "lengthy: --fast leaves it out, though it needs no engine")
    if config.getoption("fast"):
        if missing := [path for path in KEPT if not (config.rootpath / path).exists()]:
            raise pytest.UsageError(f"--fast should run {missing[0]}, which is gone")
        config.pluginmanager.register(Fast())


def pytest_make_parametrize_id(val, argname):
    """Each process must give a test the same id, even if its bytes hold a fresh key."""
    return argname if isinstance(val, bytes) and len(val) > 32 else None


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A file's tests share a process, for their fixtures' sake. All of packaging builds the same tags."""
    for item in items:
        group = "packaging" if item.path.parent.name == "packaging" else _file_of(item)
        item.add_marker(pytest.mark.xdist_group(group))


def _file_of(item):
    return item.path.relative_to(item.config.rootpath).as_posix()


def _set_aside(*_, **__):
    pytest.skip(_REASON)


class Fast:
    def __init__(self):
        self._kept_fixtures = set()
        self._patch = pytest.MonkeyPatch()
        self._is_barred = False
        sys.addaudithook(self._watch_programs)
        self._called = threading.Event()
        # A fixture's failure is raised again for each test that shares it.
        self._excused = []
        self._folder = tempfile.TemporaryDirectory()
        self._decoy = socketserver.UnixStreamServer(
            f"{self._folder.name}/engine", lambda *_: self._called.set()
        )
        threading.Thread(target=self._decoy.serve_forever, daemon=True).start()

    def pytest_unconfigure(self):
        self._decoy.shutdown()
        self._decoy.server_close()
        self._folder.cleanup()

    def _bar(self):
        self._patch.setattr(self, "_is_barred", True)
        self._patch.setattr(Appliance, "__init__", _set_aside)
        self._patch.setattr(docker.APIClient, "request", _set_aside)
        self._patch.setenv("DOCKER_HOST", f"unix://{self._decoy.server_address}")

    def _watch_programs(self, event, arguments):
        if self._is_barred and event == "subprocess.Popen":
            program = Path(os.fsdecode(arguments[0])).name
            if program.startswith("docker"):
                _set_aside()

    def pytest_collection_modifyitems(self, config, items):
        chosen, left = [], []
        for item in items:
            if _file_of(item) in KEPT:
                self._kept_fixtures.update(item.fixturenames)
                is_left = hasattr(item, "callspec") and item.callspec.params.get("pool_size") == 0
            else:
                is_left = item.get_closest_marker("engine") or item.get_closest_marker("lengthy")
            (left if is_left else chosen).append(item)
        items[:] = chosen
        config.hook.pytest_deselected(items=left)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_setup(self, item):
        self._called.clear()
        if _file_of(item) not in KEPT:
            self._bar()
        return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_teardown(self):
        self._patch.undo()
        host = os.environ.get("DOCKER_HOST")
        try:
            return (yield)
        finally:
            # A test that changed it has just put back what it found, which was the decoy's address.
            os.environ.pop("DOCKER_HOST", None)
            if host is not None:
                os.environ["DOCKER_HOST"] = host

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef):
        """A session's fixture that is set aside stays so. One that a kept test needs may use the engine."""
        is_needed = fixturedef.scope == "session" and fixturedef.argname in self._kept_fixtures
        if not (self._is_barred and is_needed):
            return (yield)
        self._patch.undo()
        try:
            return (yield)
        finally:
            self._bar()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item, call):
        report = yield
        if _file_of(item) in KEPT:
            if report.skipped:
                report.outcome, report.longrepr = "failed", f"--fast must run it, but: {report.longrepr}"
        elif (
            report.failed and call.excinfo and (self._called.is_set() or call.excinfo.value in self._excused)
        ):
            self._excused.append(call.excinfo.value)
            report.outcome, report.longrepr = "skipped", (_file_of(item), 0, _REASON)
        return report
