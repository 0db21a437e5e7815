"""Checks a Golomb ruler: whole-numbered marks, no two pairs of which are the same distance apart.

The answers, at /answers, are hostile data: parse them, and never import, unpickle or run them. What goes to
stderr is shown by `climb rehearse`, and in the appliance only to the admin, by `appliance scorer-log`.
"""

import itertools
import sys

import scorekit

MARKS, ANSWER = 10, "/answers/ruler.csv"


def read_marks() -> list[int]:
    marks = [row["mark"] for row in scorekit.read_answers(ANSWER, {"mark": int}, most_rows=MARKS)]
    if len(marks) != MARKS or not all(0 <= mark <= 10**9 for mark in marks):
        raise ValueError(f"{ANSWER} should have {MARKS} marks, each from 0 to 10^9")
    return marks


def length(marks: list[int]) -> int:
    distances = [abs(one - other) for one, other in itertools.combinations(marks, 2)]
    if repeated := [distance for distance in distances if distances.count(distance) > 1]:
        raise ValueError(f"{ANSWER}: two pairs of marks are {repeated[0]} apart")
    return max(distances)


# A wrong answer has no length. A scorer that kept crashing on them would suspend the climb.
gauges: dict[str, object] = {"length": None, "answered": 0}
try:
    marks = read_marks()
    gauges["answered"] = 1
    gauges["length"] = length(marks)
except ValueError as fault:
    print(fault, file=sys.stderr)
scorekit.report(gauges)
