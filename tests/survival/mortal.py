"""The real worker, in a process that the test can have killed at a chosen moment, or give another clock.

It is forked from a server that has already done the imports, so a restart costs next to nothing.
"""

import errno
import multiprocessing
import os
import pkgutil
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress

import appliance.cli.serve
import appliance.worker.permits.climb
import appliance.worker.service
from appliance.core.codes import Unavailable
from appliance.sandbox.work import Lost

_forks = multiprocessing.get_context("forkserver")
_forks.set_forkserver_preload([__name__])
_true_time = time.time


def _die():
    os.kill(os.getpid(), signal.SIGKILL)
    time.sleep(60)


def _at(moment, action):
    """`before NAME` or `after NAME`, of a function under `appliance`; or `renaming FILE`, into place."""
    when, name = moment.split()
    if when == "renaming":
        sys.addaudithook(
            lambda event, about: event == "os.rename" and str(about[1]).endswith(name) and action()
        )
        return
    owner, _, attribute = f"appliance.{name}".rpartition(".")
    owner = pkgutil.resolve_name(owner)
    real = getattr(owner, attribute)

    def once(*arguments, **options):
        setattr(owner, attribute, real)
        if when == "before":
            action()
        result = real(*arguments, **options)
        if when == "after":
            action()
        return result

    setattr(owner, attribute, once)


def kill_at(moment):
    _at(moment, _die)


def write_at(moment, path, data):
    _at(moment, lambda: path.write_bytes(data))


def run_at(moment, command):
    _at(moment, lambda: subprocess.run(command, shell=True, check=True))


def fail_at(moment, part):
    def fail():
        raise Unavailable(part, "it stumbled")

    _at(moment, fail)


def lose_at(moment):
    def fail():
        raise Lost("its sandbox stopped answering")

    _at(moment, fail)


def fill_disk_at(moment):
    def fail():
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    _at(moment, fail)


def stop_while_publishing_a_run():
    """A comparison's next run is spent, that cannot be published, and the worker is told to stop."""
    publisher = appliance.worker.record.publisher.Publisher
    real, spender = publisher.publish, []

    def publish(self):
        if spender == [threading.current_thread()]:
            os.kill(os.getpid(), signal.SIGTERM)
            raise Unavailable("disk", "it stumbled")
        real(self)

    publisher.publish = publish
    _at("before worker.permits.climb.runs.to_the_minute", lambda: spender.append(threading.current_thread()))


def shift_clock(seconds):
    time.time = lambda: _true_time() + seconds


def shift_clock_at(moment, seconds):
    _at(moment, lambda: shift_clock(seconds))


def believe_clock():
    """As if the time for which a jump is distrusted had passed."""
    appliance.worker.condition.JUMP_HOLD_SECONDS = 0


def _obey(orders):
    while True:
        try:
            function, arguments = orders.recv()
        except EOFError:
            _die()
        try:
            function(*arguments)
        except Exception as error:  # such as a moment that names no function
            orders.send(repr(error))
        else:
            orders.send("done")


def _serve(arguments, environment, log, orders, dying, clock):
    os.environ.update(environment)
    os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND), 2)
    shift_clock(clock)
    if dying:
        kill_at(dying)
    threading.Thread(target=_obey, args=[orders], daemon=True).start()
    sys.argv = ["appliance", *arguments]
    appliance.cli.main()


class Mortal:
    """It stands in for a `subprocess.Popen` of the command."""

    def __init__(self, arguments, environment, log, dying=None, clock=0):
        self._orders, theirs = _forks.Pipe()
        self._process = _forks.Process(
            target=_serve, args=[arguments, environment, log, theirs, dying, clock]
        )
        self._process.start()
        theirs.close()
        self.pid = self._process.pid

    def order(self, function, *arguments):
        """Have one of the functions above called in the worker."""
        self._orders.send((function, arguments))
        try:
            assert (answer := self._orders.recv()) == "done", answer
        except (EOFError, ConnectionResetError):
            assert function is kill_at

    def poll(self):
        return self._process.exitcode

    def wait(self, timeout):
        self._process.join(timeout)
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):  # The server reaps it before `poll` hears of that.
                os.kill(self.pid, number)
