"""The sign test and Student's t. Computed in software, they give an auditor the same digits anywhere."""

from decimal import Decimal
from threading import Lock
from typing import Any

import mpmath  # type: ignore[import-untyped]

from appliance.climb.numbers import SMALLEST, precisely

# Our own, so that a caller's precision changes nothing. It adjusts itself as it works, so threads take turns.
_MP, _TURN = mpmath.MPContext(), Lock()
_MP.dps = 25
_BELOW_ANY_FLOAT = _MP.mpf("1e-330")


def sign_test(wins: int, losses: int) -> float:
    """The exact one-sided p-value: the chance of at least `wins` heads in `wins + losses` fair tosses."""
    if wins < 0 or losses < 0:
        raise ValueError("wins and losses are counts, so neither can be negative")
    tosses = wins + losses
    with precisely():
        total = term = Decimal(2) ** -tosses
        for tails in range(losses):
            term = term * (tosses - tails) / (tails + 1)
            total += term
    return max(float(total), SMALLEST)


def _upper_tail(t: Any, degrees: Any) -> Any:
    x = degrees / (degrees + t * t)
    # The tail is below this bound. So far out, with many degrees, `betainc` takes minutes.
    if (bound := x ** (degrees / 2)) < _BELOW_ANY_FLOAT:
        return bound
    return _MP.betainc(degrees / 2, 0.5, 0, x, regularized=True) / 2


def t_tail(t: float, degrees: float) -> float:
    """The chance that Student's t with these degrees of freedom is at least `t`. It is never quite 0."""
    with _TURN:
        tail = _upper_tail(_MP.mpf(t), _MP.mpf(degrees))
        return max(float(tail if t >= 0 else 1 - tail), SMALLEST)


def t_beyond(chance: float, degrees: float) -> float:
    """The `t` whose tail is `chance`, which is below a half."""
    with _TURN:
        freedom, wanted = _MP.mpf(degrees), _MP.log(chance)

        def excess(log_t: Any) -> Any:
            return _MP.log(_upper_tail(_MP.exp(log_t), freedom)) - wanted

        low = _MP.mpf(-1)
        while excess(low) < 0:
            low -= 1
        while excess(low + 1) > 0:
            low += 1
        return float(
            _MP.exp(_MP.findroot(excess, (low, low + 1), solver="anderson", tol=1e-24, verify=False))
        )
