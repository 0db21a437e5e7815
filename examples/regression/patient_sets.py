"""An open and two sealed data sets, from the diabetes data that scikit-learn ships.

The data are from Bradley Efron, Trevor Hastie, Iain Johnstone and Robert Tibshirani, "Least Angle
Regression", Annals of Statistics, 2004: ten measurements of 442 patients, and how far each one's disease had
progressed a year later.
"""

import random

from sklearn.datasets import load_diabetes

TRAINING, OPEN, SEALED = 120, 72, 200


def make_datasets() -> list[dict[str, object]]:
    """All have the same 120 patients to train on. The open one asks about 72 more, the sealed 200 and 50."""
    measurements, outcomes = load_diabetes(return_X_y=True, scaled=False)
    patients = list(zip(measurements.tolist(), outcomes.tolist(), strict=True))
    random.Random(0).shuffle(patients)
    train, rest = patients[:TRAINING], patients[TRAINING:]
    return [
        {
            "inputs/train.json": train,
            "inputs/test.json": [row for row, _ in held_out],
            "labels/test.csv": [("id", "outcome"), *enumerate(outcome for _, outcome in held_out)],
        }
        for held_out in (rest[:OPEN], rest[OPEN : OPEN + SEALED], rest[OPEN + SEALED :])
    ]
