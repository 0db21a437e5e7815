"""Two admins at once: every edit of `config/` takes the one lock, and no slow step holds it."""

import fcntl
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyrage
import pytest

from appliance.admin import control, migrate, routes, setup, signers
from appliance.admin.backup import back_up
from appliance.admin.datasets import add_dataset, remove_dataset
from appliance.admin.privacy import set_privacy
from appliance.admin.readers import add_readers
from appliance.admin.restore import restore
from appliance.admin.routes import RouteOptions, add_route, update_route
from appliance.core.codes import ApplianceError
from appliance.gateway.tokens import add_token
from appliance.home.config import LOCK, append_config, editing, remove_config, write_config
from appliance.home.layout import Home
from appliance.trust.root import read_route, read_settings
from tests.support.folders import contents
from tests.support.home import IMAGE, PYTHON, Appliance, make_key, write_files

pytestmark = pytest.mark.engine

READER = str(pyrage.x25519.Identity.generate().to_public())
MORE_TIME = RouteOptions(None, None, {"wall_seconds": 99})


def keys_of(key):
    return signers.read_keys(Path(f"{key}.pub").read_bytes(), key.name)


@pytest.fixture
def meanwhile(monkeypatch):
    """Have another admin act, from start to end, just after the first call of a slow step."""

    def arrange(module, step, act):
        slow = getattr(module, step)

        def overtaken(*arguments):
            monkeypatch.setattr(module, step, slow)
            result = slow(*arguments)
            ThreadPoolExecutor(1).submit(act).result(60)
            return result

        monkeypatch.setattr(module, step, overtaken)

    return arrange


@pytest.fixture
def table(idle):
    add_dataset(idle.home, "table", write_files(idle.folder / "table", {"a": "1"}), sealed=False, public=True)
    return RouteOptions(IMAGE, PYTHON, datasets=["table"])


def test_a_withdrawn_allowance_outlives_an_update_that_overlaps_it(idle, meanwhile):
    idle.cli("route", "update", "python", "--allow-grants")
    meanwhile(routes, "try_sandbox", lambda: idle.cli("route", "update", "python", "--no-allow-grants"))

    update_route(idle.home, "python", MORE_TIME)

    route = read_route(idle.home.route("python"))
    assert (route.allow_grants, route.limits.wall_seconds) == (False, 99)
    assert idle.client.identity().grant_routes == []


def test_a_question_holds_up_no_revocation_and_its_answer_undoes_no_other_change(appliance):
    def confirm(stranded):
        ThreadPoolExecutor(1).submit(signers.revoke, home, keys_of(appliance.key)).result(60)
        appliance.cli("route", "update", "python", "--no-allow-grants")

    home = appliance.home
    appliance.cli("route", "update", "python", "--allow-grants")
    appliance.approve(grant := appliance.client.request_grant("python", jobs=1, seconds=3600).id)
    assert appliance.wait(grant).ok

    _, route = update_route(home, "python", MORE_TIME, confirm)

    assert read_route(home.route("python")) == route
    assert (route.allow_grants, route.limits.wall_seconds, len(signers.revoked_blobs(home))) == (False, 99, 1)


def test_of_two_additions_of_one_route_the_later_is_refused(idle, meanwhile):
    meanwhile(
        routes, "try_sandbox", lambda: add_route(idle.home, "new", RouteOptions(IMAGE, PYTHON, signers=2))
    )
    with pytest.raises(ApplianceError, match="already a route new"):
        add_route(idle.home, "new", RouteOptions(IMAGE, PYTHON))
    assert read_route(idle.home.route("new")).signers == 2


def test_an_update_does_not_bring_back_a_route_that_was_deleted_meanwhile(idle, meanwhile):
    meanwhile(routes, "try_sandbox", idle.home.route("python").unlink)
    with pytest.raises(ApplianceError, match="no route python"):
        update_route(idle.home, "python", MORE_TIME)
    assert not idle.home.route("python").exists()


