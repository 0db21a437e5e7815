"""The models name real functions, and model/README.md lists what the models and their tests hold."""

import pkgutil
import re

import pytest

from tests.model.cases import ABLATIONS, MODELS, SAVE_WORK, WHOLE, model_of
from tests.model.spin import CHECKOUT

PAGE = (CHECKOUT / "model" / "README.md").read_text()
FUNCTIONS = {name for model in MODELS for name in re.findall(r'STEP\("(.*?)"\)', model.text)}


def names_in(text):
    return tuple(re.findall(r"`([A-Z_]+)`", text))


@pytest.mark.parametrize("name", sorted(FUNCTIONS))
def test_a_transition_stands_for_a_function_that_exists(name):
    assert callable(pkgutil.resolve_name(f"appliance.{name}"))


@pytest.mark.parametrize("model", MODELS, ids=str)
def test_every_transition_names_its_function(model):
    bodies = re.findall(r"^inline \w+_moves\(.*?^}|^proctype .*?^}|^init .*?^}", model.text, re.M | re.S)
    transitions = [each for body in bodies for each in re.split(r"^    :: ", body, flags=re.M)[1:]]
    named = re.compile(r'(STEP|SUPERVISOR|FAULT)\("|\b(take|suspect|\w+_moves)\(|^timeout')

    assert len(transitions) > 40
    assert [each for each in transitions if not named.search(each)] == []


@pytest.mark.parametrize("model", MODELS, ids=str)
def test_every_protection_is_taken_out_and_every_promise_is_seen_to_break(model):
    ablations = [each for each in ABLATIONS if model_of(each.bounds) is model]
    save_work = {name for name, searches in SAVE_WORK.items() if model_of(searches[0]) is model}

    assert {name for each in ablations for name in each.removed} | save_work == set(model.protections)
    assert set(re.findall(r"\b(?:ON|OFF)\(([A-Z_]+)\)", model.text)) == set(model.protections)
    assert {each.broken for each in ablations} == set(model.promises)
    for numbers in (model.promises, model.protections):
        assert list(numbers.values()) == list(range(len(numbers)))


def test_the_docs_list_each_search_and_each_counterexample():
    bounds = re.findall(r"^\| (\d) \| (\d) \| (\d) \|", PAGE, re.M)
    rows = re.findall(r"^\| `(\w+)`.*? \| (.*?) \|", PAGE, re.M)

    assert [tuple(map(int, each)) for each in bounds] == WHOLE
    assert [(names_in(removed), broken) for broken, removed in rows] == [each[:2] for each in ABLATIONS]
    assert names_in("".join(re.findall(r".* only saves? work", PAGE))) == tuple(SAVE_WORK)
