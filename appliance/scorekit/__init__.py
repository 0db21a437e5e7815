"""scorekit: what the scorers and candidates of a Receipt Appliance climb have in common.

Copy this file beside a program, as scorekit.py. It needs Python 3.9 and nothing but the standard library.
Leave it unchanged: a review shows the signer's own copy as one line, and any other in full.

A scorer calls `score` and `report`. `join` and `jackknife` are the two halves of `score`.
A candidate calls `read_rows`, `seed` and `write_answers`.
"""

from __future__ import annotations

import csv
import json
import math
import os
import re
import sys
import unicodedata
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import cache
from itertools import accumulate, groupby, islice
from typing import Any, NamedTuple

LABELS, ANSWERS, OUTPUT = "/data/test.csv", "/answers/answers.csv", "/output/answers.csv"
BLOCKS = 100

_LARGEST = 1e100  # Sums of squares of such numbers are still finite.
_LONGEST_ROW = 1 << 20
_FAULTS_SHOWN = 20
_CELLS_SAMPLED = 1_000_000
_CONSTANTS_TRIED = 100
_SET_FORM = (
    ". If the file is in another form, say so in each program that reads the data set (scorer, baseline and "
    'candidate), as in FORM = scorekit.Form(separator=";", decimal=",")'
)

# `str`, `float`, `int`, or any function that reads a cell and raises ValueError if it cannot.
Parse = Callable[[str], Any]
Complain = Callable[[str], object]
# A metric of the user's own: function(labels, answers).
Function = Callable[[list[Any], list[Any]], float]
# For each unit, the positions of its rows.
Units = Sequence[Sequence[int]]
# A metric on the whole set, and without each unit in turn.
Figures = tuple[float, list[float]]


# Files


class Form(NamedTuple):
    """How a CSV file is written. Nothing is guessed: a file in another form is refused by its line."""

    separator: str
    decimal: str


PLAIN = Form(separator=",", decimal=".")


def _parser(kind: Parse, form: Form) -> Parse:
    mark = re.escape(form.decimal)
    is_damaged = re.compile("[\0\r\n\ufffd]").search
    as_whole = re.compile(rf"(-?[0-9]+)(?:{mark}00?)?").fullmatch  # Spreadsheets and pandas write 1 as 1.0.
    is_number = re.compile(rf"[-+]?(?:[0-9]+(?:{mark}[0-9]*)?|{mark}[0-9]+)(?:[eE][-+]?[0-9]+)?").fullmatch

    def word(cell: str) -> str:
        if cell in ("", "#N/A"):
            raise ValueError("is missing")
        if is_damaged(cell):
            raise ValueError("is not UTF-8, or has a NUL or a line break, as when a quote is left open")
        found = form.decimal in cell and as_whole(cell)
        return found[1] if found else unicodedata.normalize("NFC", cell)

    def number(cell: str) -> float:
        if not is_number(cell):
            raise ValueError(f"should be a number such as 1234{form.decimal}5")
        if abs(value := float(cell.replace(form.decimal, "."))) > _LARGEST:
            raise ValueError("is too large")
        return value

    def whole(cell: str) -> int:
        if len(cell) > 4000 or not (found := as_whole(cell)):
            raise ValueError("should be a whole number such as 1234")
        return int(found[1])

    return word if kind is str else number if kind is float else whole if kind is int else kind


