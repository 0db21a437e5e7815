"""A Jupyter notebook as the lines of its cells, with its saved outputs folded.

Only a file that every reader takes the same way is read as a notebook. Besides the folded data, it leaves
out just what a run writes or ignores: cells' ids, execution counts and times.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from appliance.approval.lines import Line, numbered
from appliance.approval.screen import count
from appliance.core.canonical import digest_bytes, load_json
from appliance.core.model import Model
from appliance.core.units import format_size

MAX_NOTEBOOK_BYTES = 16 << 20
MAX_NOTEBOOK_LINES = 20_000
_TIME_FIELDS = r"iopub\.(execute_input|status\.(busy|idle))|shell\.execute_reply(\.started)?"


class _Cell(Model):
    cell_type: Literal["code", "markdown", "raw"]
    source: str
    metadata: dict[str, Any] = Field(default_factory=dict)
    outputs: list[Any] = Field(default_factory=list)
    attachments: dict[str, Any] = Field(default_factory=dict)
    id: Annotated[str, Field(max_length=64)] = ""
    execution_count: int | None = None

    @field_validator("source", mode="before")
    @classmethod
    def _join(cls, source: Any) -> Any:
        if not (isinstance(source, list) and all(isinstance(part, str) for part in source)):
            return source
        # Jupyter joins the parts with nothing, and a tool that puts a newline there would run other code.
        if any(part[-1:].splitlines() != [""] for part in source[:-1]):
            raise ValueError("a line is split in two")
        return "".join(source)


class _Notebook(Model):
    nbformat: Annotated[int, Field(ge=4, le=4)]
    nbformat_minor: int
    metadata: dict[str, Any]
    cells: Annotated[list[_Cell], Field(fail_fast=True, max_length=MAX_NOTEBOOK_LINES)]


@dataclass(frozen=True)
class Notebook:
    """`folded_bytes` is the size of the saved outputs, attachments and widget state, as JSON."""

    lines: list[Line]
    folded_bytes: int


def _digest(value: Any) -> str:
    return digest_bytes(json.dumps(value).encode())


def _is_timing(key: str, value: Any) -> bool:
    """Whether a cell's metadata is only the times of its last run."""
    return (
        key == "execution"
        and isinstance(value, dict)
        and all(re.fullmatch(_TIME_FIELDS, name) for name in value)
        and all(re.fullmatch(r"[-0-9T:.+Z]{1,40}", str(time)) for time in value.values())
    )


def _meta(metadata: dict[str, Any], scope: str) -> Iterator[Line]:
    for key, value in metadata.items():
        for line in numbered(json.dumps({key: value}, ensure_ascii=False)[1:-1]):
            yield Line(line.text, "meta", key=(scope, "meta", line.text))


def _fold(what: str, value: Any, sizes: list[int]) -> Iterator[Line]:
    if value:
        sizes.append(len(json.dumps(value)))
        yield Line(f"NOT SHOWN: {what}, {format_size(sizes[-1])}", "fold", key=(what, _digest(value)))


def _lines(notebook: _Notebook, folded_sizes: list[int]) -> Iterator[Line]:
    metadata = dict(notebook.metadata)
    widgets, kernel = metadata.pop("widgets", None), _digest(metadata.get("kernelspec"))
    yield from _meta(metadata, "")
    yield from _fold("the saved state of widgets", widgets, folded_sizes)
    for number, cell in enumerate(notebook.cells, 1):
        # Text that was approved as prose, under another kernel or with a tag that skips it, is new as code.
        scope = _digest([kernel, cell.cell_type, cell.metadata.get("tags")])
        yield Line(f"cell {number}, {cell.cell_type}", "heading", key=(scope,))
        yield from _meta(
            {key: each for key, each in cell.metadata.items() if not _is_timing(key, each)}, scope
        )
        for line in numbered(cell.source):
            yield replace(line, key=(scope, "source", line.text.removesuffix("\n")))
        yield from _fold(count(len(cell.attachments), "attachment"), cell.attachments, folded_sizes)
        yield from _fold(count(len(cell.outputs), "saved output"), cell.outputs, folded_sizes)


def read_notebook(data: bytes) -> Notebook:
    """Raises ValueError, with the cause, unless this is a notebook as Jupyter saves it."""
    notebook = _Notebook.parse(load_json(data))
    folded_sizes: list[int] = []
    try:
        lines = list(islice(_lines(notebook, folded_sizes), MAX_NOTEBOOK_LINES + 1))
    except RecursionError:
        raise ValueError("the JSON is nested too deeply") from None
    if len(lines) > MAX_NOTEBOOK_LINES:
        raise ValueError(f"its cells have more than {MAX_NOTEBOOK_LINES} lines")
    return Notebook(lines, sum(folded_sizes))
