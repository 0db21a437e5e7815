"""A candidate writes its answer to /output.

This one gives the first ruler that it finds within a length, and allows itself far too much.
Try `LONGEST = 65`.
"""

import scorekit

MARKS = 10
LONGEST = 100


def extend(marks: list[int], distances: set[int]) -> list[int]:
    """A whole ruler that starts with these marks, or an empty list."""
    if len(marks) == MARKS:
        return marks
    # The gaps that are still to come all differ, so they take at least 1 + 2 + ...
    for mark in range(marks[-1] + 1, LONGEST + 1 - sum(range(MARKS - len(marks)))):
        new = {mark - earlier for earlier in marks}
        if new.isdisjoint(distances) and (ruler := extend([*marks, mark], distances | new)):
            return ruler
    return []


if __name__ == "__main__":
    scorekit.write_answers(["mark"], ([mark] for mark in extend([0], set())), "/output/ruler.csv")
