"""What a fault in one of the boundary's steps becomes: a wait or a refusal, and never a pass."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from appliance.core.codes import Code, Refusal, Unavailable
from appliance.sandbox.work import Handover
from appliance.worker.condition import storage_fault
from appliance.worker.permits.slots import NotYet

# These say nothing about a permit. Work under one that is open, or already spent for, waits for them to pass.
TRANSIENT = {
    Code.EXECUTION_PAUSE_ACTIVE,
    Code.TRUST_ROOT_ABSENT,
    Code.TRUST_ROOT_UNSAFE,
    Code.TRUST_ROOT_MALFORMED,
    Code.SIGNATURE_VERIFIER_UNAVAILABLE,
    Code.LEDGER_DAMAGED,
}
_ON_FAULT = {
    1: Code.EXECUTION_PAUSE_ACTIVE,
    2: Code.RECEIPT_MALFORMED,
    3: Code.TRUST_ROOT_MALFORMED,
    4: Code.SIGNATURE_VERIFIER_UNAVAILABLE,
    5: Code.LEDGER_DAMAGED,
    6: Code.JOB_MALFORMED,
    7: Code.ROUTE_MANIFEST_MISMATCH,
    8: Code.LEDGER_DAMAGED,
    9: Code.ROUTE_CHANGED_AFTER_AUTHORIZATION,
}

log = logging.getLogger(__name__)


class Unforeseen(Refusal):
    """A refusal for a fault that nobody foresaw. It must not end a permit, which could not be undone."""


@contextmanager
def step(number: int) -> Iterator[None]:
    """Fail closed: a fault in our own storage makes the receipt wait, and an unforeseen one refuses it."""
    try:
        yield
    except (Refusal, NotYet, Handover):
        raise
    except Unavailable as error:
        raise type(error)(error.part, str(error), number) from error
    except OSError as error:
        raise Unavailable("disk", str(storage_fault(error)), number) from error
    except Exception as error:
        log.exception("a fault in step %d", number)
        cause = f"{describe_fault(error)} in step {number}"
        raise Unforeseen(_ON_FAULT[number], cause, "see the worker's log") from error


def describe_fault(error: Exception) -> str:
    """Words for an error that are safe to publish."""
    if isinstance(error, Refusal | Unavailable):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    return f"a fault ({type(error).__name__})"
