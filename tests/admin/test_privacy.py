"""`dataset add` and `dataset update`: whether the results made from a set are held."""

import os

import pytest

from appliance.admin import privacy
from appliance.admin.access import list_datasets
from appliance.core.route import differences
from appliance.trust.root import read_route
from tests.climb.climber import Climber
from tests.support.folders import contents
from tests.support.home import eventually, write_files
from tests.survival.faulty import HELD

pytestmark = pytest.mark.engine


def sorts(listing):
    return {line.split()[0]: line.split()[-1] for line in listing.splitlines()}


def test_a_set_is_private_unless_told_and_adding_it_again_cannot_change_that(idle, command, tmp_path):
    def add(name, content, *options):
        return command(
            idle.home, "dataset", "add", name, write_files(tmp_path / name, {"a": content}), *options
        )

    assert "plain is private" in add("plain", "1")[2]
    assert "shown is public" in add("shown", "2", "--public")[2]
    assert "kept is sealed" in add("kept", "3", "--sealed")[2]
    assert "dataset update shown --private" in add("twin", "2")[2]
    before = contents(idle.home.datasets)

    for again, option in (
        (add("plain", "1", "--public"), "plain --public"),
        (add("renamed", "1", "--public"), "plain --public"),
        (add("shown", "2"), "shown --private"),
    ):
        assert again[:2] == (1, "") and f"appliance dataset update {option}" in again[2]
    assert add("kept", "3", "--sealed", "--public")[0] == 0
    for words, code in ("kept --public", 1), ("none --private", 1), ("plain --unused", 1), ("plain", 2):
        assert command(idle.home, "dataset", "update", *words.split())[0] == code

    assert contents(idle.home.datasets) == before
    listed = sorts(command(idle.home, "dataset", "list")[1])
    assert listed == {"plain": "private", "shown": "public", "kept": "sealed", "twin": "private"}


def test_an_update_pins_only_the_privacy_again_and_can_be_repeated_after_a_crash(
    idle, command, succeeds, monkeypatch, tmp_path
):
    home, files = idle.home, write_files(tmp_path / "files", {"a": "1"})
    for name in ("table", "twin"):
        succeeds(home, "dataset", "add", name, files, "--public")
    idle.add_route("reader", dataset="table")
    idle.add_route("other", dataset="twin")
    before, untouched = read_route(home.route("reader")), home.route("other").read_bytes()
    os.chown(home.state, 1234, 5678)

    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(privacy, "save_route", lambda *_: 1 / 0)
        privacy.set_privacy(home, "table", private=True)
    assert list_datasets(home)["table"].private and read_route(home.route("reader")) == before
    code, _, said = command(home, "dataset", "update", "table", "--private")

    assert code == 0 and "appliance prune ID" in said and "dataset update twin --private" in said
    assert differences(before, read_route(home.route("reader"))) == ["dataset.private"]
    assert home.route("other").read_bytes() == untouched
    assert (home.datasets / "table/dataset.json").stat().st_uid == 1234
    identity = idle.client.identity()
    assert identity.datasets["table"].private and identity.routes["reader"].is_private
    held = [
        line.split()[0] for line in succeeds(home, "route", "list").splitlines() if "results held" in line
    ]
    assert held == ["reader"]

    succeeds(home, "dataset", "update", "table", "--public")
    assert read_route(home.route("reader")) == before and not idle.client.identity().datasets["table"].private


def test_a_route_that_cannot_be_read_does_not_keep_a_set_public(idle, command, succeeds, tmp_path):
    succeeds(idle.home, "dataset", "add", "table", write_files(tmp_path / "files", {"a": "1"}), "--public")
    idle.add_route("reader", dataset="table")
    idle.home.route("broken").write_text("not a route")

    code, _, said = command(idle.home, "dataset", "update", "table", "--private")

    assert code == 1 and "broken.toml" in said
    assert list_datasets(idle.home)["table"].private and read_route(idle.home.route("reader")).is_private


def test_making_a_set_private_names_what_it_strands_and_only_making_it_public_asks(appliance, command):
    def update(*options):
        return command(home, "dataset", "update", climber.dataset, *options)[::2]

    def open_grant():
        appliance.approve(grant := appliance.client.request_grant("reader", jobs=1, seconds=3600).id)
        assert appliance.wait(grant).code == "GRANT_OPENED"
        return grant

    home, climber = appliance.home, Climber(appliance)
    appliance.add_route("reader", dataset=climber.dataset)
    command(home, "route", "update", "reader", "--allow-grants")
    receipt = appliance.sign(appliance.fields(appliance.submit(route="reader")))
    appliance.approve(appliance.submit(HELD, route="reader", id="running"))
    eventually(home.job("running").stdout.exists)
    climb, grant = climber.open(), open_grant()

    code, said = update("--private")

    assert code == 0 and f"climb {climb}:" in said and f"grant {grant}:" in said
    assert "appliance cancel running" in said
    assert appliance.present(receipt).code == "ROUTE_MANIFEST_MISMATCH"

    later = open_grant()
    code, said = update("--public")
    assert (code, f"grant {later}:" in said, list_datasets(home)[climber.dataset].private) == (1, True, True)
    assert update("--public", "--yes")[0] == 0 and not list_datasets(home)[climber.dataset].private
