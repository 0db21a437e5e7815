"""Arithmetic that gives the same bits on every platform, because an auditor repeats it.

The C library's `log` and `exp` differ between systems in the last bit. `decimal` rounds them correctly.
"""

import math
import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager
from decimal import MAX_EMAX, MIN_EMIN, ROUND_HALF_EVEN, Context, Decimal, InvalidOperation, localcontext
from numbers import Real

SMALLEST = math.ulp(0.0)
PUBLISHED_DIGITS = 6


def _context(digits: int, rounding: str) -> Context:
    return Context(digits, rounding, MIN_EMIN, MAX_EMAX, clamp=0, traps=[InvalidOperation])


_PRECISE = _context(38, ROUND_HALF_EVEN)


def precisely() -> AbstractContextManager[Context]:
    """Decimal arithmetic that neither underflows nor depends on the caller's own context."""
    return localcontext(_PRECISE)


def written(number: float) -> Decimal:
    """The number as a person wrote it, so that 0.7 + 0.1 is 0.8."""
    return Decimal(repr(float(number)))


def as_typed(number: float) -> str:
    return repr(number).removesuffix(".0")


def rounded(number: Decimal, digits: int = PUBLISHED_DIGITS, rounding: str = ROUND_HALF_EVEN) -> float:
    """The nearest finite float to the number's first `digits` significant digits."""
    nearest = float(_context(digits, rounding).plus(number))
    return max(-sys.float_info.max, min(nearest, sys.float_info.max)) + 0.0


def mean(numbers: Sequence[float]) -> float:
    with precisely():
        return float(sum(map(written, numbers), Decimal(0)) / len(numbers))


def finite(value: object) -> float | None:
    """`value` as a float, or None if it is not a finite number. A boolean is not a number."""
    if type(value) not in (float, int) and (isinstance(value, bool) or not isinstance(value, Real | Decimal)):
        return None
    try:
        number = float(value)  # type: ignore[arg-type]
    except (OverflowError, ValueError):
        return None
    return number + 0.0 if math.isfinite(number) else None
