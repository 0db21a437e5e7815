"""Pairing answers with labels. `climb init` writes this into each scorer that imports it."""

import os
import sys
from typing import Any

from appliance.experiment.starters.rows import Parse, read_rows, word

LABELS, ANSWERS = "/data/test.csv", "/answers/answers.csv"


def match(column: str, parse: Parse) -> list[tuple[Any, Any]]:
    """Each label, with the answer that has its id, or None.

    A fault in the labels fails the scorer. One in the answers only loses items: a scorer that kept crashing
    on them would suspend the climb.
    """
    labels: dict[str, Any] = {}
    for place, row in read_rows(LABELS, {"id": word, column: parse}):
        if row["id"] in labels:
            sys.exit(f"{place}: the id {row['id']!r} comes twice")
        if row["id"].lower() == "total":
            sys.exit(f"{place}: {row['id']!r} looks like a sum, not an item; delete the row")
        labels[row["id"]] = row[column]
    if not labels:
        sys.exit(f"{LABELS} has no items")

    answers: dict[str, Any] = {}
    faults: list[str] = []
    if not os.path.isfile(ANSWERS) or os.path.getsize(ANSWERS) > 1_000_000 + 200 * len(labels):
        faults.append(f"{ANSWERS} is missing, or far too long")
    else:
        for place, row in read_rows(ANSWERS, {"id": word, column: parse}, faults.append):
            if (item := row["id"]) not in labels:
                faults.append(f"{place}: no item has the id {item[:60]!r}")
            elif item in answers:
                faults.append(f"{place}: the id {item!r} comes twice, so it counts as wrong")
            answers[item] = None if item in answers else row[column]
    for fault in faults[:20]:
        print(fault, file=sys.stderr)
    if lost := [item for item in labels if answers.get(item) is None]:
        print(f"Items with no usable answer: {len(lost)}, such as the ids {lost[:5]}", file=sys.stderr)
    return [(label, answers.get(item)) for item, label in labels.items()]
