"""Every version must open the homes and backups that earlier ones made. See `keep.py`."""

import json
import shutil
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest
import sqlalchemy
from alembic import command, config

from appliance.admin.access import list_datasets, republish
from appliance.admin.backup import back_up
from appliance.admin.datasets import remove_dataset
from appliance.admin.restore import restore
from appliance.admin.routes import route_file
from appliance.core.codes import Code
from appliance.core.route import differences
from appliance.gateway.tokens import list_tokens
from appliance.home.files import write_atomic
from appliance.home.layout import Home
from appliance.ledger import schema
from appliance.ledger.store import Ledger
from appliance.sandbox.docker import Docker
from appliance.sandbox.pinning import pin_route
from appliance.trust.root import read_route
from tests.climb.starters import edit, improve, start
from tests.evidence import test_bundle
from tests.evidence.keep import gather
from tests.support.home import CHECKOUT, IMAGE, Appliance, eventually
from tests.survival.faulty import verify

pytestmark = pytest.mark.engine

VERSIONS = ["v1", "v2", "c521813", "0.3.0"]
of_0_3_0 = pytest.mark.parametrize("earlier", ["0.3.0"], indirect=True)


def unpack(version, folder):
    archive = Path(__file__).parents[1] / "fixtures" / version / "home.tar.gz"
    subprocess.run(["tar", "--extract", "--file", archive, "--directory", folder], check=True)
    return Home(folder / "home")


@pytest.fixture(params=VERSIONS)
def earlier(request, pooled):
    """The kept home in the place of the appliance's own, and the kept backup beside it."""
    shutil.rmtree(pooled.home.root)
    unpack(request.param, pooled.folder)
    return pooled


def take_over(faulty):
    """The operator's key was not kept, and the route's image was built on another machine."""
    faulty.key = faulty.add_signer("successor")
    faulty.home.route("python").unlink()
    faulty.add_route("python", memory_bytes=256 << 20, wall_seconds=60)


def rows_in(path):
    with closing(sqlite3.connect(path)) as connection:
        connection.row_factory = sqlite3.Row
        tables = [
            name for (name,) in connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
        ]
        return {name: [dict(row) for row in connection.execute(f"SELECT * FROM {name}")] for name in tables}


def move_as_it_is(home, url):
    """Put the ledger in PostgreSQL at its own revision, as the version that made it would have."""
    tables = rows_in(home.ledger)
    ((revision,),) = (row.values() for row in tables.pop("alembic_version"))
    engine = sqlalchemy.create_engine(url.replace("://", "+psycopg://"), poolclass=sqlalchemy.NullPool)
    with engine.begin() as connection:
        options = config.Config(attributes={"connection": connection})
        options.set_main_option("script_location", str(CHECKOUT / "appliance/ledger/migrations"))
        command.upgrade(options, revision)
        for name, rows in tables.items():
            if rows:
                table = sqlalchemy.Table(name, sqlalchemy.MetaData(), autoload_with=connection)
                connection.execute(table.insert(), rows)
    for path in home.state.glob("ledger.db*"):
        path.unlink()
    with home.settings.open("a") as settings:
        settings.write(f'\ndatabase_url = "{url}"\n')


@pytest.mark.parametrize("in_postgres", [False, True], ids=["SQLite", "PostgreSQL"])
@pytest.mark.parametrize("version", VERSIONS)
def test_an_earlier_version_s_ledger_is_migrated_whole(version, in_postgres, tmp_path, request):
    def unordered(rows):
        return {frozenset(row.items()) for row in rows}

    home, url = unpack(version, tmp_path), None
    expected = rows_in(home.ledger) | {"alembic_version": [{"version_num": schema.REVISION}]}
    expected["plans"] = [{"id": row["id"], "protocol": row.pop("protocol")} for row in expected["climbs"]]
    if in_postgres:
        move_as_it_is(home, url := request.getfixturevalue("postgres").new_database())

    with closing(Ledger(home, url)) as ledger, ledger.reading() as transaction:
        assert transaction.size == len(expected["entries"])
        for table, rows in expected.items():
            columns = list(rows[0]) if rows else ["*"]
            found = transaction.connection.run(f"SELECT {', '.join(columns)} FROM {table}")
            assert unordered(dict(zip(columns, row, strict=True)) for row in found) == unordered(rows), table
        opened = {digest for (digest,) in transaction.connection.run("SELECT open_set FROM plans")}
    assert list_datasets(home)["ascent-open"].published.digest in opened


