"""A linear model by stochastic gradient descent. The shuffle has no seed, so no two runs agree."""

import json
import random
from operator import mul
from pathlib import Path

# The measurements run into the hundreds, so a step much longer than this diverges.
STEP, EPOCHS = 1e-7, 10

data = json.loads(Path("/data/patients.json").read_bytes())
rows, weights = [([1, *row], outcome) for row, outcome in data["train"]], [0.0] * 11
for _ in range(EPOCHS):
    random.shuffle(rows)
    for row, outcome in rows:
        error = sum(map(mul, weights, row)) - outcome
        weights = [weight - STEP * error * value for weight, value in zip(weights, row, strict=True)]
answers = [sum(map(mul, weights, [1, *row])) for row in data["test"]]
Path("/output/answers.json").write_text(json.dumps(answers))
