"""The rules by which attempts are judged. They cannot be changed once made."""

from typing import Annotated, Any, NoReturn, Self

from pydantic import AfterValidator, Field, model_validator

from appliance.climb.numbers import as_typed
from appliance.core.model import Model, Name, added_later

MAX_GAUGES = 64
# The one gauge that the worker measures and a scorer cannot set.
WALL_SECONDS = "wall_seconds"

_Unit = Annotated[float, Field(ge=0, le=1)]


class _Frozen(dict[str, Any]):
    """A dict that cannot be changed and, unlike a mapping proxy, can be copied and pickled."""

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError("a plan is frozen: make a new one")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return _Frozen, (dict(self),)


_by_name = AfterValidator(lambda named: _Frozen(sorted(named.items())))


class Gauge(Model):
    """A number that counts towards the score. A target below the floor means that lower is better."""

    floor: float = 0.0
    target: float = 1.0
    weight: Annotated[float, Field(gt=0)] = 1.0
    # Whether the share may pass 1, so that a record can be beaten.
    beyond_target: bool = added_later(False)
    # Whether it is a time that the scorer measures, which a comparison takes as a ratio.
    time: bool = added_later(False)

    @model_validator(mode="after")
    def _has_headroom(self) -> Self:
        if self.floor == self.target:
            raise ValueError("floor and target must differ")
        if self.time and self.direction > 0:
            raise ValueError("a shorter time is better, so its target must be below its floor")
        return self

    @property
    def direction(self) -> int:
        """1 if higher is better, -1 if lower is."""
        return 1 if self.target > self.floor else -1


class Guard(Model):
    """A number that earns nothing, but fails an attempt when it is past its limit."""

    at_least: float | None = None
    at_most: float | None = None

    @model_validator(mode="after")
    def _can_be_met(self) -> Self:
        if self.at_least is None and self.at_most is None:
            raise ValueError("a guard needs at_least, at_most or both")
        if self.at_least is not None and not self.allows(self.at_least):
            raise ValueError("at_least is above at_most, so nothing could pass")
        return self

    def allows(self, value: float) -> bool:
        too_low = self.at_least is not None and value < self.at_least
        too_high = self.at_most is not None and value > self.at_most
        return not (too_low or too_high)

    @property
    def in_words(self) -> str:
        limits = (("at least", self.at_least), ("at most", self.at_most))
        return " and ".join(f"{words} {as_typed(limit)}" for words, limit in limits if limit is not None)


class Plan(Model):
    """Gauges, guards and thresholds."""

    gauges: Annotated[dict[Name, Gauge], Field(min_length=1, max_length=MAX_GAUGES), _by_name]
    guards: Annotated[dict[Name, Guard], Field(max_length=MAX_GAUGES, default_factory=_Frozen), _by_name]
    fail_below: _Unit = 0.0
    pass_at: _Unit = 0.0
    min_improvement: _Unit = 0.0

    @property
    def names(self) -> list[str]:
        """Every number that an attempt must report: the gauges, then the guards."""
        return list(dict.fromkeys([*self.gauges, *self.guards]))

    def direction(self, name: str) -> int:
        """1 if more of this gauge or guard is better, -1 if less is, and 0 for a guard with two limits."""
        if name in self.gauges:
            return self.gauges[name].direction
        return (self.guards[name].at_most is None) - (self.guards[name].at_least is None)

    def is_time(self, name: str) -> bool:
        """Whether this is a gauge that a comparison takes as a ratio, and gives as a speed-up."""
        gauge = self.gauges.get(name)
        return gauge is not None and (gauge.time or (name == WALL_SECONDS and gauge.direction < 0))