def test_an_earlier_version_s_home_is_recovered_remembers_its_spends_and_serves(earlier, tmp_path):
    home, log = earlier.home, earlier.home.entries.read_bytes()
    assert earlier.verify().unsettled == 1
    assert {"route python", "climb unfinished"} <= {*earlier.cli("outdated").stdout.splitlines()}

    earlier.revive()

    assert earlier.wait("running").code is Code.EXECUTION_INDETERMINATE
    eventually(home.climb_attestation("unfinished").exists, "the open climb to be ended")
    closing = earlier.client.climb_records("unfinished")[-1]
    assert closing.winner_id == "leader" and closing.ended_by == "upgrade"
    assert "climb" not in earlier.cli("outdated").stdout
    take_over(earlier)
    reused = earlier.fields("waiting", nonce=earlier.wait("hello").nonce)
    assert earlier.present(earlier.sign(reused)).code is Code.NONCE_ALREADY_SPENT
    assert earlier.present(earlier.sign(earlier.fields("waiting"))).ok
    earlier.audit()
    assert home.entries.read_bytes().startswith(log)
    assert earlier.runs.counts() == {"waiting": 1}
    handed = gather(earlier, tmp_path / "handed", climb="unfinished")
    assert test_bundle.verify(handed, "climb").verdict == closing


@of_0_3_0
@pytest.mark.parametrize("in_postgres", [False, True], ids=["SQLite", "PostgreSQL"])
def test_an_open_climb_ends_unspent_and_its_folder_opens_a_successor(earlier, in_postgres, request):
    folder, client = earlier.folder / "plans/unfinished", earlier.client
    if in_postgres:
        move_as_it_is(earlier.home, request.getfixturevalue("postgres").new_database())
        edit(folder / "plan.toml", "[sealed]\n", "[sealed]\nruns = 1\n")
    take_over(earlier)
    earlier.revive()
    eventually(earlier.home.climb_attestation("unfinished").exists, "the open climb to be ended")
    ended = client.climb_records("unfinished")[-1].confirmation
    assert (ended.result, ended.look) == ("NOT_CONFIRMED", None)

    successor = start(earlier, folder).stdout.strip()

    assert successor == "unfinished-2"
    assert earlier.wait(client.submit(successor, kind="candidate", input=improve(folder))).accepted
    found = earlier.wait(client.submit(successor, kind="close"), 600).confirmation
    assert (found.result, found.look) == ("CONFIRMED", 1)
    earlier.finish()
    assert earlier.verify().replayed_climbs == 4


def is_refused_as_spent(faulty, name, *, less_rows):
    """Whether `climb start` is, if its sealed set has the rows of the one that 0.3.0 spent."""
    folder = shutil.copytree(faulty.folder / "plans/spent", faulty.folder / name)
    for part in "inputs", "labels":
        rows = (path := folder / "sealed" / part / "test.csv").read_text().splitlines(keepends=True)
        path.write_text("".join(rows[: len(rows) - less_rows]))
    edit(folder / "plan.toml", '-sealed"', f'-{name}"')
    done = start(faulty, folder, check=False)
    return done.returncode == 1 and Code.SEALED_SET_ALREADY_USED in done.stderr


def spent_set(home):
    return json.loads((home.job("spent").input / "plan.json").read_bytes())["sealed"]["dataset"]["name"]


@of_0_3_0
@pytest.mark.parametrize("removed", [False, True])
def test_a_set_that_an_earlier_version_spent_stays_spent(earlier, removed):
    take_over(earlier)
    if removed:
        remove_dataset(earlier.home, spent_set(earlier.home))
    earlier.revive()
    # The one that is less a row comes first, so that only the earlier version's own files can have shown it.
    assert is_refused_as_spent(earlier, "fewer", less_rows=1)
    assert is_refused_as_spent(earlier, "same", less_rows=0)


