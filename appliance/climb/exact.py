"""The closing of an exact problem, whose scorer checks an answer outright."""

from collections.abc import Mapping

from appliance.climb.plan import WALL_SECONDS
from appliance.climb.records import Confirmation


def verify_answer(recorded: Mapping[str, float], again: Mapping[str, float]) -> Confirmation:
    """Whether the scorer, run again on the stored answer, gave the same gauges."""
    names = sorted((recorded.keys() | again.keys()) - {WALL_SECONDS})
    if differing := [name for name in names if recorded.get(name) != again.get(name)]:
        return not_verified(f"scored again under a fresh seed, the answer differs in: {', '.join(differing)}")
    values = ", ".join(f"{name} = {recorded[name]!r}" for name in names)
    return Confirmation(
        result="VERIFIED",
        reason=f"Scored again under a fresh seed, the winner's stored answer has the same gauges: {values}.",
        look=None,
        sealed_gate=None,
        gauges={},
        notes=["This says that the signed scorer accepts this answer, and no more."],
    )


def not_verified(reason: str) -> Confirmation:
    return Confirmation(result="NOT_VERIFIED", reason=reason, look=None, sealed_gate=None, gauges={})
