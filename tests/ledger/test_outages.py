"""A database that cannot be used just now is waited for. Only a fault in what it stores is damage."""

import os
import shutil
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path
from urllib.parse import quote

import pytest

from appliance.core.codes import Code, Refusal, Unavailable
from appliance.home.layout import Home
from appliance.ledger.store import Ledger
from tests.ledger.entries import publish, spend
from tests.support.postgres import Postgres, execute

pytestmark = pytest.mark.lengthy

NONCE = "a" * 32
SETTINGS = ("synchronous_commit", "lock_timeout", "idle_in_transaction_session_timeout")


@contextmanager
def created(home, url):
    with closing(Ledger(home, url)) as ledger:
        ledger.create()
        yield ledger


def assert_waits(ledger):
    with pytest.raises(Unavailable) as caught:
        spend(ledger, NONCE, "job")
    assert caught.value.part == "database"


def settings_in(connection, *more):
    return [connection.value("SELECT current_setting(?)", name) for name in (*SETTINGS, *more)]


def test_a_read_only_database_is_still_read_and_is_written_once_that_ends(home, postgres):
    url = postgres.new_database()
    alter = f"ALTER DATABASE {url.rpartition('/')[2]} SET default_transaction_read_only ="
    with created(home, url):
        execute(postgres.url(), f"{alter} on")
    with closing(Ledger(home, url)) as ledger:
        assert_waits(ledger)
        with ledger.reading() as transaction:
            assert transaction.size == 0
        with pytest.raises(Unavailable), ledger.database.bulk(write=True):
            pass
        execute(postgres.url(), f"{alter} off")
        assert_waits(ledger)  # on the connection that it had read with
        assert spend(ledger, NONCE, "job").admission.log_index == 0


@pytest.mark.parametrize("is_behind", [False, True])
def test_a_standby_is_waited_for_and_is_damaged_only_if_promoted_while_behind(home, postgres, is_behind):
    url = postgres.new_database()
    with created(home, url) as primary, Postgres(standby_of=postgres) as standby:
        if is_behind:
            spend(primary, "b" * 32, "earlier")
        publish(primary, home)
        with closing(Ledger(home, standby.url(url.rpartition("/")[2]))) as ledger:
            assert_waits(ledger)
            if is_behind:
                with pytest.raises(Unavailable), ledger.reading():
                    pass
            standby.promote()
            if is_behind:
                with pytest.raises(Refusal) as caught:
                    spend(ledger, NONCE, "job")
                assert caught.value.code is Code.LEDGER_DAMAGED
            else:
                assert spend(ledger, NONCE, "job").admission.log_index == 0


def test_too_many_connections_and_a_lost_privilege_are_waited_for(home, postgres):
    url = postgres.new_database()
    with created(home, url), closing(Ledger(home, url.replace("appliance@", "limited@"))) as ledger:
        execute(url, "CREATE ROLE limited LOGIN CONNECTION LIMIT 0")
        assert_waits(ledger)
        execute(url, "ALTER ROLE limited CONNECTION LIMIT 5")
        assert_waits(ledger)
        execute(url, "GRANT ALL ON ALL TABLES IN SCHEMA public TO limited")
        assert spend(ledger, NONCE, "job").admission.log_index == 0


def test_an_error_is_judged_by_its_sqlstate_whatever_its_words(home, postgres):
    def outcome(state):
        try:
            with ledger.writing() as transaction:
                raising = f"RAISE 'corrupt, or read-only' USING ERRCODE = '{state}'"
                transaction.connection.run(f"DO $$ BEGIN {raising}; END $$")
        except Unavailable:
            return "waits"
        except Refusal as refusal:
            return refusal.code

    waits = [
        "read_only_sql_transaction",
        "disk_full",
        "out_of_memory",
        "admin_shutdown",
        "cannot_connect_now",
    ]
    waits += ["too_many_connections", "serialization_failure", "lock_not_available", "io_error"]
    waits += ["internal_error", "feature_not_supported"]
    damage = ["data_corrupted", "index_corrupted", "undefined_table", "undefined_column", "unique_violation"]
    with created(home, postgres.new_database()) as ledger:
        found = {state: outcome(state) for state in waits + damage}
    assert found == dict.fromkeys(waits, "waits") | dict.fromkeys(damage, Code.LEDGER_DAMAGED)


@pytest.mark.parametrize("mode", [0o444, 0o000], ids=["read-only", "cannot be opened"])
def test_a_sqlite_file_that_may_not_be_written_is_waited_for(home, mode):
    """Root may write any file, so another user tries."""
    with tempfile.TemporaryDirectory() as folder:
        home = Home(Path(shutil.copytree(home.root, folder, dirs_exist_ok=True)))
        home.root.chmod(0o755)
        home.state.chmod(0o777)
        with created(home, None):
            home.ledger.chmod(mode)
        with closing(Ledger(home)) as ledger:
            os.seteuid(65534)
            try:
                assert_waits(ledger)
            finally:
                os.seteuid(0)
            assert spend(ledger, NONCE, "job").admission.log_index == 0


def test_the_urls_own_options_are_kept_and_cannot_make_a_spend_less_durable(home, postgres):
    options = "-c search_path=ours -c lock_timeout=1500ms -c synchronous_commit=off"
    options += " -c idle_in_transaction_session_timeout=1d -c default_transaction_isolation=serializable"
    execute(url := postgres.new_database(), "CREATE SCHEMA ours")
    with created(home, f"{url}?options={quote(options)}&connect_timeout=9") as ledger:
        with ledger.writing() as transaction:
            found = settings_in(transaction.connection, "transaction_isolation")
            timeout = transaction.connection.driver.info.get_parameters()["connect_timeout"]
        assert (found, timeout) == (["on", "1500ms", "15s", "read committed"], "9")
    execute(url, "SELECT FROM ours.head")


@pytest.mark.parametrize("mode", ["session", "transaction"])
def test_behind_pgbouncer_each_transaction_has_its_settings_and_leaves_nothing(home, postgres, mode):
    with postgres.pooled(mode) as url, created(home, url) as ledger:
        for number in range(10):
            spend(ledger, f"{number:032x}", f"job-{number}")
            with ledger.writing() as transaction:
                assert settings_in(connection := transaction.connection) == ["on", "20s", "15s"]
        assert settings_in(connection) == ["on", "0", "0"]
        assert connection.run("SELECT name FROM pg_prepared_statements") == []
        assert connection.run("SELECT pid FROM pg_locks WHERE locktype = 'advisory'") == []


def test_a_pooler_that_allows_no_transactions_is_never_written_through(home, postgres):
    with postgres.pooled("statement") as url, pytest.raises(Unavailable, match="statement pooling"):
        Ledger(home, url).create()
