"""A restore allows nothing that was taken away after the backup, or that may have been."""

import json
import shlex
import shutil
import sqlite3
import subprocess
from contextlib import closing
from datetime import UTC, datetime

import pyrage
import pytest

from appliance.admin import control, replaced, setup, signers
from appliance.admin import restore as restoring
from appliance.admin.access import list_datasets
from appliance.admin.backup import back_up
from appliance.admin.datasets import add_dataset, remove_dataset
from appliance.admin.fingerprints import read_fingerprints
from appliance.admin.looks import count_as_unused, read_looks
from appliance.admin.migrate import move_ledger
from appliance.admin.privacy import set_privacy
from appliance.admin.readers import add_readers, remove_readers
from appliance.admin.restore import restore
from appliance.admin.routes import RouteOptions, update_route
from appliance.core.codes import ApplianceError, Code
from appliance.gateway.tokens import add_token, list_tokens, revoke_token
from appliance.home.files import remove
from appliance.home.layout import Home
from appliance.ledger.store import Ledger
from appliance.trust.keygen import is_revoked
from appliance.trust.readers import usable_readers
from appliance.trust.root import read_readers, read_route, read_trust_root, route_files
from appliance.worker.permits.climb import store
from tests.breaker.signed_job import public
from tests.climb.climber import Climber, solver
from tests.support.home import Appliance, make_key, write_files
from tests.survival.faulty import verify

pytestmark = pytest.mark.engine

READERS = {name: str(pyrage.x25519.Identity.generate().to_public()) for name in ("kept", "removed")}
# What the home allows at the end of the gap, and what is left when the worst is assumed.
STILL = {
    "signers": {"operator"},
    "readers": {"kept"},
    "tokens": {"kept"},
    "public": {"shown"},
    "publishing routes": {"shown"},
    "grants": {"shown"},
    "unused": {"fresh"},
}
NOTHING = {kind: set() for kind in STILL}


def keys_of(key):
    return signers.read_keys(public(key).encode(), key.name)


def allow_grants(home, route, allowed):
    update_route(home, route, RouteOptions(None, None, allow_grants=allowed))


def use(climber, name):
    climb = climber.open(sealed=climber.sealed(dataset=name))
    climber.attempt(climb, solver(20))
    assert climber.close(climb).confirmation.look == 1


@pytest.fixture(scope="module")
def story(tmp_path_factory):
    """`backup`; `early`, the stopped home at that time; and `home`, from which one of each has been taken."""
    with Appliance(folder := tmp_path_factory.mktemp("story"), pool_size=0) as made:
        home, climber = made.home, Climber(made)

        def add_sealed(name):
            stored = climber.add_dataset(sealed=True)
            shutil.copytree(home.datasets / stored / "files", folder / name)
            remove(home.datasets / stored)
            add_dataset(home, name, folder / name, sealed=True)

        keys = {name: made.add_signer(name) for name in ("revoked", "unlisted")}
        add_readers(home, tuple(READERS.values()))
        for name in ("kept", "revoked"):
            add_token(home, name, "agent")
        for name in ("shown", "hidden"):
            add_dataset(home, name, write_files(folder / name, {"a": name}), sealed=False, public=True)
            made.add_route(name, dataset=name)
            allow_grants(home, name, True)
        add_sealed("fresh")
        add_sealed("used")
        made.start()
        assert made.run(id="first").ok
        made.stop()
        back_up(home, folder / "backup")
        shutil.copytree(home.root, folder / "early")

        add_sealed("late")
        made.start()
        use(climber, "used")
        use(climber, "late")
        # With no sealed set, a climb takes no fingerprint of its open one.
        add_dataset(home, "glimpsed", climber.folder({"inputs/a": "1", "labels/a": "1"}), sealed=False)
        climber.close(climber.open(dataset="glimpsed"))
        made.stop()
        remove_dataset(home, climber.dataset)
        signers.revoke(home, keys_of(keys["revoked"]))
        lines = home.allowed_signers.read_text().splitlines(keepends=True)
        home.allowed_signers.write_text("".join(line for line in lines if "unlisted" not in line))
        remove_readers(home, [READERS["removed"]])
        revoke_token(home, "revoked")
        set_privacy(home, "hidden", private=True)
        allow_grants(home, "hidden", False)
    return folder