def _cells(path: str, form: Form, complain: Complain, most_lines: float) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not blank, and the line on which it starts. Memory is bounded, whatever the file."""
    start, room = 1, _LONGEST_ROW

    def lines(read: Callable[[int], str]) -> Iterator[str]:
        nonlocal room
        while line := read(room + 1):
            room -= len(line)
            if room < 0 or start > most_lines:
                raise csv.Error("the row is far too long" if room < 0 else "the file has far too many lines")
            yield line

    try:
        with open(path, newline="", encoding="utf-8-sig", errors="replace") as file:
            reader = csv.reader(lines(file.readline), delimiter=form.separator, skipinitialspace=True)
            for row in reader:
                if any(cells := [cell.strip() for cell in row]):
                    yield start, cells
                start, room = reader.line_num + 1, _LONGEST_ROW
    except csv.Error as error:
        complain(f"{path}, line {start}: {error}")
    except OSError as error:
        complain(f"{path} cannot be read: {error.strerror}")


def _rows(
    path: str,
    columns: Sequence[tuple[str, Parse]],
    form: Form,
    complain: Complain,
    most_lines: float = math.inf,
    advice: str = _SET_FORM,
) -> Iterator[tuple[int, list[Any]]]:
    """Each row's line and values. A value that cannot be read is None, once `complain` has been told.

    `advice` is added to a fault that another form would explain.
    """
    rows = _cells(path, form, complain, most_lines)
    line, header = next(rows, (1, []))
    names = [name.lower() for name in header]
    if lacking := [name for name, _ in columns if names.count(name.lower()) != 1]:
        complain(
            f"{path}, line {line}: the header should name {lacking[0]!r} once, in UTF-8 and with "
            f"{form.separator!r} between cells, but it is {header!r:.200}{advice * (len(header) == 1)}"
        )
        return
    wanted = [(name, names.index(name.lower()), _parser(kind, form)) for name, kind in columns]
    width = max(place for place, name in enumerate(names) if name) + 1
    for line, cells in rows:
        # Cells under no name, as when 987,5 is split in two. A table's own unnamed columns come first.
        if len(cells) > width and any(cells[width:]):
            complain(f"{path}, line {line}: {cells!r:.200} has more cells than the header")
            continue
        values = []
        for name, place, parse in wanted:
            cell = cells[place] if place < len(cells) else ""
            try:
                values.append(parse(cell))
            except ValueError as error:
                hint = advice if form.decimal not in cell and re.fullmatch(r"-?\d+[.,]\d+", cell) else ""
                complain(f"{path}, line {line}: the {name} {cell[:60]!r} {error!s:.200}{hint}")
                values.append(None)
        yield line, values


def read_rows(path: str, columns: Mapping[str, Parse], form: Form = PLAIN) -> list[dict[str, Any]]:
    """The named columns of a CSV file, as in {"id": str, "x": float}. A fault ends the program."""
    return [dict(zip(columns, values)) for _, values in _rows(path, list(columns.items()), form, sys.exit)]


def _answer_rows(
    path: str, columns: Sequence[tuple[str, Parse]], complain: Complain, most_rows: int
) -> Iterable[tuple[int, list[Any]]]:
    # A link could lead to the labels, and a pipe might never end.
    if os.path.islink(path) or not os.path.isfile(path):
        complain(f"{path} is missing, or is not a plain file")
        return []
    return _rows(path, columns, PLAIN, complain, most_lines=3 * most_rows + 1000, advice="")


def read_answers(path: str, columns: Mapping[str, Parse], most_rows: int) -> list[dict[str, Any]]:
    """As `read_rows`, for a candidate's file that has no ids. A fault raises ValueError, naming the line."""

    def refuse(fault: str) -> None:
        raise ValueError(fault)

    rows: list[dict[str, Any]] = []
    for line, values in _answer_rows(path, list(columns.items()), refuse, most_rows):
        if len(rows) == most_rows:
            refuse(f"{path}, line {line}: there should be at most {most_rows} rows")
        rows.append(dict(zip(columns, values)))
    return rows