@of_0_3_0
def test_it_stays_spent_if_only_the_replaced_home_of_that_version_shows_it(earlier, tmp_path_factory):
    """That ledger has no fingerprints, and the backup has neither the set nor its look."""
    with Appliance(tmp_path_factory.mktemp("other")) as other:
        back_up(other.home, other.folder / "backup")
        restore(earlier.home, other.folder / "backup")
    take_over(earlier)
    earlier.revive()
    assert is_refused_as_spent(earlier, "fewer", less_rows=1)


def test_an_earlier_version_s_backup_restores(earlier):
    restored = restore(home := Home(earlier.folder / "restored"), earlier.folder / "backup")

    assert (restored.indeterminate, restored.ended) == (["running"], ["unfinished"])
    summary = verify(home.root)
    assert (summary.unsettled, summary.pruned, len(summary.restorations)) == (0, 1, 1)
    assert all(stored.private or stored.sealed for stored in list_datasets(home).values())


@of_0_3_0
@pytest.mark.parametrize("in_postgres", [False, True], ids=["SQLite", "PostgreSQL"])
def test_a_replaced_ledger_of_an_earlier_revision_vouches_for_an_unspent_set(earlier, in_postgres, request):
    if in_postgres:
        move_as_it_is(earlier.home, request.getfixturevalue("postgres").new_database())
    restored = restore(earlier.home, earlier.folder / "backup")
    assert restored.gap.has_ledger and restored.assumed_sealed == restored.used_sealed == []


@pytest.mark.parametrize("earlier", ["c521813"], indirect=True)
def test_an_earlier_version_s_sets_stay_public_until_they_are_made_private(earlier):
    def privacy():
        return list_datasets(home)["table"].private, read_route(home.route("reader")).is_private

    home, signed = earlier.home, earlier.home.route("reader").read_bytes()
    assert privacy() == (False, False) and earlier.stdout("reading") == "1,2\n\n"
    restore(home, earlier.folder / "backup")
    assert privacy() == (False, False) and home.route("reader").read_bytes() == signed

    earlier.cli("dataset", "update", "table", "--private")

    assert privacy() == (True, True)
    restore(home, earlier.folder / "backup")
    assert privacy() == (True, True) and [token.name for token in list_tokens(home)] == ["agent"]
    assert earlier.verify().unsettled == 0


def with_our_image(home, name="python", **changes):
    """The kept route, as its version would have pinned the image that this engine has."""
    ours = pin_route(Docker(), name, IMAGE, (kept := read_route(home.route(name))).argv)
    kept = kept.model_copy(update={"image": ours.image, "interpreter": ours.interpreter} | changes)
    write_atomic(home.route(name), route_file(kept))
    return kept


@pytest.mark.parametrize("earlier", ["v1", "c521813", "0.3.0"], indirect=True)
def test_init_pins_an_earlier_version_s_routes_again_and_voids_what_was_signed_for_them(earlier):
    home, old = earlier.home, with_our_image(earlier.home, image_ref="a-tag-that-has-gone")
    earlier.key = earlier.add_signer("successor")
    republish(home)
    earlier.revive()
    stale = earlier.sign(earlier.fields("waiting"))
    assert old.policy_version < 3 and earlier.present(stale).code is Code.ROUTE_MANIFEST_MISMATCH

    earlier.cli("init")

    new = read_route(home.route("python"))
    same = ("image", "image_ref", "argv", "signers", "allow_grants", "dataset")
    assert [getattr(new, name) for name in same] == [getattr(old, name) for name in same]
    assert (new.policy_version, new.workdir, new.env["PYTHONUNBUFFERED"]) == (3, "/work", "1")
    assert {*differences(old.limits, new.limits)} <= {
        "grace_seconds",
        *["shm_bytes"] * (old.policy_version == 1),
    }
    assert earlier.present(stale).code is Code.ROUTE_MANIFEST_MISMATCH
    assert earlier.present(earlier.sign(earlier.fields("waiting"))).ok
    earlier.cli("init")
    assert read_route(home.route("python")) == new and "route python" not in earlier.cli("outdated").stdout
    earlier.audit()


@of_0_3_0
def test_a_route_whose_image_is_gone_stays_as_it_is_and_stops_no_start(earlier):
    kept = earlier.home.route("python").read_bytes()
    assert "IMAGE_NOT_PRESENT" in earlier.cli("init").stderr
    assert earlier.home.route("python").read_bytes() == kept
