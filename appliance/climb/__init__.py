"""Referee a search for a better score: a frozen plan, a gate, an explorer, a cheat monitor, a confirmation.

Pure: the caller brings the candidates, a score function and the time. The worker decides with this same code.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from appliance.climb.confirmation import compare
    from appliance.climb.distributions import sign_test
    from appliance.climb.explorer import Attempt, Explorer, Result, explore
    from appliance.climb.gate import Judgement, judge
    from appliance.climb.limits import LIMITS
    from appliance.climb.monitor import Monitor
    from appliance.climb.plan import Gauge, Guard, Plan
    from appliance.climb.records import Confirmation, Finding
    from appliance.core.verdict import Commitment

__all__ = [
    "LIMITS",
    "Attempt",
    "Commitment",
    "Confirmation",
    "Explorer",
    "Finding",
    "Gauge",
    "Guard",
    "Judgement",
    "Monitor",
    "Plan",
    "Result",
    "compare",
    "explore",
    "judge",
    "sign_test",
]

# Loaded on first use, because every command imports `records` and few need the rest.
_MODULES = {
    "climb.confirmation": ("compare",),
    "climb.distributions": ("sign_test",),
    "climb.explorer": ("Attempt", "Explorer", "Result", "explore"),
    "climb.gate": ("Judgement", "judge"),
    "climb.limits": ("LIMITS",),
    "climb.monitor": ("Monitor",),
    "climb.plan": ("Gauge", "Guard", "Plan"),
    "climb.records": ("Confirmation", "Finding"),
    "core.verdict": ("Commitment",),
}


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f"appliance.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
