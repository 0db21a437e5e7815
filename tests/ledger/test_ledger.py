"""The ledger, on SQLite, on PostgreSQL, and behind a PgBouncer that pools by transaction."""

import os
import select
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from appliance.core.codes import ApplianceError, Code, Refusal, Unavailable
from appliance.core.verdict import Verdict
from appliance.ledger import merkle, schema
from appliance.ledger.copy import copy_ledger
from appliance.ledger.database import Database
from appliance.ledger.store import Ledger
from appliance.worker.permits.climb import store
from tests.ledger.entries import admission, append, publish, refusal, spend

DATABASES = ["sqlite", "postgresql", "pgbouncer"]


def contents(database):
    with database.bulk(write=False) as connection:
        return {
            table.name: set(connection.execute(table.select())) for table in schema.metadata.sorted_tables
        }


def url_for(kind, request):
    if kind == "sqlite":
        return None
    postgres = request.getfixturevalue("postgres")
    if kind == "postgresql":
        return postgres.new_database()
    request.addfinalizer((stack := ExitStack()).close)
    return stack.enter_context(postgres.pooled("transaction"))


@pytest.fixture(params=DATABASES)
def url(request):
    return url_for(request.param, request)


@pytest.fixture
def ledger(home, url):
    with closing(Ledger(home, url)) as made:
        made.create()
        yield made


def test_the_migrations_give_the_tables_that_the_code_expects(ledger):
    with ledger.database.bulk(write=False) as connection:
        context = MigrationContext.configure(connection)
        assert compare_metadata(context, schema.metadata) == []
        assert context.get_current_revision() == schema.REVISION


def test_a_spend_is_there_for_another_connection(ledger, home, url):
    made = spend(ledger, "a" * 32, "one")
    with closing(Ledger(home, url)) as other, other.reading() as transaction:
        assert transaction.find_spend("a" * 32) == transaction.spend_of("one") == made
        assert transaction.unfinished_spends() == [made]
        assert transaction.find_spend("b" * 32) is None


@pytest.mark.parametrize(("nonce", "job_id"), [("a" * 32, "two"), ("b" * 32, "one")])
def test_the_tables_themselves_refuse_a_second_spend_of_a_nonce_or_a_job(ledger, nonce, job_id):
    spend(ledger, "a" * 32, "one")
    before = contents(ledger.database)
    with pytest.raises(Refusal):
        spend(ledger, nonce, job_id)
    assert contents(ledger.database) == before


def test_a_settled_spend_stays_spent_and_is_no_longer_unfinished(ledger):
    spend(ledger, "a" * 32, "one")
    with ledger.writing() as transaction:
        assert transaction.settle(refusal(), "one").log_index == 1
    with ledger.reading() as transaction:
        assert transaction.unfinished_spends() == []
        assert transaction.find_spend("a" * 32).open is False


def test_a_transaction_that_fails_leaves_nothing(ledger):
    before = contents(ledger.database)
    with pytest.raises(KeyError), ledger.writing() as transaction:
        transaction.spend("", admission("a" * 32, "one"), "claim", b"", b"")
        raise KeyError
    assert contents(ledger.database) == before


def test_writers_on_many_connections_make_one_log_and_spend_each_nonce_once(ledger, home, url):
    def race(writer):
        won = []
        with closing(Ledger(home, url)) as own:
            for number in range(20):
                with own.writing() as transaction:
                    if not transaction.find_spend(nonce := f"{number:032x}"):
                        transaction.spend(
                            "", admission(nonce, f"job-{number}"), f"{writer}:{number}", b"", b""
                        )
                        won.append(number)
        return won

    with ThreadPoolExecutor(6) as threads:
        assert sorted(number for won in threads.map(race, range(6)) for number in won) == list(range(20))
    with ledger.reading() as transaction:
        frontier, start = [], 0
        for position, row in enumerate(transaction.entries_from(0)):
            frontier, _ = merkle.append(frontier, position, merkle.leaf_hash(row.body))
            assert (row.position, row.start, row.root) == (position, start, merkle.root(frontier))
            start += len(row.body) + 1
        assert transaction.root_at(20) == merkle.root(frontier)


def test_large_entries_are_read_a_few_at_a_time_and_none_is_skipped(ledger):
    append(ledger, *(refusal("x" * size) for size in (1, 600_000, 600_000, 2_000_000, 1, 1, 1)))
    with ledger.reading() as transaction:
        assert [len(transaction.entries_from(start)) for start in (0, 3, 4)] == [3, 1, 3]
        assert [row.position for row in transaction.entries(0)] == list(range(7))


def test_text_that_a_database_might_choke_on_is_kept_exactly(ledger):
    append(ledger, refusal("nul \0, quote ', percent %s, 🦀"))
    with ledger.reading() as transaction:
        assert Verdict.read(transaction.entries_from(0)[0].body).detail == "nul \0, quote ', percent %s, 🦀"


@pytest.mark.parametrize("entries", [1, 2, 3], ids=["behind", "forked", "forked and longer"])
def test_a_ledger_that_does_not_extend_the_checkpoint_is_damaged(ledger, home, entries):
    append(ledger, *[refusal("here")] * entries)
    home.checkpoint.write_bytes(ledger.sign_checkpoint(2, merkle.leaf_hash(b"elsewhere")))
    with pytest.raises(Refusal, match="does not extend") as caught:
        spend(ledger, "a" * 32, "one")
    assert caught.value.code is Code.LEDGER_DAMAGED


def test_a_ledger_ahead_of_the_checkpoint_is_well(ledger, home):
    append(ledger, refusal())
    publish(ledger, home)
    append(ledger, refusal())
    assert spend(ledger, "a" * 32, "one").admission.log_index == 2