def write_answers(header: Sequence[str], rows: Iterable[Iterable[object]], path: str = OUTPUT) -> None:
    """Write a candidate's answers in the form that `join` reads."""
    with open(path, "w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(header)
        writer.writerows(rows)


@cache
def seed() -> int:
    """This run's seed, from stdin. The candidate and the scorer get the same one."""
    return int(json.load(sys.stdin)["seed"])


# Columns that say which rows belong together


def other_columns(path: str, form: Form, scored: Iterable[str]) -> dict[str, list[str]]:
    """The cells of each named column but `id` and the `scored`. Of a huge table, only the first rows."""
    rows = (cells for _, cells in _cells(path, form, lambda fault: None, math.inf))
    header, known = next(rows, []), {"", "id", *(name.lower() for name in scored)}
    places = {name: place for place, name in enumerate(header) if name.lower() not in known}
    columns: dict[str, list[str]] = {name: [] for name in places}
    for cells in islice(rows, _CELLS_SAMPLED // len(places) if places else 0):
        for name, place in places.items():
            if place < len(cells) and cells[place]:
                columns[name].append(cells[place])
    return columns


_NAMES_A_GROUP = re.compile(
    r"(?i:(patient|subject|participant|person|user|customer|speaker|group|cluster)[ _.-]?(id|no|nr|number)?)"
    r"|(?i:.*[ _.-]id)|.*[a-z]I[Dd]"
).fullmatch


def is_group_like(name: str, cells: Sequence[str]) -> bool:
    """Whether a column has many values with several rows each, and is no measurement."""
    sizes = sorted(Counter(cells).values())
    is_named = bool(_NAMES_A_GROUP(name))
    # The commonest value is left out, since it may only mean "unknown".
    if len(sizes) < (4 if is_named else 10) or 2 * sizes.count(1) > sum(sizes[:-1]):
        return False
    numbers = [cell for cell in set(cells) if re.fullmatch(r"[-+]?[0-9.,]+([eE][-+]?[0-9]+)?", cell)]
    if is_named or 2 * len(numbers) < len(sizes):
        return True
    if not all(re.fullmatch(r"[0-9]+([.,]0+)?", cell) for cell in numbers):
        return False
    # Ages repeat as patients' numbers do, but they neither come in runs nor have the same number of rows.
    is_in_runs = sum(1 for _ in groupby(cells)) <= 1.1 * len(sizes)
    return is_in_runs or sizes[len(sizes) // 10] == sizes[-1] <= len(sizes)


def _refuse_unnamed_group(path: str, form: Form, column: str) -> None:
    for name, cells in other_columns(path, form, [column]).items():
        if is_group_like(name, cells):
            sys.exit(
                f"{path}: the column {name!r:.60} has {len(set(cells))} values in {len(cells)} rows, as if "
                "rows belong together, and then luck could be confirmed as a gain. If they do, set "
                f"GROUP = {name!r:.60} in the scorer (group= of scorekit.score). If they do not, pass "
                "independent=True to scorekit.score"
            )


# Joining answers to labels


class Items(NamedTuple):
    """In the order of the labels' file. An item with no usable answer has None."""

    labels: list[Any]
    answers: list[Any]
    groups: list[str] | None

    @property
    def answered(self) -> float:
        return sum(answer is not None for answer in self.answers) / len(self.answers)


def _say(words: str) -> None:
    print(words, file=sys.stderr)


def _drop_misspelt(labels: Sequence[str], answers: list[Any], complain: Complain) -> None:
    """Counted as merely wrong, such answers would make a sound method look weak, and easy to beat."""

    def folded(word: str) -> str:
        return "".join(word.casefold().split())

    known = set(labels)
    spellings = {folded(label): label for label in sorted(known)}
    misspelt = {each for each in set(answers) - known if each is not None and folded(each) in spellings}
    for each in sorted(misspelt):
        complain(
            f"the answer {each[:60]!r} differs from the label {spellings[folded(each)][:60]!r} only in case "
            "or spacing, so it counts as no answer. Spell them alike, in the training data too"
        )
    answers[:] = [None if each in misspelt else each for each in answers]


def join(
    column: str,
    parse: Parse = str,
    *,
    answer: tuple[str, Parse] | None = None,
    group: str | None = None,
    independent: bool = False,
    form: Form = PLAIN,
    labels: str = LABELS,
    answers: str = ANSWERS,
) -> Items:
    """Each label in `column`, with the answer that has its id.

    `answer` is the answers' column and how to read it, if these are not as for the labels. `group` and `form`
    describe the labels' file: answers are always in the PLAIN form. A fault in the labels ends the scorer.
    One in the answers only loses items, since a scorer that kept crashing would suspend the climb.
    With no `group`, a column that looks like one is a fault, unless the rows are said to be `independent`.
    """
    places: dict[str, int] = {}
    truths: list[Any] = []
    groups: list[str] = []
    columns: list[tuple[str, Parse]] = [("id", str), (column, parse)]
    for line, values in _rows(labels, [*columns, (group, str)] if group else columns, form, sys.exit):
        if values[0] in places:
            sys.exit(f"{labels}, line {line}: the id {values[0][:60]!r} comes twice")
        places[values[0]] = len(truths)
        truths.append(sys.intern(values[1]) if parse is str else values[1])
        if group:
            groups.append(sys.intern(values[2]))
    if not places:
        sys.exit(f"{labels} has no items")
    if not (group or independent):
        _refuse_unnamed_group(labels, form, column)

    faults = 0

    def complain(fault: str) -> None:
        nonlocal faults
        faults += 1
        if faults <= _FAULTS_SHOWN:
            _say(fault)

    given: list[Any] = [None] * len(truths)
    seen = bytearray(len(truths))
    for line, (item, value) in _answer_rows(answers, [columns[0], answer or columns[1]], complain, len(seen)):
        if (place := places.get(item)) is None:
            if item is not None:
                complain(f"{answers}, line {line}: no item has the id {item[:60]!r}")
        elif seen[place]:
            complain(f"{answers}, line {line}: the id {item[:60]!r} comes twice, so it has no answer")
            given[place] = None
        else:
            given[place], seen[place] = sys.intern(value) if type(value) is str else value, True
    if parse is str and not answer:
        _drop_misspelt(truths, given, complain)
    if lost := [item for item, place in places.items() if given[place] is None]:
        _say(f"{len(lost)} of {len(given)} items have no usable answer, such as the ids {lost[:5]!r:.200}")
    return Items(truths, given, groups if group else None)


# Metrics. Each built-in one counts a missing answer as a wrong one.


class Metric(NamedTuple):
    """A built-in metric, which leaves out every unit in one pass. `parse` and `answer` say what it reads.

    `best_constant` gives, from the labels, the one answer that does best if every item gets it.
    """

    figures: Callable[[Sequence[Any], Sequence[Any], Units], Figures]
    parse: Parse = str
    answer: tuple[str, Parse] | None = None
    best_constant: Callable[[Sequence[Any]], Any] = lambda labels: Counter(labels).most_common(1)[0][0]


def _ratio(tops: Sequence[float], bottoms: Sequence[float], units: Units) -> Figures:
    """sum(tops) / sum(bottoms), or 0 where there is nothing to divide by."""

    def sums(values: Sequence[float]) -> list[float]:
        # The parts before and after a unit are added: taking a huge part from the total would lose the rest.
        parts = [math.fsum(values[row] for row in unit) for unit in units]
        before, after = [0.0, *accumulate(parts)], [0.0, *accumulate(reversed(parts))]
        return [before[-1], *(one + other for one, other in zip(before, reversed(after[:-1])))]

    whole, *without = (top / bottom if bottom else 0.0 for top, bottom in zip(sums(tops), sums(bottoms)))
    return whole, without


def _accuracy(labels: Sequence[Any], answers: Sequence[Any], units: Units) -> Figures:
    return _ratio([label == answer for label, answer in zip(labels, answers)], [1] * len(labels), units)


def _balanced_accuracy(labels: Sequence[Any], answers: Sequence[Any], units: Units) -> Figures:
    sizes = Counter(labels)
    hits = Counter(label for label, answer in zip(labels, answers) if label == answer)
    total = math.fsum(hits[label] / size for label, size in sizes.items())
    without = []
    for unit in units:
        own_hits = Counter(labels[row] for row in unit if labels[row] == answers[row])
        change, classes = 0.0, len(sizes)
        for label, size in Counter(labels[row] for row in unit).items():
            # A class that lies wholly in this unit is left out with it.
            left = sizes[label] - size
            change += ((hits[label] - own_hits[label]) / left if left else 0.0) - hits[label] / sizes[label]
            classes -= not left
        without.append((total + change) / classes)
    return total / len(sizes), without


def _members(labels: Sequence[Any], positive: object) -> list[bool]:
    if not any(members := [label == positive for label in labels]):
        raise ValueError(f"no label is {positive!r}: they are {sorted(set(labels), key=str)[:10]!r:.200}")
    return members


def _of_one_class(positive: object, of_labels: int, of_answers: int) -> Metric:
    """The class's right answers, over a weighted mean of how often it is the label and the answer."""

    def figures(labels: Sequence[Any], answers: Sequence[Any], units: Units) -> Figures:
        real = _members(labels, positive)
        said = [not member if answer is None else answer == positive for member, answer in zip(real, answers)]
        tops = [(of_labels + of_answers) * (one and other) for one, other in zip(real, said)]
        return _ratio(tops, [of_labels * one + of_answers * other for one, other in zip(real, said)], units)

    return Metric(figures, best_constant=lambda labels: positive)


def recall(positive: object) -> Metric:
    return _of_one_class(positive, of_labels=1, of_answers=0)


def precision(positive: object) -> Metric:
    return _of_one_class(positive, of_labels=0, of_answers=1)


def f1(positive: object) -> Metric:
    return _of_one_class(positive, of_labels=1, of_answers=1)


def auc(positive: object) -> Metric:
    """The area under the ROC curve, from the answers' column p_POSITIVE. A tie counts as half."""

    def twice_below(values: Iterable[float], others: Sequence[float]) -> int:
        return sum(bisect_left(others, value) + bisect_right(others, value) for value in values)

    def figures(labels: Sequence[Any], answers: Sequence[Any], units: Units) -> Figures:
        real = _members(labels, positive)
        if all(real):
            raise ValueError(f"every label is {positive!r}, and AUC needs two classes")

        def ranked(rows: Iterable[int], member: bool) -> list[float]:
            worst = -math.inf if member else math.inf
            return sorted(worst if answers[r] is None else answers[r] for r in rows if real[r] == member)

        highs, lows = ranked(range(len(real)), True), ranked(range(len(real)), False)
        wins, without = twice_below(highs, lows), []
        for unit in units:
            own_highs, own_lows = ranked(unit, True), ranked(unit, False)
            lost = twice_below(own_highs, lows) - twice_below(own_highs, own_lows)
            lost += 2 * len(highs) * len(own_lows) - twice_below(own_lows, highs)
            pairs = (len(highs) - len(own_highs)) * (len(lows) - len(own_lows))
            # With a class gone, no method is better than chance.
            without.append((wins - lost) / (2 * pairs) if pairs else 0.5)
        return wins / (2 * len(highs) * len(lows)), without

    return Metric(figures, answer=(f"p_{positive}", float), best_constant=lambda labels: 0.0)


def _errors(labels: Sequence[float], answers: Sequence[float | None]) -> list[float]:
    """A missing answer is off by the labels' whole range, so that any answer within it does better."""
    missing = max(labels) - min(labels) or max(abs(labels[0]), 1.0)
    return [missing if answer is None else abs(answer - label) for label, answer in zip(labels, answers)]


def _mae(labels: Sequence[Any], answers: Sequence[Any], units: Units) -> Figures:
    return _ratio(_errors(labels, answers), [1] * len(labels), units)


def _rmse(labels: Sequence[Any], answers: Sequence[Any], units: Units) -> Figures:
    whole, without = _ratio([error * error for error in _errors(labels, answers)], [1] * len(labels), units)
    return math.sqrt(whole), [math.sqrt(value) for value in without]


accuracy, balanced_accuracy = Metric(_accuracy), Metric(_balanced_accuracy)
mae, rmse = Metric(_mae, float), Metric(_rmse, float)


def _own_figures(function: Function, labels: Sequence[Any], answers: Sequence[Any], units: Units) -> Figures:
    """Not numbers, if the answers leave the function without a value."""

    def without(unit: Iterable[int]) -> float:
        gone = set(unit)
        kept = [row for row in range(len(labels)) if row not in gone]
        value = float(function([labels[row] for row in kept], [answers[row] for row in kept]))
        if not math.isfinite(value):
            raise ValueError(f"it came to {value}")
        return value

    try:
        if any(answer is None for answer in answers):
            raise ValueError("it needs an answer to every item")
        return without(()), [without(unit) for unit in units]
    except Exception as error:  # Whatever hostile answers make it raise.
        _say(f"The metric {getattr(function, '__name__', 'function')} has no value: {error!r:.300}")
        return math.nan, [math.nan] * len(units)


def _are_classes(metric: Metric | Function, labels: Sequence[Any]) -> bool:
    if isinstance(metric, Metric):
        return metric.parse is str
    return all(isinstance(label, str) or hasattr(label, "__index__") for label in labels)


def _over_constant(metric: Metric | Function, labels: Sequence[Any], answers: Sequence[Any]) -> float:
    """The metric, less the best that it gives to one answer for every item."""

    def whole(given: Sequence[Any]) -> float:
        if isinstance(metric, Metric):
            return metric.figures(labels, given, [range(1), range(1, len(labels))])[0]
        try:
            return math.nan if None in given else float(metric(list(labels), list(given)))
        except Exception:  # As a correlation does for a constant.
            return math.nan

    if isinstance(metric, Metric):
        constants = [metric.best_constant(labels)]
    else:
        # Of many classes, the commonest and the rarest. With the first answer, no constant is above 0.
        ranked, half = [label for label, _ in Counter(labels).most_common()], _CONSTANTS_TRIED // 2
        constants = list(dict.fromkeys([*ranked[:half], *ranked[-half:], answers[0]]))
    own, others = whole(answers), (whole([constant] * len(labels)) for constant in constants)
    return own - max(filter(math.isfinite, others), default=own)


# The jackknife


def _interleaved(labels: Sequence[Hashable]) -> list[int]:
    """The rows in order of their relative position within their own class."""
    sizes = Counter(labels)
    passed = dict.fromkeys(sizes, 0)
    positions = []
    for label in labels:
        positions.append((passed[label] + 0.5) / sizes[label])
        passed[label] += 1
    return sorted(range(len(labels)), key=positions.__getitem__)


def _is_sorted(labels: Sequence[Any]) -> bool:
    """Whether numbers only rise or only fall, as fewer than one shuffle in a billion would leave them."""
    if not all(isinstance(label, (int, float)) for label in labels):
        return False
    if sorted(labels) not in (list(labels), list(labels)[::-1]):
        return False
    ties = math.fsum(math.lgamma(size + 1) for size in Counter(labels).values())
    return math.lgamma(len(labels) + 1) - ties > math.log(2e9)


def _units(rows: Sequence[int], groups: Sequence[Hashable] | None) -> Units:
    if groups is None:
        # Blocks are consecutive, so that neighbours in a time series are left out together.
        count = min(BLOCKS, len(rows))
        return [rows[len(rows) * block // count : len(rows) * (block + 1) // count] for block in range(count)]
    members: dict[Hashable, list[int]] = {}
    for row in rows:
        members.setdefault(groups[row], []).append(row)
    return list(members.values())


def jackknife(
    metric: Metric | Function,
    labels: Sequence[Any],
    answers: Sequence[Any],
    groups: Sequence[Hashable] | None = None,
    *,
    in_time_order: bool = False,
) -> list[float]:
    """One value for each independent unit, whose mean is the metric on the whole set.

    The units are the groups, or else 100 blocks of rows. They depend on the labels and groups alone, so that
    two methods' lists pair up. Classes are first spread evenly through the rows; for a function of your own,
    labels are classes if they are strings, whole numbers or booleans. Raises ValueError if the labels or
    groups cannot be scored, as with numbers that are sorted and are not said to be `in_time_order`.
    """
    if len(answers) != len(labels) or (groups is not None and len(groups) != len(labels)):
        raise ValueError("there should be one answer, and one group if any, for each label")
    are_classes = _are_classes(metric, labels)
    if groups is None and not (are_classes or in_time_order) and _is_sorted(labels):
        raise ValueError(
            "the rows are sorted by their label. A closing would take them for a time series, and could miss "
            "a real gain. Shuffle the rows, or, if this is their order in time, pass in_time_order=True to "
            "scorekit.score"
        )
    units = _units(_interleaved(labels) if are_classes else range(len(labels)), groups)
    if len(units) < 2:
        raise ValueError(f"there should be at least two {'items' if groups is None else 'groups'}")
    if isinstance(metric, Metric):
        whole, without = metric.figures(labels, answers, units)
    else:
        whole, without = _own_figures(metric, labels, answers, units)
    shifts = [value - whole for value in without]
    centre = math.fsum(shift / len(units) for shift in shifts)
    return [whole + (len(units) - 1) * (centre - shift) for shift in shifts]


# Scoring


def score(
    column: str,
    metrics: Mapping[str, Metric | Function],
    *,
    group: str | None = None,
    independent: bool = False,
    in_time_order: bool = False,
    form: Form = PLAIN,
    parse: Parse = str,
    labels: str = LABELS,
    answers: str = ANSWERS,
) -> dict[str, Any]:
    """A gauge for each metric, and `answered`: the share of items with a usable answer.

    If the first metric is of classes, `over_constant` is its lead over the best constant answer.
    `parse` reads labels and answers for functions of your own. Other options are `join`'s and `jackknife`'s.
    """
    joined: dict[object, Items] = {}
    gauges: dict[str, Any] = {}
    for name, metric in metrics.items():
        kind, answer = (metric.parse, metric.answer) if isinstance(metric, Metric) else (parse, None)
        if (items := joined.get((kind, answer))) is None:
            items = joined[kind, answer] = join(
                column,
                kind,
                answer=answer,
                group=group,
                independent=independent,
                form=form,
                labels=labels,
                answers=answers,
            )
            if kind is str and not answer and (unused := sorted(set(items.labels) - set(items.answers))):
                _say(f"Labels that no answer gives, and that may be spelt another way: {unused[:10]!r:.300}")
        try:
            gauges[name] = jackknife(metric, *items, in_time_order=in_time_order)
        except ValueError as error:
            sys.exit(f"{labels}: {error}")
        if len(gauges) == 1 and _are_classes(metric, items.labels):
            gauges["over_constant"] = _over_constant(metric, items.labels, items.answers)
    answered = [None not in row for row in zip(*(items.answers for items in joined.values()))]
    return {**gauges, "answered": sum(answered) / len(answered)}


def report(gauges: Mapping[str, Any], message: str | None = None) -> None:
    """Print the gauges for the worker. Each is a number, a list, or None if the answers give it no value.

    `message` reaches the agent if the plan has `feedback = true`.
    """

    def plain(value: Any) -> float | list[float] | None:
        if value is None:
            return None
        if hasattr(value, "__iter__"):
            values = [float(each) for each in value]
            return values if all(map(math.isfinite, values)) else None
        return float(value) if math.isfinite(value) else None

    result: dict[str, object] = {"gauges": {name: plain(value) for name, value in gauges.items()}}
    print(json.dumps(result if message is None else {**result, "message": message}))
