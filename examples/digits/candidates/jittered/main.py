"""The nearest training image, after adding copies of each that are moved by one pixel."""

import json
from math import dist
from pathlib import Path

import scorekit

MOVES = (0, 0), (0, 1), (0, -1), (1, 0), (-1, 0)


def moved(image, down, right):
    places = ((row - down, column - right) for row in range(8) for column in range(8))
    return tuple(float(image[8 * y + x]) if 0 <= y < 8 and 0 <= x < 8 else 0.0 for y, x in places)


train, test = (json.loads(Path(f"/data/{name}.json").read_bytes()) for name in ("train", "test"))
known = [(moved(image, *move), label) for image, label in train for move in MOVES]
tests = (moved(image, 0, 0) for image in test)
answers = [min(known, key=lambda one: dist(image, one[0]))[1] for image in tests]
scorekit.write_answers(["id", "label"], enumerate(answers))
