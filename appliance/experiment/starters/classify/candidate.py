"""A candidate reads the data set's inputs/ at /data and writes its answers to /output.

This one copies the label of the nearest training point, but looks only at x.
Try `FEATURES = ["x", "y"]`.
"""

import csv
import math

from appliance.experiment.starters.rows import number, read_rows, word

FEATURES = ["x"]


def points(name: str, column: str) -> list[tuple[list[float], str]]:
    rows = read_rows(f"/data/{name}", {column: word, **dict.fromkeys(FEATURES, number)})
    return [([row[feature] for feature in FEATURES], row[column]) for _, row in rows]


def main() -> None:
    train = points("train.csv", "label")
    with open("/output/answers.csv", "w", newline="", encoding="utf-8") as file:
        answers = csv.writer(file)
        answers.writerow(["id", "label"])
        for point, item in points("test.csv", "id"):
            _, label = min((math.dist(point, known), label) for known, label in train)
            answers.writerow([item, label])


if __name__ == "__main__":
    main()
