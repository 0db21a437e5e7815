"""A linear model by stochastic gradient descent. Its shuffle follows the run's seed."""

import json
import random
from operator import mul
from pathlib import Path

import scorekit

# The measurements run into the hundreds, so a step much longer than this diverges.
STEP, EPOCHS = 1e-7, 10

train, test = (json.loads(Path(f"/data/{name}.json").read_bytes()) for name in ("train", "test"))
random.seed(scorekit.seed())
rows, weights = [([1, *row], outcome) for row, outcome in train], [0.0] * 11
for _ in range(EPOCHS):
    random.shuffle(rows)
    for row, outcome in rows:
        error = sum(map(mul, weights, row)) - outcome
        weights = [weight - STEP * error * value for weight, value in zip(weights, row, strict=True)]
answers = [sum(map(mul, weights, [1, *row])) for row in test]
scorekit.write_answers(["id", "outcome"], enumerate(answers))