@pytest.fixture
def home(story, tmp_path):
    return Home(shutil.copytree(story / "home", tmp_path / "home"))


def looks_in(home):
    with closing(Ledger(home)) as ledger, ledger.reading() as transaction:
        return read_looks(transaction)


def fingerprinted(home):
    with closing(Ledger(home)) as ledger, ledger.reading() as transaction:
        return {each.name for each, found in read_fingerprints(transaction).items() if found.items}


def allowed(home):
    sets, looks, revoked = list_datasets(home), looks_in(home), signers.revoked_blobs(home)
    routes = [read_route(path) for path in route_files(home)]
    used = {*looks.recorded, *looks.assumed}
    return {
        "signers": {line.comment for line in signers.list_signers(home) if line.key.blob not in revoked},
        "readers": {name for name, reader in READERS.items() if reader in read_readers(home)},
        "tokens": {token.name for token in list_tokens(home)},
        "public": {name for name, one in sets.items() if not (one.private or one.sealed)},
        "publishing routes": {route.name for route in routes if route.dataset and not route.is_private},
        "grants": {route.name for route in routes if route.allow_grants},
        "unused": {name for name, one in sets.items() if one.sealed and one.content not in used},
    }


def assert_the_looks_are_on_record(story, home):
    """`late` was added after the backup, so it comes back only by being added again."""
    with pytest.raises(ApplianceError, match="can only come back sealed"):
        add_dataset(home, "late", story / "late", sealed=False)
    assert fingerprinted(home) >= {"used", "late", "glimpsed"}
    add_dataset(home, "late", story / "late", sealed=True)
    for name in ("used", "late"):
        with pytest.raises(ApplianceError, match="on record"):
            count_as_unused(home, name)
        assert looks_in(home).recorded[list_datasets(home)[name].content] == 1


@pytest.mark.parametrize("times", [1, 2])
def test_what_was_taken_away_stays_so_and_the_rest_goes_on_working(story, home, times):
    for _ in range(times):
        restored = restore(home, story / "backup")

    assert allowed(home) == STILL
    assert (restored.used_sealed, restored.assumed_sealed) == (["used"], [])
    assert_the_looks_are_on_record(story, home)
    assert verify(home.root).unsettled == 0


def test_the_items_of_a_set_that_was_spent_and_removed_in_the_gap_stay_spent(story, idle):
    shutil.rmtree(idle.home.root)
    shutil.copytree(story / "home", idle.home.root)
    remove_dataset(idle.home, "late")
    restore(idle.home, story / "backup")

    idle.key, climber = story / "operator", Climber(idle)
    items = json.loads((story / "late/inputs/items.json").read_bytes())["items"]
    idle.start()
    fewer = climber.sealed(dataset=climber.add_dataset(sealed=True, items=items[1:]))
    assert climber.admit(climber.plan(sealed=fewer)).code is Code.SEALED_SET_ALREADY_USED


def test_fingerprints_under_another_key_are_taken_again_from_the_files(story, home, tmp_path):
    setup.init(other := Home(tmp_path / "other"), (0, 0))
    back_up(other, tmp_path / "backup")
    with closing(Ledger(home)) as ledger, ledger.reading() as transaction:
        before = read_fingerprints(transaction)
    restore(home, tmp_path / "backup")
    with closing(Ledger(home)) as ledger, ledger.reading() as transaction:
        after = read_fingerprints(transaction)
    assert {each.name for each in after} >= {"used", "late", "glimpsed"}
    assert not {found.total for found in before.values()} & {found.total for found in after.values()}


def test_the_closings_of_a_scorer_that_makes_its_items_are_still_counted(story, home):
    with closing(Ledger(home)) as ledger, ledger.writing() as transaction:
        for climb_id in "first", "second":
            store.add_look(transaction, "scorer:digest", climb_id)
    for _ in range(2):
        assert restore(home, story / "backup").used_sealed == ["used"]
    assert looks_in(home).recorded["scorer:digest"] == 2 and allowed(home) == STILL


