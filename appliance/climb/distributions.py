"""The sign test and Student's t. Computed in software, they give an auditor the same digits anywhere."""

import math
from decimal import Decimal
from statistics import NormalDist
from threading import Lock
from typing import Any

import mpmath  # type: ignore[import-untyped]

from appliance.climb.numbers import SMALLEST, precisely

# Our own, so that a caller's precision changes nothing. It adjusts itself as it works, so threads take turns.
_MP, _TURN = mpmath.MPContext(), Lock()
_MP.dps = 25
_BELOW_ANY_FLOAT = _MP.mpf("1e-330")
# Newton's method squares its error, so what is left after such a step is far below a float's last bit.
_LAST_STEP = 1e-10
_MOST_STEPS = 50


def sign_test(wins: int, losses: int, chance: float = 0.5) -> float:
    """The exact one-sided p-value of `wins` heads in `wins + losses` tosses, each with this `chance`."""
    if wins < 0 or losses < 0:
        raise ValueError("wins and losses are counts, so neither can be negative")
    tosses = wins + losses
    with precisely():
        odds_against = 1 / Decimal(chance) - 1
        total = term = (odds_against + 1) ** -tosses
        for tails in range(losses):
            term = term * (tosses - tails) / (tails + 1) * odds_against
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
    """The `t` whose tail is `chance`, which is below a half.

    The tail's logarithm is concave in that of `t`, so Newton's method on the two converges, in a few steps.
    """
    if not (0 < chance < 0.5 and 0 < degrees < math.inf):
        raise ValueError("the chance must be between 0 and a half, and the degrees of freedom above 0")
    # Cut short, so that the platform's last bits play no part.
    normal = f"{NormalDist().inv_cdf(chance):.6g}"
    with _TURN:
        freedom = _MP.mpf(degrees)
        peak = 1 / (_MP.sqrt(freedom) * _MP.beta(freedom / 2, 0.5))
        t = _MP.sqrt(freedom * _MP.expm1(_MP.mpf(normal) ** 2 / freedom))
        for _ in range(_MOST_STEPS):
            tail, density = _upper_tail(t, freedom), peak * (1 + t * t / freedom) ** (-(freedom + 1) / 2)
            step = _MP.log(tail / chance) * tail / (t * density)
            t *= _MP.exp(step)
            if abs(step) < _LAST_STEP:
                return float(t)
    raise ValueError(f"no t was found with a tail of {chance:g} at {degrees:g} degrees of freedom")
