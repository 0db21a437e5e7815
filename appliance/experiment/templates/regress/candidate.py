"""A candidate reads the data set's inputs/ at /data and writes its answers to /output.

This one copies the value of the nearest training point, noise and all. A mean of several would be steadier.
Try `NEIGHBOURS = 10`.
"""

import statistics

import scorekit

NEIGHBOURS = 1
# How the files in inputs/ are written.
FORM = scorekit.Form(separator=",", decimal=".")


def main() -> None:
    train = scorekit.read_rows("/data/train.csv", {"x": float, "value": float}, FORM)
    answers = []
    for row in scorekit.read_rows("/data/test.csv", {"id": str, "x": float}, FORM):
        nearest = sorted((abs(known["x"] - row["x"]), known["value"]) for known in train)[:NEIGHBOURS]
        answers.append([row["id"], statistics.fmean(value for _, value in nearest)])
    scorekit.write_answers(["id", "value"], answers)


if __name__ == "__main__":
    main()
