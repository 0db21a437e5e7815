"""The small working climbs that `climb init` writes. Their programs and plans stand beside this file."""

import math
import secrets
import string
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from random import Random
from typing import Literal

from appliance import scorekit
from appliance.core.canonical import digest_bytes, digest_value
from appliance.core.codes import ApplianceError
from appliance.home.tree import BadTree, snapshot

Kind = Literal["classify", "regress", "speed", "exact"]

# The route that their plans name, and what it is made of where the appliance lacks it.
ROUTE, IMAGE, ARGV = "python", "appliance-python:local", ["/usr/bin/python3", "/input/main.py"]

_SOURCES = Path(__file__).parent
_PUBLIC = """\
# This data is made up, so what candidates print is published. For real data, remove the next two lines.
public = true
made_up = "{digest}\""""
_MAX_MADE_UP_BYTES = 1 << 20


def _csv(header: str, rows: Iterable[Sequence[object]]) -> str:
    return "".join(f"{','.join(map(str, row))}\n" for row in [[header], *rows])


def _test_files(features: str, label: str, items: Sequence[Sequence[object]]) -> dict[str, str]:
    """Each item ends in its label."""
    return {
        "inputs/test.csv": _csv(f"id,{features}", ((n, *item[:-1]) for n, item in enumerate(items))),
        "labels/test.csv": _csv(f"id,{label}", ((n, item[-1]) for n, item in enumerate(items))),
    }


def _points(rng: Random) -> dict[str, str]:
    def point() -> tuple[float, float, str]:
        x, y = round(rng.uniform(0, 100), 3), round(rng.uniform(0, 100), 3)
        return x, y, "high" if rng.gauss(x + y, 8) > 100 else "low"

    train, test = ([point() for _ in range(count)] for count in (200, 400))
    return {"inputs/train.csv": _csv("x,y,label", train), **_test_files("x,y", "label", test)}


def _curve(rng: Random) -> dict[str, str]:
    def point() -> tuple[float, float]:
        x = round(rng.uniform(0, 100), 6)
        return x, round(rng.gauss(100 + 40 * math.sin(x / 15), 10), 2)

    train, test = ([point() for _ in range(count)] for count in (400, 800))
    return {"inputs/train.csv": _csv("x,value", train), **_test_files("x", "value", test)}


def _numbers(rng: Random) -> dict[str, str]:
    """Primes, which are the slow ones, and products and squares of primes, which catch an early stop."""

    def prime(low: int, high: int) -> int:
        while True:
            whole = rng.randrange(low, high)
            if all(whole % divisor for divisor in range(2, math.isqrt(whole) + 1)):
                return whole

    items = []
    for _ in range(12):
        large, small, other = prime(800_000, 1_000_000), prime(2000, 20_000), prime(2, 20_000)
        items += [(large, large), (small * small, small), (small * other, min(small, other))]
    rng.shuffle(items)
    return _test_files("number", "factor", items)


_DATA: dict[Kind, Callable[[Random], dict[str, str]]] = {
    "classify": _points,
    "regress": _curve,
    "speed": _numbers,
}


def _files(kind: Kind | None, seed: int) -> dict[str, str]:
    source = _SOURCES / (kind or "plain")
    programs = {"scorer": source / "scorer.py", "candidate": _SOURCES / (kind or "classify") / "candidate.py"}
    if kind in _DATA:
        programs["baseline"] = programs["candidate"]
    files = {}
    for role, program in programs.items():
        files[f"{role}/main.py"] = program.read_text("utf-8")
        # Byte for byte, so that a review knows it.
        files[f"{role}/scorekit.py"] = Path(scorekit.__file__).read_bytes().decode()
    for path in source.glob("dataset/*/*.csv"):
        files[path.relative_to(source).as_posix()] = path.read_text("utf-8")
    # Each has a generator of its own, so that neither the public name nor the open set gives the sealed away.
    name = f"{kind}-{Random(f'name {seed}').randbytes(4).hex()}"
    if kind in _DATA:
        for folder in ("dataset", "sealed"):
            drawn = _DATA[kind](Random(f"{folder} {seed}"))
            files |= {f"{folder}/{path}": text for path, text in drawn.items()}
    open_set = {
        path.removeprefix("dataset/"): digest_bytes(text.encode())
        for path, text in files.items()
        if path.startswith("dataset/")
    }
    public = _PUBLIC.format(digest=digest_value(open_set))
    plan = string.Template((source / "plan.toml").read_text("utf-8"))
    return files | {"plan.toml": plan.substitute(name=name, public=public)}


def is_made_up(folder: Path, digest: str) -> bool:
    """Whether the folder still holds just the data for which a template's plan gives `made_up = digest`."""
    try:
        files = snapshot(folder, max_bytes=_MAX_MADE_UP_BYTES)
    except BadTree:
        return False
    return digest_value({file.path: file.digest for file in files}) == digest


def write_template(target: Path, kind: Kind | None = None, seed: int | None = None) -> None:
    """Write a template into a new or empty folder.

    A kind's data and their names are drawn afresh unless a `seed` is given, because a sealed set can be used
    only once. With no kind it is always the same classifier, on the data set `example` and no sealed set.
    """
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise ApplianceError(f"{target} is not empty, and nothing in it was touched: name a new folder")
    for path, text in _files(kind, secrets.randbits(128) if seed is None else seed).items():
        (target / path).parent.mkdir(parents=True, exist_ok=True)
        (target / path).write_bytes(text.encode())
