"""Inside `appliance.experiment`, imports point one way."""

import graphlib

import grimp
import pytest

PACKAGE = "appliance.experiment"
# A part may import only those on the lines below its own.
LAYERS = [
    {"rehearsal"},
    {"plan", "render", "requests"},
    {"results"},
    {"templates", "text"},
]


@pytest.fixture(scope="module")
def imports():
    """What each module of the package imports from it."""
    graph = grimp.build_graph("appliance", cache_dir=None)
    modules = graph.find_descendants(PACKAGE)
    return {name: graph.find_modules_directly_imported_by(name) & modules for name in modules}


def part_of(module):
    return module.split(".")[2]


def test_a_part_imports_only_the_layers_below_it(imports):
    depth = {part: number for number, layer in enumerate(LAYERS) for part in layer}
    assert set(map(part_of, imports)) == depth.keys()
    pairs = {(part_of(name), part_of(to)) for name, imported in imports.items() for to in imported}
    assert {(part, to) for part, to in pairs if part != to and depth[part] >= depth[to]} == set()


def test_no_modules_import_each_other_in_a_circle(imports):
    assert set(graphlib.TopologicalSorter(imports).static_order()) == imports.keys()
