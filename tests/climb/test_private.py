"""Climbs on private data, as their users meet them."""

import pytest

from appliance.admin.datasets import add_dataset
from appliance.experiment.overview import fetch_protocol
from appliance.experiment.planfile import PlanFile
from appliance.experiment.starter import is_made_up, write_starter
from tests.climb.starters import edit, holdings, make_private, start


def name_of(folder):
    return PlanFile.load(folder / "plan.toml").dataset


def refusal(appliance, folder, *words):
    """The field that `climb start` names and what it says of it, given that it changes nothing."""
    before = holdings(appliance)
    done = start(appliance, folder, *words, check=False)
    assert done.returncode == 1 and holdings(appliance) == before
    return done.stderr.partition("plan.toml: ")[2].split(": ", 1)


@pytest.mark.parametrize("kind", [None, "classify", "regress", "speed"])
def test_a_starter_is_public_for_just_the_data_that_it_came_with(tmp_path, kind):
    write_starter(tmp_path, kind)
    plan = PlanFile.load(tmp_path / "plan.toml")
    assert plan.public and is_made_up(tmp_path / "dataset", plan.made_up)
    for size in 1, 2 << 20:
        (tmp_path / "dataset/inputs/customers.csv").write_bytes(b"x" * size)
        assert not is_made_up(tmp_path / "dataset", plan.made_up)


def test_own_data_in_a_starter_is_stored_as_public_only_once_the_user_says_so(shared, starter, tmp_path):
    write_starter(tmp_path / "other", "classify")
    assert refusal(shared, starter, "--dataset", tmp_path / "other/dataset")[0] == "public"
    edit(starter / "dataset/inputs/train.csv", "low", "ill")
    assert refusal(shared, starter)[0] == "public"

    edit(starter / "plan.toml", "made_up = ", "# ")
    started = start(shared, starter)
    assert "PUBLIC DATA" in started.stderr and not fetch_protocol(shared.client, starter.name).is_private
    stored = shared.client.identity().datasets
    assert (stored[name_of(starter)].private, stored[f"{name_of(starter)}-sealed"].private) == (False, True)


@pytest.mark.parametrize(("stored_public", "option"), [(True, "--private"), (False, "--public")])
def test_start_refuses_a_stored_set_of_the_other_privacy(shared, starter, stored_public, option):
    add_dataset(shared.home, name_of(starter), starter / "dataset", sealed=False, public=stored_public)
    if stored_public:
        make_private(starter)
    field, step = refusal(shared, starter)
    assert field == "public" and f"`appliance dataset update {name_of(starter)} {option}`" in step


def test_feedback_on_private_data_is_foreseen_by_rehearsal_and_refused_before_storing(shared, starter):
    edit(starter / "plan.toml", "public = true", "feedback = true")
    assert refusal(shared, starter)[0] == "feedback"
    assert (
        "would refuse this plan: feedback: " in shared.cli("climb", "rehearse", starter, "--runs", 1).stderr
    )