def test_a_ledger_from_a_later_version_is_refused_and_left_alone(ledger, home, url):
    with ledger.database.transaction(write=True) as connection:
        connection.run("UPDATE alembic_version SET version_num = '9999'")
    before = contents(ledger.database)
    with closing(Ledger(home, url)) as older, pytest.raises(Refusal, match="later version"):
        spend(older, "a" * 32, "one")
    assert contents(ledger.database) == before


def test_a_ledger_that_was_never_made_is_damaged_and_is_not_made(home, url):
    for _ in range(2):
        with closing(Ledger(home, url)) as missing, pytest.raises(Refusal) as caught:
            spend(missing, "a" * 32, "one")
        assert caught.value.code is Code.LEDGER_DAMAGED


@pytest.mark.parametrize("kind", DATABASES)
def test_a_copy_is_whole_and_never_lands_on_another_ledger(ledger, tmp_path, kind, request):
    spend(ledger, "a" * 32, "one")
    append(ledger, *[refusal(str(number)) for number in range(600)])
    with closing(Database(tmp_path / "copy.db", url_for(kind, request))) as target:
        target.create()
        assert copy_ledger(ledger.database, target) == 601
        assert contents(target) == contents(ledger.database)
        with pytest.raises(ApplianceError, match="already holds a ledger"):
            copy_ledger(ledger.database, target)


def test_a_copy_is_of_one_moment_while_the_ledger_grows(ledger, home, url, tmp_path):
    spend(ledger, "a" * 32, "one")
    before = contents(ledger.database)
    with closing(Database(tmp_path / "copy.db")) as target, closing(Ledger(home, url)) as writer:
        target.create()
        copy_ledger(ledger.database, target, lambda *_: spend(writer, nonce := os.urandom(16).hex(), nonce))
        assert contents(target) == before != contents(ledger.database)


def test_a_database_that_crashed_is_unavailable_and_then_has_every_spend(home, postgres):
    with closing(Ledger(home, postgres.new_database())) as ledger:
        ledger.create()
        made = spend(ledger, "a" * 32, "one")
        postgres.stop()
        try:
            for _ in range(2):  # once on the dead connection, and once with none
                with pytest.raises(Unavailable) as caught:
                    spend(ledger, "b" * 32, "two")
                assert caught.value.part == "database"
        finally:
            postgres.start()
        with ledger.reading() as transaction:
            assert transaction.unfinished_spends() == [made]


def test_a_session_that_the_server_ends_in_a_transaction_is_unavailable_and_not_damage(home, postgres):
    with closing(Ledger(home, postgres.new_database())) as ledger:
        ledger.create()
        with pytest.raises(Unavailable) as caught, ledger.writing() as transaction:
            transaction.append(refusal())
            transaction.connection.run("SET LOCAL idle_in_transaction_session_timeout = 1")
            assert select.select([transaction.connection.driver], [], [], 30)[0]
        assert caught.value.part == "database"
        assert spend(ledger, "a" * 32, "one").admission.log_index == 0


def test_a_session_that_ends_while_it_is_being_opened_is_unavailable(home, postgres):
    with closing(Database(home.ledger, postgres.new_database())) as database:
        dialect = database._engine.dialect
        dialect.initialize = lambda first: first.exec_driver_sql(
            "SELECT pg_terminate_backend(pg_backend_pid())"
        )
        with pytest.raises(Unavailable, match="the ledger cannot be used"):
            database.transaction(write=False)


def test_a_transaction_inside_another_fails_and_leaves_the_outer_one_whole(ledger):
    with ledger.writing() as transaction:
        transaction.append(refusal())
        with pytest.raises(RuntimeError, match="do not nest"):
            append(ledger, refusal())
    with ledger.reading() as transaction:
        assert transaction.size == 1


def test_a_refused_statement_leaves_the_connection_fit_for_the_next(ledger):
    spend(ledger, "a" * 32, "one")
    with pytest.raises(Refusal):
        spend(ledger, "a" * 32, "two")
    assert spend(ledger, "b" * 32, "two").admission.log_index == 1


@pytest.mark.parametrize("text", ["?", "%s", "%", "' OR ''='", "\\"])
def test_a_value_that_looks_like_sql_is_only_a_value(ledger, text):
    with ledger.writing() as transaction:
        transaction.append(refusal(), "another")
        assert transaction.answer_to(text) is None
        assert transaction.append(refusal(), text).to_bytes() == transaction.answer_to(text)


def test_no_question_of_the_workers_scans_a_table_that_grows(home):
    with closing(Ledger(home)) as ledger:
        ledger.create()
        append(ledger, *[refusal()] * 4)
        with ledger.reading() as transaction:
            asked = []
            transaction.connection.driver.set_trace_callback(asked.append)
            transaction.answer_to("claim"), transaction.body_at(1), transaction.entries_from(0)
            transaction.find_spend("nonce"), transaction.spend_of("id"), transaction.slots_spent("nonce")
            transaction.unfinished_spends(), transaction.has_open_climb(), store.all_open(transaction)
            store.tried_as(transaction, "id", "method")
            store.looks_at(transaction, "content"), list(store.attempts_from(transaction, 0))
            transaction.connection.driver.set_trace_callback(None)
            plans = {sql: transaction.connection.run(f"EXPLAIN QUERY PLAN {sql}")[0][-1] for sql in asked}
    assert len(plans) == 13
    assert {sql: plan for sql, plan in plans.items() if not plan.startswith("SEARCH")} == {}
