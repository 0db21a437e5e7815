"""Inflate soft circles until they jam, shake the best layout so far and inflate again, then harden them.

A layout is one list: x, y and radius of the first circle, then of the second, and so on.
"""

import json
import random
import sys
from collections import deque
from itertools import combinations
from math import hypot
from operator import mul

from drawing import answer

COUNT, STARTS, SHAKES = 26, 25, 15
PLACES = range(0, 3 * COUNT, 3)


def dot(first, second):
    return sum(map(mul, first, second))


def moved(start, step, direction):
    return [value + step * change for value, change in zip(start, direction, strict=True)]


def gap(layout, i, j):
    return hypot(layout[i] - layout[j], layout[i + 1] - layout[j + 1]) - layout[i + 2] - layout[j + 2]


def energy(layout, pairs, pressure):
    """Half the squared overlaps, less `pressure` times the radii; and the slope of that."""
    total, slope = -pressure * sum(layout[2::3]), [0.0, 0.0, -pressure] * COUNT
    for i in PLACES:
        for axis in i, i + 1:
            if (depth := layout[i + 2] + abs(layout[axis] - 0.5) - 0.5) > 0:
                total += depth * depth / 2
                slope[axis] += depth if layout[axis] > 0.5 else -depth
                slope[i + 2] += depth
    for i, j in pairs:
        across, down = layout[i] - layout[j], layout[i + 1] - layout[j + 1]
        distance = hypot(across, down) or 1e-12
        if (depth := layout[i + 2] + layout[j + 2] - distance) > 0:
            total += depth * depth / 2
            push = depth / distance
            slope[i] -= push * across
            slope[j] += push * across
            slope[i + 1] -= push * down
            slope[j + 1] += push * down
            slope[i + 2] += depth
            slope[j + 2] += depth
    return total, slope


def uphill(slope, history):
    """The slope, corrected for the curvature that the latest steps met (limited-memory BFGS)."""
    direction, shares = slope, []
    for step, change, curvature in reversed(history):
        shares.append(dot(step, direction) / curvature)
        direction = moved(direction, -shares[-1], change)
    scale = history[-1][2] / dot(history[-1][1], history[-1][1]) if history else 0.1
    direction = [scale * value for value in direction]
    for step, change, curvature in history:
        direction = moved(direction, shares.pop() - dot(change, direction) / curvature, step)
    return direction


def inflate(layout, pressure, steps):
    """The energy and the layout after so many steps downhill."""
    history = deque(maxlen=3)
    for number in range(steps):
        if number % 10 == 0:
            pairs = [pair for pair in combinations(PLACES, 2) if gap(layout, *pair) < 0.08]
            total, slope = energy(layout, pairs, pressure)
        direction = uphill(slope, history)
        length = min(1, 0.02 / (max(map(abs, direction)) or 1))
        for _ in range(20):
            trial = moved(layout, -length, direction)
            lower, new_slope = energy(trial, pairs, pressure)
            if lower < total:
                break
            length /= 2
        else:
            break
        step, change = moved(trial, -1, layout), moved(new_slope, -1, slope)
        if (curvature := dot(step, change)) > 0:
            history.append((step, change, curvature))
        layout, total, slope = trial, lower, new_slope
    return total, layout


def jam(layout):
    return inflate(inflate(layout, 0.01, 40)[1], 0.002, 80)


def scatter(rng):
    """Five rough rows, each of four to six circles."""
    rows = []
    while sum(rows) != COUNT:
        rows = rng.choices([4, 5, 6], k=5)
    centres = [((n + 0.5) / size, (row + 0.5) / 5) for row, size in enumerate(rows) for n in range(size)]
    return [value for x, y in centres for value in (rng.gauss(x, 0.04), rng.gauss(y, 0.04), 0.08)]


def shake(layout, rng):
    """Nudge every circle, and move one of the smallest somewhere else."""
    shaken = [value + rng.gauss(0, 0.03) for value in layout]
    shaken[2::3] = layout[2::3]
    i = rng.choice(sorted(PLACES, key=lambda i: layout[i + 2])[:6])
    shaken[i : i + 3] = rng.random(), rng.random(), 0.02
    return shaken


def harden(layout):
    """Let the pressure out, then take what overlap is left, and a margin for rounding, off the radii."""
    for pressure in 1e-3, 1e-4, 1e-5, 1e-6, 1e-7:
        _, layout = inflate(layout, pressure, 250)
    circles = []
    for i in PLACES:
        x, y, radius = layout[i : i + 3]
        overlap = max(0, *(-gap(layout, i, j) for j in PLACES if j != i))
        circles.append((x, y, min(radius - overlap / 2, x, y, 1 - x, 1 - y) - 1e-11))
    return circles


def search(rng):
    best = min(jam(scatter(rng)) for _ in range(STARTS))
    for _ in range(SHAKES):
        best = min(best, jam(shake(best[1], rng)))
    return harden(best[1])


if __name__ == "__main__":
    answer(search(random.Random(json.load(sys.stdin)["seed"])))
