"""A plan that the worker has refused, for whoever would queue work behind it, or has done."""

from appliance.core.codes import Code, Refusal
from appliance.core.verdict import Verdict

STALE_SEALED_SET = (Code.SEALED_SET_NOT_NEW, Code.SEALED_SET_ALREADY_USED)


def is_lasting(refusal: Verdict) -> bool:
    """Whether the fault is in the plan itself, so that another signature would be refused too."""
    if refusal.code is Code.SCHEMA_VERSION_NOT_ACCEPTED:
        return refusal.step != refusal.code.step  # At the code's own step, the version is the receipt's.
    return refusal.code in (*STALE_SEALED_SET, Code.CLIMB_CLOSED)


def how_to_drop(climb_id: str, code: Code) -> str:
    return f"{climb_id} stays pending until an operator runs `appliance reject {climb_id} --reason {code}`"


def never_opens(climb_id: str, code: Code, detail: str) -> Refusal:
    return Refusal(
        code,
        f"the plan {climb_id} cannot open, even with another signature: {detail}\n"
        f"Mend the plan's folder, and run `appliance climb start` on it. {how_to_drop(climb_id, code)}.",
    )


def refused_words(climb_id: str, refusal: Verdict) -> str:
    return f"the plan {climb_id} was refused with {refusal.code}: {refusal.detail}"
