"""The problem and its score, which both evaluators use."""

# Each is a weight and a value.
ITEMS = [(1 + number * 7 % 23, 1 + number * 11 % 29) for number in range(40)]
ROOM = 150


def share_of_value(taken):
    """The share of all value that these items hold, or 0 unless they are distinct items that fit."""
    items = [item for number, item in enumerate(ITEMS) if number in taken]
    if len(items) != len(taken) or sum(weight for weight, _ in items) > ROOM:
        return 0.0
    return sum(value for _, value in items) / sum(value for _, value in ITEMS)