def test_a_ledger_in_postgresql_shows_its_looks_too(story, home, postgres):
    move_ledger(home, postgres.new_database())
    restore(home, story / "backup")
    assert allowed(home) == STILL
    assert_the_looks_are_on_record(story, home)


@pytest.mark.parametrize(
    ("module", "step"),
    [(restoring, "_unpack"), (restoring, "_narrow"), (restoring, "_record"), (replaced, "finish")],
)
def test_a_restore_that_is_cut_short_allows_nothing_more_and_loses_nothing_when_run_again(
    story, home, monkeypatch, module, step
):
    def interrupt(*_):
        raise KeyboardInterrupt

    for _ in range(2):
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(module, step, interrupt)
            restore(home, story / "backup")
        assert not home.ledger.exists() and {token.name for token in list_tokens(home)} <= {"kept"}
    with pytest.raises(ApplianceError, match="was cut short"):
        control.pause(home)

    restore(home, story / "backup")

    assert allowed(home) == STILL and len(verify(home.root).restorations) == 1
    assert_the_looks_are_on_record(story, home)
    assert [old.was_unfinished for old in replaced.replaced_homes(home)] == [False]


def absent(story, home):
    remove(home.root)


def fresh(story, home):
    remove(home.root)
    setup.init(home, (0, 0))


def another_appliance_with_the_same_config_and_sets(story, home):
    fresh(story, home)
    for part in ("config", "state/datasets"):
        shutil.copytree(story / "early" / part, home.root / part, dirs_exist_ok=True)


def restored_on_a_new_machine(story, home):
    fresh(story, home)
    restore(home, story / "backup")


def cut_short_on_a_new_machine(story, home):
    fresh(story, home)
    with pytest.MonkeyPatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(restoring, "_record", lambda *_: 1 / 0)
        restore(home, story / "backup")


@pytest.mark.parametrize(
    "make",
    [
        absent,
        fresh,
        another_appliance_with_the_same_config_and_sets,
        restored_on_a_new_machine,
        cut_short_on_a_new_machine,
    ],
)
def test_with_no_home_that_went_on_from_the_backup_the_worst_is_assumed(story, home, make):
    make(story, home)
    restored = restore(home, story / "backup")
    assert allowed(home) == NOTHING and restored.assumed_sealed == ["fresh", "used"]


def test_a_home_that_is_older_than_the_backup_vouches_for_nothing(story, home, tmp_path):
    back_up(home, tmp_path / "later")
    restore(early := Home(shutil.copytree(story / "early", tmp_path / "early")), tmp_path / "later")
    assert allowed(early) == NOTHING


def run_sql(statement):
    def damage(story, home):
        with closing(sqlite3.connect(home.ledger)) as connection, connection:
            assert connection.execute(statement).rowcount

    return damage


def roll_back_state(story, home):
    remove(home.state)
    shutil.copytree(story / "early" / "state", home.state)


def roll_back_and_lose_the_log(story, home):
    shutil.copy(story / "early/state/ledger.db", home.ledger)
    remove(home.log)
    remove(home.jobs)


@pytest.mark.parametrize(
    ("damage", "left"),
    [
        (lambda story, home: home.ledger.write_bytes(b"not a ledger"), STILL | {"unused": set()}),
        (run_sql("DELETE FROM looks"), STILL | {"unused": set()}),
        (run_sql("UPDATE entries SET body = x'7b7d' WHERE position = 3"), STILL | {"unused": set()}),
        (roll_back_state, STILL | {"unused": set()}),
        (roll_back_and_lose_the_log, NOTHING),
        (lambda story, home: home.revoked_keys.write_text("damaged"), STILL | {"signers": set()}),
        (lambda story, home: home.allowed_signers.chmod(0o666), STILL | {"signers": set()}),
        (lambda story, home: (home.config / "tokens.toml").write_text("["), STILL | {"tokens": set()}),
        (lambda story, home: home.readers.write_text("damaged"), STILL | {"readers": set()}),
        (
            lambda story, home: (home.datasets / "shown/dataset.json").write_text(""),
            STILL | {"public": set(), "publishing routes": set(), "unused": set()},
        ),
    ],
)
def test_the_worst_is_assumed_of_whatever_a_damaged_part_would_have_shown(story, home, damage, left):
    damage(story, home)
    restore(home, story / "backup")
    assert allowed(home) == left


