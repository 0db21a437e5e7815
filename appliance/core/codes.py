"""Every code a verdict can carry, the step that gives it, and the errors that carry one."""

from enum import StrEnum
from typing import Any


class Code(StrEnum):
    """A stable name for an outcome. It is also the metric label."""

    step: int

    def __new__(cls, value: str, step: int = 0) -> "Code":
        code = str.__new__(cls, value)
        code._value_ = value
        code.step = step
        return code

    JOB_REJECTED = "JOB_REJECTED", 0
    CANCELLATION_REFUSED = "CANCELLATION_REFUSED", 0

    EXECUTION_PAUSE_ACTIVE = "EXECUTION_PAUSE_ACTIVE", 1

    RECEIPT_TOO_LARGE = "RECEIPT_TOO_LARGE", 2
    RECEIPT_MALFORMED = "RECEIPT_MALFORMED", 2
    SCHEMA_VERSION_NOT_ACCEPTED = "SCHEMA_VERSION_NOT_ACCEPTED", 2

    TRUST_ROOT_ABSENT = "TRUST_ROOT_ABSENT", 3
    TRUST_ROOT_UNSAFE = "TRUST_ROOT_UNSAFE", 3
    TRUST_ROOT_MALFORMED = "TRUST_ROOT_MALFORMED", 3

    SIGNATURE_INVALID = "SIGNATURE_INVALID", 4
    SIGNATURE_VERIFIER_UNAVAILABLE = "SIGNATURE_VERIFIER_UNAVAILABLE", 4
    NOT_ENOUGH_SIGNERS = "NOT_ENOUGH_SIGNERS", 4

    RECEIPT_FOR_ANOTHER_APPLIANCE = "RECEIPT_FOR_ANOTHER_APPLIANCE", 5
    RECEIPT_NOT_YET_VALID = "RECEIPT_NOT_YET_VALID", 5
    RECEIPT_EXPIRED = "RECEIPT_EXPIRED", 5
    RECEIPT_LIFETIME_TOO_LONG = "RECEIPT_LIFETIME_TOO_LONG", 5
    NONCE_ALREADY_SPENT = "NONCE_ALREADY_SPENT", 5
    GRANT_HOLDER_MISMATCH = "GRANT_HOLDER_MISMATCH", 5

    NO_BOUND_JOB = "NO_BOUND_JOB", 6
    JOB_MALFORMED = "JOB_MALFORMED", 6
    RECEIPT_NOT_BOUND_TO_THIS_JOB_CONTENT = "RECEIPT_NOT_BOUND_TO_THIS_JOB_CONTENT", 6
    CANDIDATE_NOT_LISTED = "CANDIDATE_NOT_LISTED", 6
    NO_HELD_RESULTS = "NO_HELD_RESULTS", 6
    RELEASE_NOT_BOUND_TO_THESE_RESULTS = "RELEASE_NOT_BOUND_TO_THESE_RESULTS", 6

    ROUTE_UNKNOWN = "ROUTE_UNKNOWN", 7
    ROUTE_MANIFEST_MISMATCH = "ROUTE_MANIFEST_MISMATCH", 7
    MAX_WALL_SECONDS_OUT_OF_RANGE = "MAX_WALL_SECONDS_OUT_OF_RANGE", 7
    IMAGE_NOT_PRESENT = "IMAGE_NOT_PRESENT", 7
    GRANT_NOT_ALLOWED = "GRANT_NOT_ALLOWED", 7
    NO_USABLE_READER = "NO_USABLE_READER", 7
    SEALED_SET_NOT_NEW = "SEALED_SET_NOT_NEW", 7
    NO_ROOM_FOR_COMPARISON = "NO_ROOM_FOR_COMPARISON", 7

    JOB_ALREADY_RUN = "JOB_ALREADY_RUN", 8
    JOB_CANCELLED = "JOB_CANCELLED", 8
    LEDGER_DAMAGED = "LEDGER_DAMAGED", 8
    CANDIDATE_ALREADY_TRIED = "CANDIDATE_ALREADY_TRIED", 8
    CLIMB_BUDGET_SPENT = "CLIMB_BUDGET_SPENT", 8
    CLIMB_CLOSED = "CLIMB_CLOSED", 8
    CLIMB_SUSPENDED = "CLIMB_SUSPENDED", 8
    CLIMB_TOO_FEW_ATTEMPTS = "CLIMB_TOO_FEW_ATTEMPTS", 8
    SEALED_SET_ALREADY_USED = "SEALED_SET_ALREADY_USED", 8
    GRANT_BUDGET_SPENT = "GRANT_BUDGET_SPENT", 8
    GRANT_EXPIRED = "GRANT_EXPIRED", 8
    GRANT_REVOKED = "GRANT_REVOKED", 8

    ROUTE_CHANGED_AFTER_AUTHORIZATION = "ROUTE_CHANGED_AFTER_AUTHORIZATION", 9

    EXECUTION_COMPLETED = "EXECUTION_COMPLETED", 10
    EXECUTION_FAILED = "EXECUTION_FAILED", 10
    EXECUTION_TIMED_OUT = "EXECUTION_TIMED_OUT", 10
    EXECUTION_OUT_OF_MEMORY = "EXECUTION_OUT_OF_MEMORY", 10
    EXECUTION_OUTPUT_LIMIT = "EXECUTION_OUTPUT_LIMIT", 10
    EXECUTION_CANCELLED = "EXECUTION_CANCELLED", 10
    EXECUTION_NOT_STARTED = "EXECUTION_NOT_STARTED", 10
    EXECUTION_INDETERMINATE = "EXECUTION_INDETERMINATE", 10
    SCORER_FAILED = "SCORER_FAILED", 10
    CLIMB_OPENED = "CLIMB_OPENED", 10
    CLIMB_CONCLUDED = "CLIMB_CONCLUDED", 10
    GRANT_OPENED = "GRANT_OPENED", 10
    COMPARISON_RUN_ENDED = "COMPARISON_RUN_ENDED", 10
    RESULTS_RELEASED = "RESULTS_RELEASED", 10
    BASELINE_FAILED = "BASELINE_FAILED", 10
    BASELINE_AT_FLOOR = "BASELINE_AT_FLOOR", 10
    BASELINE_AT_TARGET = "BASELINE_AT_TARGET", 10
    BASELINE_BREAKS_GUARD = "BASELINE_BREAKS_GUARD", 10
    GAUGE_NOT_PER_UNIT = "GAUGE_NOT_PER_UNIT", 10
    CLIMB_NOT_OPENED = "CLIMB_NOT_OPENED", 10