def test_a_route_is_private_if_its_set_became_so_while_it_was_pinned(idle, table, meanwhile):
    meanwhile(routes, "try_sandbox", lambda: set_privacy(idle.home, "table", private=True))
    add_route(idle.home, "new", table)
    assert read_route(idle.home.route("new")).is_private


def test_no_route_is_added_on_a_set_that_was_removed_while_it_was_pinned(idle, table, meanwhile):
    meanwhile(routes, "try_sandbox", lambda: remove_dataset(idle.home, "table"))
    with pytest.raises(ApplianceError, match="no data set table"):
        add_route(idle.home, "new", table)
    assert not idle.home.route("new").exists()


def test_a_setting_that_is_changed_while_the_ledger_moves_is_kept(idle, postgres, meanwhile):
    url = postgres.new_database()
    meanwhile(migrate, "copy_ledger", lambda: (control.pause(idle.home), idle.configure(slots=7)))
    migrate.move_ledger(idle.home, url)
    assert (read_settings(idle.home).slots, read_settings(idle.home).database_url) == (7, url)


@pytest.fixture(scope="module")
def stopped(tmp_path_factory):
    with Appliance(tmp_path_factory.mktemp("stopped")) as made:
        for name in ("kept", "spare"):
            add_dataset(made.home, name, write_files(made.folder / name, {"a": name}), sealed=False)
        yield made


EDITS = {
    "pause": lambda it: control.pause(it.home),
    "drain": lambda it: control.drain(it.home),
    "resume": lambda it: control.resume(it.home),
    "signer add": lambda it: it.add_signer("second"),
    "signer revoke": lambda it: signers.revoke(it.home, keys_of(make_key(it.folder / "lost"))),
    "reader add": lambda it: add_readers(it.home, (READER,)),
    "token add": lambda it: add_token(it.home, "agent", "agent"),
    "route update": lambda it: update_route(it.home, "python", RouteOptions(None, None, allow_grants=True)),
    "dataset update": lambda it: set_privacy(it.home, "kept", private=False),
    "dataset remove": lambda it: remove_dataset(it.home, "spare"),
}


def waits_for_the_lock(home, edit, monkeypatch):
    """Run `edit`, and return whether it came to the lock with nothing changed."""

    def files():
        return contents(home.config), contents(home.datasets)

    def flock(file, how, real=fcntl.flock):
        if getattr(file, "name", None) == str(home.config / LOCK):
            arrived.set()
        real(file, how)

    arrived = threading.Event()
    with ThreadPoolExecutor(1) as other:
        with editing(home):
            before = files()
            monkeypatch.setattr(fcntl, "flock", flock)
            (done := other.submit(edit)).add_done_callback(lambda _: arrived.set())
            arrived.wait()
            waited = not done.done() and files() == before
        done.result()
    return waited


@pytest.mark.parametrize("edit", EDITS)
def test_each_edit_waits_for_the_lock(stopped, monkeypatch, edit):
    assert waits_for_the_lock(stopped.home, lambda: EDITS[edit](stopped), monkeypatch)


def test_a_restore_waits_for_the_lock(stopped, tmp_path, monkeypatch):
    back_up(stopped.home, tmp_path / "backup")
    assert waits_for_the_lock(stopped.home, lambda: restore(stopped.home, tmp_path / "backup"), monkeypatch)


def test_init_waits_for_the_lock(tmp_path, monkeypatch):
    (home := Home(tmp_path / "new")).config.mkdir(parents=True)
    assert waits_for_the_lock(home, lambda: setup.init(home, (0, 0)), monkeypatch)
    assert home.ledger.exists()


@pytest.mark.parametrize("write", [(write_config, b""), (append_config, ["x"]), (remove_config,)])
def test_nothing_is_written_by_a_thread_that_does_not_hold_the_lock(stopped, write):
    home, (function, *arguments) = stopped.home, write
    before = home.settings.read_bytes()
    with editing(home), pytest.raises(RuntimeError):
        ThreadPoolExecutor(1).submit(function, home, home.settings, *arguments).result()
    with pytest.raises(RuntimeError):
        function(home, home.settings, *arguments)
    assert home.settings.read_bytes() == before
