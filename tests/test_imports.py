"""Imports point towards `core` and `climb`, which do no I/O."""

import ast
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import grimp
import pytest

PACKAGE = Path(__file__).parents[1] / "appliance"
PURE = {"core", "climb"}
FILES = PURE | {"home"}
CLIENT = FILES | {"trust", "ledger", "client"}
WORKER = FILES | {"trust", "ledger", "sandbox", "worker"}
# What each part may import directly. `cli` may import any.
MAY_IMPORT = {
    "core": set(),
    "scorekit": set(),
    "climb": PURE,
    "home": PURE,
    "trust": FILES,
    "ledger": FILES,
    "sandbox": FILES,
    "worker": WORKER,
    "admin": WORKER,
    "client": CLIENT,
    "approval": CLIENT | {"scorekit"},
    "evidence": CLIENT | {"experiment"},
    "experiment": CLIENT | {"sandbox", "scorekit"},
    "gateway": CLIENT | {"experiment"},
    "mcp": CLIENT | {"experiment"},
    "evaluators": CLIENT | {"experiment"},
}
# What `core` and `climb` may take from outside the package. Nothing in it opens a file or a socket for them.
COMPUTATION = {
    *("abc", "base64", "binascii", "bisect", "collections", "contextlib", "copy", "dataclasses", "datetime"),
    *("decimal", "enum", "fractions", "functools", "hashlib", "importlib", "itertools", "json", "math"),
    *(
        "array",
        "codecs",
        "operator",
        "numbers",
        "re",
        "statistics",
        "sys",
        "textwrap",
        "tomllib",
        "typing",
        "unicodedata",
        "urllib",
        "pydantic",
        "mpmath",
        "threading",
        "rfc8785",
    ),
}


@pytest.fixture(scope="module")
def graph():
    return grimp.build_graph("appliance", include_external_packages=True, cache_dir=None)


def modules_of(graph, part):
    return {name for name in graph.modules if f"{name}.".startswith(f"appliance.{part}.")}


def imports_of(graph, part):
    return {
        (name, to) for name in modules_of(graph, part) for to in graph.find_modules_directly_imported_by(name)
    }


def test_every_part_has_its_rule(graph):
    assert {name.split(".")[1] for name in graph.find_children("appliance")} == {*MAY_IMPORT, "cli"}


@pytest.mark.parametrize("part", MAY_IMPORT)
def test_a_part_imports_only_what_lies_below_it(graph, part):
    inside = {(name, to) for name, to in imports_of(graph, part) if to.startswith("appliance.")}
    assert {(name, to) for name, to in inside if to.split(".")[1] not in MAY_IMPORT[part] | {part}} == set()


@pytest.mark.parametrize("part", sorted(PURE))
def test_a_pure_part_imports_no_io(graph, part):
    assert {to for _, to in imports_of(graph, part) if not to.startswith("appliance")} <= COMPUTATION


@pytest.mark.parametrize("part", ["client", "gateway"])
def test_no_chain_of_imports_leads_back_to_its_start(graph, part):
    """The graph has the imports inside functions, and those for the type checker alone."""
    TopologicalSorter(
        {name: graph.find_modules_directly_imported_by(name) for name in modules_of(graph, part)}
    ).prepare()


def test_scorekit_is_one_file_that_needs_only_the_standard_library(graph):
    assert modules_of(graph, "scorekit") == {"appliance.scorekit"}
    assert {to for _, to in imports_of(graph, "scorekit")} <= sys.stdlib_module_names


@pytest.mark.parametrize("part", ["client", "gateway", "evidence", "mcp", "evaluators"])
def test_no_chain_of_imports_leads_from_outside_the_worker_to_the_engine_or_the_ledger(graph, part):
    reached = {to for name in modules_of(graph, part) for to in graph.find_upstream_modules(name)}
    barred = {"docker", "sqlalchemy", "sqlite3", "appliance.ledger.store"}
    assert (
        reached & barred.union(*(modules_of(graph, each) for each in ("sandbox", "worker", "admin"))) == set()
    )


def test_the_client_needs_no_module_that_only_unix_has(graph):
    reached = {to for name in modules_of(graph, "client") for to in graph.find_upstream_modules(name)}
    assert reached & {"fcntl", "pwd", "grp", "resource", "termios", "inotify_simple"} == set()


def test_the_worker_loads_nothing_that_its_image_lacks():
    code = "import sys, appliance.cli.serve, appliance.worker.service, appliance.sandbox.docker\n"
    code += "print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "docker" in loaded
    assert loaded & {"httpx", "fastapi", "uvicorn", "mcp", "jinja2"} == set()


def test_the_evaluators_load_no_optimiser():
    code = "import sys; from appliance.evaluators import *; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "appliance.evaluators" in loaded
    assert loaded & {"openevolve", "gepa", "optuna"} == set()


def calls_of(method):
    """The modules that call a method of this name."""
    return {
        path.relative_to(PACKAGE).as_posix()
        for path in PACKAGE.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr == method
    }


def test_only_the_boundary_spends_and_in_the_worker_only_it_is_leased_a_sandbox():
    assert calls_of("spend") == calls_of("lease") == {"worker/boundary.py"}


def test_only_its_back_end_knows_the_engine(graph):
    ours = modules_of(graph, "sandbox.docker")
    assert graph.find_modules_that_directly_import("docker") <= ours
    users = {user for name in ours for user in graph.find_modules_that_directly_import(name)}
    assert users - ours == {"appliance.sandbox.backend"}
