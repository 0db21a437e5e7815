"""The same descent, on measurements scaled to mean 0 and deviation 1, which allows a far longer step."""

import json
import random
from operator import mul
from pathlib import Path
from statistics import NormalDist

STEP, EPOCHS = 0.004, 10

data = json.loads(Path("/data/patients.json").read_bytes())
scales = [NormalDist.from_samples(column) for column in zip(*(row for row, _ in data["train"]), strict=True)]


def features(row):
    return [1, *map(NormalDist.zscore, scales, row)]


rows, weights = [(features(row), outcome) for row, outcome in data["train"]], [0.0] * 11
for _ in range(EPOCHS):
    random.shuffle(rows)
    for row, outcome in rows:
        error = sum(map(mul, weights, row)) - outcome
        weights = [weight - STEP * error * value for weight, value in zip(weights, row, strict=True)]
answers = [sum(map(mul, weights, features(row))) for row in data["test"]]
Path("/output/answers.json").write_text(json.dumps(answers))
