"""Spin searches every state of the protocol's model: whole, and with each protection taken out."""

import functools
import re

import pytest

from tests.model.cases import ABLATIONS, DUPLICATE, RECEIPT, SAVE_WORK, WHOLE
from tests.model.spin import CHECKOUT, WATCHED, Bounds, Verifier

pytestmark = pytest.mark.lengthy


@pytest.fixture(scope="module")
def verifier(tmp_path_factory):
    return Verifier(tmp_path_factory.mktemp("spin"))


@pytest.fixture(scope="module")
def whole(verifier):
    return functools.cache(lambda bounds: verifier.search(bounds, cycles=True))


def name_of(ablation):
    return f"{'+'.join(ablation.removed)}-{ablation.broken}"


def unreached(searches):
    reached = set().union(*(search.reached for search in searches))
    return [line for number, line in WATCHED.items() if number not in reached]


@pytest.mark.parametrize("bounds", WHOLE, ids=str)
def test_every_promise_holds_and_every_run_ends(whole, bounds):
    search = whole(bounds)

    assert search.error is None, "\n".join(search.steps)
    row = "| {} | {} | {} | {:,} |".format(*bounds, search.states)
    assert row in (CHECKOUT / "model" / "README.md").read_text()


def test_every_transition_fault_and_outcome_is_reached(whole, verifier):
    searches = [whole(bounds) for bounds in WHOLE]
    only_if_removed = unreached(searches)

    assert [line for line in only_if_removed if not line.startswith(":: OFF(")] == []
    for name in {re.search(r"OFF\((\w+)\)", line)[1] for line in only_if_removed}:
        searches.append(verifier.search(RECEIPT, removed=[name], checked=()))
    assert unreached(searches) == []


def test_an_outcome_that_cannot_happen_is_not_reported(verifier):
    missing = "\n".join(unreached([verifier.search(Bounds(1, 0, 0))]))

    assert "a running job is taken over" in missing
    assert "both of the grant's slots run" in missing


def test_a_search_that_is_cut_short_is_no_proof(verifier):
    with pytest.raises(AssertionError, match="cut short"):
        verifier.search(RECEIPT, depth=10)


@pytest.mark.parametrize("ablation", ABLATIONS, ids=name_of)
def test_without_its_protection_a_promise_is_broken(verifier, ablation):
    search = verifier.search(ablation.bounds, removed=ablation.removed, checked=[ablation.broken])

    print("", *search.steps, sep="\n")
    assert search.error
    assert search.error.startswith("assertion violated")
    assert search.steps


@pytest.mark.parametrize("ablation", [each for each in ABLATIONS if len(each.removed) > 1], ids=name_of)
def test_of_protections_that_back_each_other_up_any_one_is_enough(verifier, ablation):
    for kept in ablation.removed:
        removed = set(ablation.removed) - {kept}
        search = verifier.search(ablation.bounds, removed=removed, checked=[ablation.broken])
        assert search.error is None, "\n".join([f"with {kept}:", *search.steps])


@pytest.mark.parametrize("bounds", [DUPLICATE, Bounds(0, 3, 0)], ids=str)
@pytest.mark.parametrize("name", SAVE_WORK)
def test_no_promise_rests_on_what_only_saves_work(verifier, name, bounds):
    search = verifier.search(bounds, removed=[name], cycles=True)

    assert search.error is None, "\n".join(search.steps)
