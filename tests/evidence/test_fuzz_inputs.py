import importlib
from random import Random

import pytest

from fuzz import TARGETS
from fuzz.mutate import mutate_json


@pytest.mark.parametrize("name", TARGETS)
def test_a_parser_keeps_its_promises_on_the_seeds_and_their_mutations(name):
    target, random = importlib.import_module(f"fuzz.{name}"), Random(0)
    seeds = target.seeds()
    assert len(seeds) >= 3
    mutated = [mutate_json(seed, random) or seed[:-1] for seed in seeds]
    for data in [*seeds, *mutated]:
        target.check(data)
