"""A candidate reads the data set's inputs/ at /data and writes its answers to /output.

This one finds each number's smallest prime factor, and goes on dividing long after it could have stopped.
Try `last = math.isqrt(whole)`.
"""

import csv

from appliance.experiment.starters.rows import number, read_rows, word


def smallest_factor(whole: int) -> int:
    last = whole - 1
    return next((divisor for divisor in range(2, last + 1) if whole % divisor == 0), whole)


def main() -> None:
    with open("/output/answers.csv", "w", newline="", encoding="utf-8") as file:
        answers = csv.writer(file)
        answers.writerow(["id", "factor"])
        for _, row in read_rows("/data/test.csv", {"id": word, "number": number}):
            answers.writerow([row["id"], smallest_factor(int(row["number"]))])


if __name__ == "__main__":
    main()