_OF_PERMITS = (
    Code.CLIMB_OPENED,
    Code.CLIMB_CONCLUDED,
    Code.GRANT_OPENED,
    Code.COMPARISON_RUN_ENDED,
    Code.RESULTS_RELEASED,
)
# A plan whose nonce was spent, and whose baseline then kept the climb from opening.
NOT_OPENED = (
    Code.BASELINE_FAILED,
    Code.BASELINE_AT_FLOOR,
    Code.BASELINE_AT_TARGET,
    Code.BASELINE_BREAKS_GUARD,
    Code.GAUGE_NOT_PER_UNIT,
    Code.CLIMB_NOT_OPENED,
)
# A request that a person stopped before it was admitted.
TURNED_DOWN = (Code.JOB_REJECTED, Code.JOB_CANCELLED)
# A spend that a fault of the appliance cut short.
LOST = (Code.EXECUTION_NOT_STARTED, Code.EXECUTION_INDETERMINATE)
SUCCESSES = frozenset({Code.EXECUTION_COMPLETED, *_OF_PERMITS})
EXECUTIONS = tuple(code for code in Code if code.step == 10 and code not in (*_OF_PERMITS, *NOT_OPENED))
REFUSALS = tuple(code for code in Code if code.step < 10 or code in NOT_OPENED)


def with_next_step(cause: str, next_step: str | None) -> str:
    return f"{cause}; {next_step}" if next_step else cause


class ApplianceError(Exception):
    """Something a person can act on. The message names the cause and, where there is one, the next step."""

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickled without calling `__init__`, so that every subclass can come back from another process."""
        return Exception.__new__, (type(self), *self.args), vars(self)


class Refusal(ApplianceError):
    """A broken rule: its code, its cause and what to do next. `detail` is the last two as one sentence."""

    def __init__(
        self, code: Code, cause: str, next_step: str | None = None, *, step: int | None = None
    ) -> None:
        self.code, self.cause, self.next_step = code, cause, next_step
        self.detail = with_next_step(cause, next_step)
        self.step = code.step if step is None else step
        super().__init__(f"{code}: {self.detail}")


class NoSigners(Refusal):
    """The trust root lists no key, as in a new appliance."""


class Unavailable(ApplianceError):
    """The engine, the database or the disk cannot be used just now. Work waits for it, unspent."""

    def __init__(self, part: str, detail: str, step: int | None = None) -> None:
        super().__init__(detail)
        self.part = part
        self.step = step  # of the boundary, if it was met there


class Busy(Unavailable):
    """Another job has the device or the room that this one needs. It waits its turn, and nothing is wrong."""