@pytest.mark.parametrize("before", ["list", "KRL"])
@pytest.mark.parametrize("after", ["list", "KRL"])
def test_revocations_of_both_forms_are_joined(idle, tmp_path, before, after):
    def revoke_only(key, form):
        idle.home.revoked_keys.write_text(public(key))
        if form == "KRL":
            subprocess.run(["ssh-keygen", "-qk", "-f", idle.home.revoked_keys, f"{key}.pub"], check=True)

    keys = [idle.add_signer(name) for name in ("first", "second", "third")]
    revoke_only(keys[0], before)
    back_up(idle.home, tmp_path / "backup")
    revoke_only(keys[1], after)

    restore(idle.home, tmp_path / "backup")
    joined = idle.home.revoked_keys.read_bytes()
    restore(idle.home, tmp_path / "backup")

    assert len(usable_readers(read_trust_root(idle.home), datetime.now(UTC))) == 2
    assert before == "list" or idle.home.revoked_keys.read_bytes() == joined
    signers.revoke(idle.home, keys_of(keys[2]))
    revoked = idle.home.revoked_keys.read_bytes()
    assert [is_revoked(public(key).strip(), revoked) for key in (*keys, idle.key)] == [True] * 3 + [False]


def test_a_restore_on_a_new_machine_prints_the_commands_that_allow_each_thing_again(story, idle):
    home, key = idle.home, story / "operator"
    said = idle.cli("restore", story / "backup").stdout
    idle.start()
    receipt = idle.sign(idle.fields(idle.submit()), key)
    assert idle.present(receipt).code is Code.TRUST_ROOT_ABSENT
    idle.cli("verify", "--signers", home.config / "former_signers")
    commands = [
        shlex.split(line, comments=True)[1:] for line in said.splitlines() if line[:12] == "  appliance "
    ]

    wanted = {"kept", "shown", "fresh", READERS["kept"], "<KEY.pub"}
    for words in dict.fromkeys(tuple(words) for words in commands if wanted.intersection(words)):
        idle.cli(*(word for word in words if word != "<KEY.pub"), input=public(key))

    assert allowed(home) == STILL
    assert idle.present(receipt).ok
    idle.key, climber = key, Climber(idle)
    assert (
        climber.admit(climber.plan(sealed=climber.sealed(dataset="used"))).code
        is Code.SEALED_SET_ALREADY_USED
    )
    assert climber.admit(climber.plan(sealed=climber.sealed(dataset="fresh"))).code is Code.CLIMB_OPENED


def test_a_route_keeps_the_signers_that_it_has_come_to_ask_for(story, home):
    route = home.route("shown")
    route.write_text(route.read_text().replace("signers = 1", "signers = 2"))
    restore(home, story / "backup")
    assert read_route(route).signers == 2


def test_a_look_stays_on_record_if_only_an_earlier_replaced_ledger_shows_it(story, home):
    restore(home, story / "backup")
    home.ledger.write_bytes(b"not a ledger")
    assert restore(home, story / "backup").used_sealed == ["used"]
    assert_the_looks_are_on_record(story, home)


@pytest.mark.parametrize("is_damaged", [False, True])
def test_a_revoked_key_that_is_listed_as_a_reader_does_not_read_again(idle, tmp_path, is_damaged):
    key = make_key(tmp_path / "leaving")
    add_readers(idle.home, (reader := " ".join(public(key).split()[:2]), READERS["kept"]))
    back_up(idle.home, tmp_path / "backup")
    signers.revoke(idle.home, keys_of(key))
    idle.home.revoked_keys.write_bytes(idle.home.revoked_keys.read_bytes() + b"damaged\n" * is_damaged)

    restored = restore(idle.home, tmp_path / "backup")

    idle.add_signer("new")
    usable = usable_readers(read_trust_root(idle.home), datetime.now(UTC))
    assert reader not in usable and READERS["kept"] in usable
    assert restored.withheld.readers == [reader] * is_damaged
