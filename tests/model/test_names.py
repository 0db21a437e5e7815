"""The model names real functions, and model/README.md lists what the model and its tests hold."""

import pkgutil
import re

import pytest

from tests.model.cases import ABLATIONS, SAVE_WORK, WHOLE
from tests.model.spin import CHECKOUT, PROMISES, PROTECTIONS, TEXT

PAGE = (CHECKOUT / "model" / "README.md").read_text()


def names_in(text):
    return tuple(re.findall(r"`([A-Z_]+)`", text))


@pytest.mark.parametrize("name", sorted(set(re.findall(r'STEP\("(.*?)"\)', TEXT))))
def test_a_transition_stands_for_a_function_that_exists(name):
    assert callable(pkgutil.resolve_name(f"appliance.{name}"))


def test_every_transition_names_its_function():
    bodies = re.findall(r"^inline \w+_moves\(.*?^}|^proctype .*?^}|^init .*?^}", TEXT, re.M | re.S)
    transitions = [each for body in bodies for each in re.split(r"^    :: ", body, flags=re.M)[1:]]
    named = re.compile(r'STEP\("|FAULT\("|\b(take|suspect|\w+_moves)\(|^timeout')

    assert len(transitions) > 40
    assert [each for each in transitions if not named.search(each)] == []


def test_every_protection_is_taken_out_and_every_promise_is_seen_to_break():
    assert {name for each in ABLATIONS for name in each.removed} | set(SAVE_WORK) == set(PROTECTIONS)
    assert set(re.findall(r"\b(?:ON|OFF)\(([A-Z_]+)\)", TEXT)) == set(PROTECTIONS)
    assert {each.broken for each in ABLATIONS} == set(PROMISES)
    for numbers in (PROMISES, PROTECTIONS):
        assert list(numbers.values()) == list(range(len(numbers)))


def test_the_docs_list_each_search_and_each_counterexample():
    bounds = re.findall(r"^\| (\d) \| (\d) \| (\d) \|", PAGE, re.M)
    rows = re.findall(r"^\| `(\w+)`.*? \| (.*?) \|", PAGE, re.M)

    assert [tuple(map(int, each)) for each in bounds] == WHOLE
    assert [(names_in(removed), broken) for broken, removed in rows] == [each[:2] for each in ABLATIONS]
    assert names_in(re.search(r".* only save work", PAGE)[0]) == SAVE_WORK
