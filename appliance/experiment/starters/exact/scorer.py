"""Checks a Golomb ruler: whole-numbered marks, no two pairs of which are the same distance apart.

The answers, at /answers, are hostile data: parse them, and never import, unpickle or run them. What goes to
stderr is shown by `climb rehearse`, and in the appliance only to the admin, by `appliance scorer-log`.
"""

import itertools
import json
import os
import sys

from appliance.experiment.starters.rows import number, read_rows

MARKS, ANSWER = 10, "/answers/ruler.csv"


def refuse(reason: str) -> None:
    """A wrong answer has no length. A scorer that kept crashing on them would suspend the climb."""
    print(reason, file=sys.stderr)
    print(json.dumps({"gauges": {"length": None}}))
    sys.exit(0)


def main() -> None:
    if not os.path.isfile(ANSWER) or os.path.getsize(ANSWER) > 100_000:
        refuse(f"{ANSWER} is missing, or far too long")
    marks: list[int] = []
    for place, row in read_rows(ANSWER, {"mark": number}, refuse):
        if (mark := row["mark"]) % 1 or not 0 <= mark <= 10**9 or mark in marks:
            refuse(f"{place}: the mark {mark:g} comes twice, or is not a whole number from 0 to 10^9")
        marks.append(int(mark))
    if len(marks) != MARKS:
        refuse(f"{ANSWER} has {len(marks)} marks, not {MARKS}")
    distances = [abs(one - other) for one, other in itertools.combinations(marks, 2)]
    if repeated := [distance for distance in distances if distances.count(distance) > 1]:
        refuse(f"{ANSWER}: two pairs of marks are {repeated[0]} apart")
    print(json.dumps({"gauges": {"length": max(distances)}}))


if __name__ == "__main__":
    main()
