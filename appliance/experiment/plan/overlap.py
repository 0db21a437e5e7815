"""Whether a sealed set shares items or groups with the open set, while both are still local folders."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from appliance import scorekit
from appliance.climb.overlap import overlap
from appliance.core.codes import Code, Refusal
from appliance.core.text import some
from appliance.home.items import fingerprint, places_holding
from appliance.home.training import USUAL_LABELS, training_tables

_NAMED_FILES = 10
# Only the scorer knows which column it scores. Classes are rightly the same in both sets.
_USUALLY_SCORED = (*USUAL_LABELS, "value")


@dataclass(frozen=True)
class SharedItems:
    """`refusal` is None if the sealed set is new enough. `unchecked` says where shared items could hide.

    `count` of its items are in the open set, and `in_training` are in a training table.
    """

    count: int
    in_training: int
    refusal: Refusal | None
    unchecked: list[str]


def find_shared_items(open_set: Path, sealed_set: Path, shared: list[str]) -> SharedItems:
    """The opening's check for overlap between two folders. `shared` is the plan's `sealed.shared`."""
    salt = os.urandom(32)
    prints = {folder: fingerprint(folder, shared, salt) for folder in (sealed_set, open_set)}
    found = overlap(prints[sealed_set], prints[open_set])
    tables = list(training_tables(sealed_set, open_set, shared, salt))
    unchecked = [
        f"the items inside {each.unsplit_count} of the files in {folder} ({', '.join(each.unsplit)}), "
        "which could not be split"
        for folder, each in prints.items()
        if each.unsplit_count
    ]
    if shared and not tables:
        unchecked.append(
            f"whether sealed items are also in {some(shared, _NAMED_FILES)}: nothing there is a table with "
            "the sealed inputs' columns and a label"
        )
    detail = None
    if not prints[sealed_set].items:
        detail = f"{sealed_set} has no items but the shared ones. Do not list what is scored in sealed.shared"
    elif found.is_too_much:
        ours, theirs = (
            some([*map(str, places_holding(folder, shared, salt, found.hashes))], _NAMED_FILES)
            for folder in (sealed_set, open_set)
        )
        detail = (
            f"{sealed_set} shares {found.count} items with {open_set}, so a winner could have learned "
            f"them by heart. They are in {ours} of {sealed_set}, and in {theirs} of {open_set}. Take them "
            "out of one set. If a file or a JSON array is meant to be in both and is not scored, as with a "
            "training set or a list of classes, list it in the plan's sealed.shared by its path under "
            'inputs/, as in shared = ["train.csv", "data.json/train", "*.json/classes"]'
        )
    elif table := next((each for each in tables if each.leak), None):
        detail = (
            f"the training data has {table.overlap.count} items of {sealed_set}, as in "
            f"{table.folder}/{table.leak}, so a winner could look up their labels. Take them out of it"
        )
    in_training = max((table.overlap.shared for table in tables), default=0)
    refusal = Refusal(Code.SEALED_SET_NOT_NEW, detail) if detail else None
    return SharedItems(found.shared, in_training, refusal, unchecked)


def _unscored_columns(table: Path) -> dict[str, list[str]]:
    """The columns that are no label, by name. The separator is guessed, since only the scorer knows it."""
    forms = (scorekit.Form(separator, ".") for separator in ",;\t|")
    columns = max((scorekit.other_columns(str(table), form, ()) for form in forms), key=len)
    if len(columns) < 2:
        return {}
    return {name.lower(): cells for name, cells in columns.items() if name.lower() not in _USUALLY_SCORED}


def shared_group_warnings(open_set: Path, sealed_set: Path) -> Iterator[str]:
    """A warning for each column of the labels that seems to name the same groups, such as patients."""
    for table in sorted((sealed_set / "labels").rglob("*.[ct]sv")):
        twin = open_set / table.relative_to(sealed_set)
        if not (table.is_file() and twin.is_file()):
            continue
        ours, theirs = _unscored_columns(table), _unscored_columns(twin)
        for name in sorted(ours.keys() & theirs.keys()):
            values = set(ours[name])
            shared = len(values.intersection(theirs[name]))
            if 2 * shared > len(values) and any(
                scorekit.is_group_like(name, t[name]) for t in (ours, theirs)
            ):
                yield (
                    f"{shared} of the {len(values)} values of {name!r:.60} in {table} are also in {twin}, so "
                    "a winner that only recognises these groups could be confirmed. That is fine only if the "
                    "numbering restarts in each set, or the claim is about these same groups. Otherwise "
                    "split the data by group, with each one wholly in one set"
                )
