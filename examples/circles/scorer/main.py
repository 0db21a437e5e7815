"""Checks a packing in exact fractions, with no tolerance.

The answer is the drawing itself, packing.svg, which may hold nothing but the square and its circles. So the
picture in the report is the packing that was checked.
"""

import json
import re
from fractions import Fraction
from itertools import combinations
from pathlib import Path

COUNT = 26
OPENING = (
    '<svg xmlns="http://www.w3.org/2000/svg" width="400" height="400" viewBox="0 0 1 1" fill="steelblue">'
    '<rect width="1" height="1" fill="gainsboro"/>'
)
NUMBER = r"([01]\.[0-9]{1,20})"
CIRCLE = f'<circle cx="{NUMBER}" cy="{NUMBER}" r="{NUMBER}"/>'


def sum_of_radii(answers):
    """Raises ValueError, saying what is wrong, unless the folder holds a packing and nothing else."""
    if [path.name for path in answers.iterdir()] != ["packing.svg"]:
        raise ValueError("write packing.svg and nothing else")
    drawing = (answers / "packing.svg").read_text("ascii", "replace")
    if not re.fullmatch(f"{re.escape(OPENING)}(?:{CIRCLE}){{{COUNT}}}</svg>", drawing):
        raise ValueError(f"packing.svg should be the square and {COUNT} circles, in the scorer's form")
    circles = [tuple(map(Fraction, found)) for found in re.findall(CIRCLE, drawing)]
    if not all(0 < r <= min(x, y, 1 - x, 1 - y) for x, y, r in circles):
        raise ValueError("a circle is empty, or crosses the square's edge")
    for (x, y, r), (u, v, s) in combinations(circles, 2):
        if (x - u) ** 2 + (y - v) ** 2 < (r + s) ** 2:
            raise ValueError("two circles overlap")
    return float(sum(r for _, _, r in circles))


if __name__ == "__main__":
    try:
        result = {"gauges": {"sum_of_radii": sum_of_radii(Path("/answers"))}}
    except (ValueError, OSError) as error:
        result = {"gauges": {"sum_of_radii": 0}, "message": str(error)}
    print(json.dumps(result))
