"""A candidate reads the data set's inputs/ at /data and writes its answers to /output.

This one copies the commonest label among its nearest training points, but looks only at x.
Try `FEATURES = ["x", "y"]`.
"""

import math

import scorekit

FEATURES = ["x"]
NEIGHBOURS = 1
# How the files in inputs/ are written.
FORM = scorekit.Form(separator=",", decimal=".")


def points(name: str, column: str) -> list[tuple[list[float], str]]:
    rows = scorekit.read_rows(f"/data/{name}", {column: str, **dict.fromkeys(FEATURES, float)}, FORM)
    return [([row[feature] for feature in FEATURES], row[column]) for row in rows]


def main() -> None:
    train = points("train.csv", "label")
    classes = sorted({label for _, label in train})
    answers = []
    for point, item in points("test.csv", "id"):
        nearest = sorted((math.dist(point, known), label) for known, label in train)[:NEIGHBOURS]
        votes = [label for _, label in nearest]
        shares = [votes.count(label) / len(votes) for label in classes]
        answers.append([item, max(votes, key=votes.count), *shares])
    # The columns such as p_high say how likely each class is. Only AUC needs them.
    scorekit.write_answers(["id", "label", *(f"p_{label}" for label in classes)], answers)


if __name__ == "__main__":
    main()
