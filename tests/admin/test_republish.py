import fcntl
import os
import threading
from contextlib import closing

import pytest

from appliance.admin.access import republish
from appliance.admin.datasets import add_dataset
from appliance.home.tree import open_folder
from appliance.ledger.store import Ledger
from appliance.worker.record import identity
from appliance.worker.record.publisher import Publisher
from tests.support.home import write_files

pytestmark = pytest.mark.engine


def publish_as_the_worker(home):
    with closing(Ledger(home)) as ledger:
        Publisher(home, ledger).publish_identity()


def test_a_worker_does_not_unpublish_a_data_set_that_is_added_while_it_looks(idle, monkeypatch):
    folder = write_files(idle.folder / "set", {"inputs/a": "1", "labels/a": "2"})
    admin = threading.Thread(target=add_dataset, args=(idle.home, "new", folder), kwargs={"sealed": False})

    def overtaken(home):
        monkeypatch.undo()
        stale = identity.published_datasets(home)
        admin.start()
        admin.join(1)  # It gets no further than the lock.
        return stale

    monkeypatch.setattr(identity, "published_datasets", overtaken)
    publish_as_the_worker(idle.home)
    admin.join()
    assert list(idle.client.identity().datasets) == ["new"]


def test_a_worker_leaves_it_for_later_while_the_admin_is_at_it(idle):
    idle.home.identity.unlink()
    with idle.home.identity_lock.open("ab") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        publish_as_the_worker(idle.home)
        assert not idle.home.identity.exists()
    publish_as_the_worker(idle.home)
    assert list(idle.client.identity().routes) == ["python"]


def test_whoever_opened_the_state_folder_before_it_was_private_holds_up_nobody(idle):
    idle.home.identity.unlink()
    folder = write_files(idle.folder / "set", {"inputs/a": "1", "labels/a": "2"})
    with open_folder(idle.home.state) as early:
        fcntl.flock(early, fcntl.LOCK_EX)
        publish_as_the_worker(idle.home)
        assert list(idle.client.identity().routes) == ["python"]
        add_dataset(idle.home, "new", folder, sealed=False)
    assert list(idle.client.identity().datasets) == ["new"]


def test_the_admin_makes_the_lock_for_the_worker_in_a_home_that_has_none(idle):
    idle.home.identity_lock.unlink()
    os.chown(idle.home.state, 1234, 5678)
    republish(idle.home)
    assert idle.home.identity_lock.stat().st_uid == 1234
