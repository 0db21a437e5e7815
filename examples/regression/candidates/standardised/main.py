"""The same descent, on measurements scaled to mean 0 and deviation 1, which allows a far longer step."""

import json
import random
from operator import mul
from pathlib import Path
from statistics import NormalDist

import scorekit

STEP, EPOCHS = 0.004, 10

train, test = (json.loads(Path(f"/data/{name}.json").read_bytes()) for name in ("train", "test"))
scales = [NormalDist.from_samples(column) for column in zip(*(row for row, _ in train), strict=True)]


def features(row):
    return [1, *map(NormalDist.zscore, scales, row)]


random.seed(scorekit.seed())
rows, weights = [(features(row), outcome) for row, outcome in train], [0.0] * 11
for _ in range(EPOCHS):
    random.shuffle(rows)
    for row, outcome in rows:
        error = sum(map(mul, weights, row)) - outcome
        weights = [weight - STEP * error * value for weight, value in zip(weights, row, strict=True)]
answers = [sum(map(mul, weights, features(row))) for row in test]
scorekit.write_answers(["id", "outcome"], enumerate(answers))
