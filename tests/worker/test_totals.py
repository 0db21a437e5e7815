"""A refusal that the log does not take is counted once, however often the disk turns it away."""

import resource
import signal
from contextlib import closing, contextmanager

import pytest

from appliance.core.codes import Code, Refusal
from appliance.ledger.store import Ledger
from appliance.worker.record.recorder import Recorder
from appliance.worker.record.refusals import Refusals

pytestmark = pytest.mark.engine


@contextmanager
def files_limited_to(size):
    """As on a full disk, a write past `size` is cut short, or fails if none of it fits."""
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


@pytest.mark.parametrize("room", [0, 10], ids=["no room", "room for part of the line"])
def test_a_refusal_that_waits_for_room_is_counted_and_stored_once(idle, room):
    junk = Refusal(Code.RECEIPT_MALFORMED, "junk" * 1000)
    with closing(Ledger(idle.home)) as ledger:
        refusals = Refusals(idle.home, Recorder(idle.home, ledger))
        refusals.of_junk(junk, "first.receipt")
        for _ in range(3):
            with pytest.raises(OSError), files_limited_to(idle.home.unsigned.stat().st_size + room):
                refusals.of_junk(junk, "again.receipt")
        refusals.of_junk(junk, "again.receipt")
        assert idle.client.status().refusals == {"RECEIPT_MALFORMED": 2}

        refusals.of_junk(junk, "again.receipt")

    assert idle.client.status().refusals == {"RECEIPT_MALFORMED": 3}
    assert len(idle.client.unsigned_refusals()) == 3
