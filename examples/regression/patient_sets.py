"""The open and the sealed data set, from the diabetes data that scikit-learn ships.

The data are from Bradley Efron, Trevor Hastie, Iain Johnstone and Robert Tibshirani, "Least Angle
Regression", Annals of Statistics, 2004: ten measurements of 442 patients, and how far each one's disease had
progressed a year later.
"""

import random

from sklearn.datasets import load_diabetes

TRAINING, OPEN = 120, 72


def make_datasets() -> list[dict[str, object]]:
    """Both sets have the same 120 patients to train on. The open one asks about 72 more, the sealed 250."""
    measurements, outcomes = load_diabetes(return_X_y=True, scaled=False)
    patients = list(zip(measurements.tolist(), outcomes.tolist(), strict=True))
    random.Random(0).shuffle(patients)
    train, rest = patients[:TRAINING], patients[TRAINING:]
    return [
        {
            "inputs/patients.json": {"train": train, "test": [row for row, _ in held_out]},
            "labels/outcomes.json": [outcome for _, outcome in held_out],
        }
        for held_out in (rest[:OPEN], rest[OPEN:])
    ]
