"""A candidate reads the data set's inputs/ at /data and writes its answers to /output.

This one finds each number's smallest prime factor, and goes on dividing long after it could have stopped.
Try `last = int(whole**0.5)`.
"""

import scorekit

# How the files in inputs/ are written.
FORM = scorekit.Form(separator=",", decimal=".")


def smallest_factor(whole: int) -> int:
    last = whole - 1
    return next((divisor for divisor in range(2, last + 1) if whole % divisor == 0), whole)


def main() -> None:
    rows = scorekit.read_rows("/data/test.csv", {"id": str, "number": int}, FORM)
    scorekit.write_answers(["id", "factor"], ([row["id"], smallest_factor(row["number"])] for row in rows))


if __name__ == "__main__":
    main()
