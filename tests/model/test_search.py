"""Spin searches every state of each model: whole, and with each protection taken out."""

import functools
import re

import pytest

from tests.model.cases import (
    ABLATIONS,
    ATTEMPT,
    MODELS,
    PROTOCOL,
    RECEIPT,
    SAVE_WORK,
    TAKEOVER,
    WHOLE,
    Arrivals,
    Spend,
    model_of,
)
from tests.model.spin import CHECKOUT, Verifier

pytestmark = pytest.mark.lengthy


@pytest.fixture(scope="module")
def explore(tmp_path_factory):
    """Search the model that the bounds belong to."""
    verifier = functools.cache(lambda model: Verifier(model, tmp_path_factory.mktemp("spin")))
    return lambda bounds, **options: verifier(model_of(bounds)).search(bounds, **options)


@pytest.fixture(scope="module")
def whole(explore):
    return functools.cache(lambda bounds: explore(bounds, cycles=True))


def name_of(ablation):
    return f"{model_of(ablation.bounds)}-{'+'.join(ablation.removed)}-{ablation.broken}"


def unreached(model, searches):
    reached = set().union(*(search.reached for search in searches))
    return [line for number, line in model.watched.items() if number not in reached]


@pytest.mark.parametrize("bounds", WHOLE, ids=str)
def test_every_promise_holds_and_every_run_ends(whole, bounds):
    search = whole(bounds)

    assert search.error is None, "\n".join(search.steps)
    row = "| {} | {} | {} | {:,} |".format(*bounds, search.states)
    assert row in (CHECKOUT / "model" / "README.md").read_text()


@pytest.mark.parametrize("model", MODELS, ids=str)
def test_every_transition_fault_and_outcome_is_reached(whole, explore, model):
    searches = [whole(bounds) for bounds in WHOLE if model_of(bounds) is model]
    only_if_removed = unreached(model, searches)

    assert [line for line in only_if_removed if not line.startswith(":: OFF(")] == []
    for name in {re.search(r"OFF\((\w+)\)", line)[1] for line in only_if_removed}:
        searches.append(explore(RECEIPT if model is PROTOCOL else ATTEMPT, removed=[name], checked=()))
    assert unreached(model, searches) == []


def test_an_outcome_that_cannot_happen_is_not_reported(explore):
    missing = "\n".join(unreached(PROTOCOL, [explore(Arrivals(1, 0, 0))]))

    assert "a running job is taken over" in missing
    assert "both of the grant's slots run" in missing
    assert "a dead worker's job is collected" in "\n".join(unreached(TAKEOVER, [explore(Spend(1, 0, 0))]))


def test_a_search_that_is_cut_short_is_no_proof(explore):
    with pytest.raises(AssertionError, match="cut short"):
        explore(RECEIPT, depth=10)


@pytest.mark.parametrize("ablation", ABLATIONS, ids=name_of)
def test_without_its_protection_a_promise_is_broken(explore, ablation):
    search = explore(ablation.bounds, removed=ablation.removed, checked=[ablation.broken])

    print("", *search.steps, sep="\n")
    assert search.error
    assert search.error.startswith("assertion violated")
    assert f"checked&(1<<{model_of(ablation.bounds).promises[ablation.broken]})" in search.error
    assert search.steps


@pytest.mark.parametrize("ablation", [each for each in ABLATIONS if len(each.removed) > 1], ids=name_of)
def test_of_protections_that_back_each_other_up_any_one_is_enough(explore, ablation):
    for kept in ablation.removed:
        removed = set(ablation.removed) - {kept}
        search = explore(ablation.bounds, removed=removed, checked=[ablation.broken])
        assert search.error is None, "\n".join([f"with {kept}:", *search.steps])


@pytest.mark.parametrize(
    ("name", "bounds"), [(name, bounds) for name in SAVE_WORK for bounds in SAVE_WORK[name]], ids=str
)
def test_no_promise_rests_on_what_only_saves_work(explore, name, bounds):
    search = explore(bounds, removed=[name], cycles=True)

    assert search.error is None, "\n".join(search.steps)
