"""The commands that stop things work on a full disk, again and again."""

import os
import shutil
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from appliance.admin import control, setup, signers
from appliance.admin.access import list_datasets
from appliance.admin.datasets import add_dataset, remove_dataset
from appliance.admin.fingerprints import read_fingerprints
from appliance.admin.prune import prune
from appliance.gateway.tokens import add_token, list_tokens, revoke_token
from appliance.home.config import RESERVE, RESERVE_BYTES
from appliance.home.files import remove
from appliance.ledger.store import Ledger
from appliance.trust.root import read_trust_root
from appliance.worker.permits.climb import store
from tests.support.folders import contents
from tests.support.home import Appliance, make_key, write_files
from tests.survival.faulty import filled

pytestmark = pytest.mark.engine


def new_keys(path):
    return signers.read_keys(Path(f"{make_key(path)}.pub").read_bytes(), path.name)


@pytest.fixture
def small(disk):
    with Appliance(disk, pool_size=0) as made:
        yield made


def forget_reserves(home):
    """As an earlier version left it."""
    for path in (*home.config.glob(".*"), *home.reserves):
        remove(path)


def test_each_way_of_stopping_works_although_the_disk_is_filled_again_after_each(small, disk, tmp_path):
    home = small.home
    small.start()
    assert small.run(id="old").ok
    small.stop()
    for number in range(3):
        add_token(home, f"token-{number}", "agent")
        small.submit(id=f"job-{number}")
    with ExitStack() as ballast:

        def on_a_full_disk(command, *arguments, **options):
            ballast.enter_context(filled(disk))
            assert shutil.disk_usage(disk).free == 0
            return command(home, *arguments, **options)

        for number in range(3):
            on_a_full_disk(control.pause)
            on_a_full_disk(control.drain)
            assert home.pause_marker.exists() and home.drain_marker.exists()
            on_a_full_disk(control.resume)
            on_a_full_disk(signers.revoke, new_keys(tmp_path / f"key-{number}"))
            on_a_full_disk(revoke_token, f"token-{number}")
            assert on_a_full_disk(control.cancel, f"job-{number}") == "it will never run"
        pruned = on_a_full_disk(prune, 0, on_each=str)

        assert (pruned.runs, pruned.faults) == (1, [])
        assert len(signers.revoked_blobs(home)) == 3 and list_tokens(home) == []
        assert read_trust_root(home) and not home.pause_marker.exists()
    setup.init(home, (0, 0))
    assert (home.config / RESERVE).stat().st_size == RESERVE_BYTES


@pytest.mark.parametrize("spare", ["state/reserve", "outbox/workers/worker.json"])
def test_a_home_with_no_reserve_of_the_admins_gives_up_what_the_worker_can_spare(small, disk, spare):
    add_token(small.home, "agent", "agent")
    forget_reserves(small.home)
    (small.home.root / spare).write_bytes(b"{}")
    with filled(disk):
        small.cli("pause")
        small.cli("token", "revoke", "agent")
        small.cli("signer", "revoke", f"{small.key}.pub")
    assert list_tokens(small.home) == [] and len(signers.revoked_blobs(small.home)) == 1


@pytest.mark.parametrize("was_spent", [False, True])
def test_a_data_set_can_be_removed_to_free_the_disk(small, disk, tmp_path, was_spent):
    home, rows = small.home, "".join(f"{number}\n" for number in range(1000))
    add_dataset(home, "large", write_files(tmp_path, {"inputs/rows": rows, "b": bytes(8 << 20)}), sealed=True)
    if was_spent:
        with closing(Ledger(home)) as ledger, ledger.writing() as transaction:
            store.add_look(transaction, list_datasets(home)["large"].content, "earlier")
    with filled(disk):
        remove_dataset(home, "large")
        assert shutil.disk_usage(disk).free > 4 << 20
    with closing(Ledger(home)) as ledger, ledger.reading() as transaction:
        assert [found.items for found in read_fingerprints(transaction).values()] == [1000] * was_spent


def test_with_nothing_to_give_up_a_revocation_fails_and_changes_nothing(small, disk, tmp_path):
    signers.revoke(small.home, new_keys(tmp_path / "first"))
    forget_reserves(small.home)
    before = contents(small.home.config)
    with filled(disk):
        with pytest.raises(OSError, match="No space left"):
            signers.revoke(small.home, new_keys(tmp_path / "second"))
        control.pause(small.home)
    assert {path: data for path, data in contents(small.home.config).items() if data} == before
    assert os.path.exists(small.home.pause_marker)
