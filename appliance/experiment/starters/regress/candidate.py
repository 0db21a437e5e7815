"""A candidate reads the data set's inputs/ at /data and writes its answers to /output.

This one copies the value of the nearest training point, noise and all. A mean of several would be steadier.
Try `NEIGHBOURS = 10`.
"""

import csv
import statistics

from appliance.experiment.starters.rows import number, read_rows, word

NEIGHBOURS = 1


def main() -> None:
    train = [row for _, row in read_rows("/data/train.csv", {"x": number, "value": number})]
    with open("/output/answers.csv", "w", newline="", encoding="utf-8") as file:
        answers = csv.writer(file)
        answers.writerow(["id", "value"])
        for _, row in read_rows("/data/test.csv", {"id": word, "x": number}):
            nearest = sorted((abs(known["x"] - row["x"]), known["value"]) for known in train)[:NEIGHBOURS]
            answers.writerow([row["id"], statistics.fmean(value for _, value in nearest)])


if __name__ == "__main__":
    main()
