"""Numbers, labels and lists as every message about a climb writes them. Nothing here is escaped."""

from decimal import Decimal

from appliance.climb.numbers import PUBLISHED_DIGITS

ALL_DIGITS = 17
_BRIEF_CHARACTERS, _NAME_CHARACTERS = 300, 64


def digits_in(*numbers: float) -> int:
    """The significant digits that it takes to show each of these in full, and at least the usual six."""
    written = (Decimal(repr(number)).normalize().as_tuple().digits for number in numbers)
    return max([PUBLISHED_DIGITS, *map(len, written)])


def figure(number: float | None, sign: str = "", digits: int = PUBLISHED_DIGITS) -> str:
    """A number with at most `digits` significant digits, or "-" for None."""
    return "-" if number is None else f"{number:{sign}.{min(digits, digits_in(number))}g}"


def label(number: int | None) -> str:
    """An attempt's name in every table, plot and diff, such as "#3"."""
    return "-" if number is None else f"#{number}"


def sender(name: str) -> str:
    """A submitter's name, cut to the length of a token's. At a home the agent chooses it."""
    if len(name) > _NAME_CHARACTERS:
        return f"{name[:_NAME_CHARACTERS]}..."
    return name if name.strip() else "(no name)"


def brief(message: str) -> str:
    """The start of a long note or message, and how much is left out."""
    if len(message) <= _BRIEF_CHARACTERS:
        return message
    # A long note comes already cut, with this mark, and its whole length is not known.
    over = "over " if message.endswith("…") else ""
    return f"{message[:_BRIEF_CHARACTERS]}... ({over}{len(message) - _BRIEF_CHARACTERS} more characters)"
