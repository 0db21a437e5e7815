"""The searches that the tests make, and that model/README.md lists."""

from typing import NamedTuple

from tests.model.spin import Bounds

WHOLE = [Bounds(2, 3, 0), Bounds(1, 1, 1), Bounds(0, 3, 1), Bounds(0, 1, 2), Bounds(2, 0, 2)]


class Ablation(NamedTuple):
    """With all of `removed` out, `broken` fails. With any one of them put back, it holds."""

    removed: tuple[str, ...]
    broken: str
    bounds: Bounds


RECEIPT, DUPLICATE, TICKET, GRANT = Bounds(1, 0, 1), Bounds(2, 0, 1), Bounds(0, 1, 1), Bounds(0, 3, 1)
ABLATIONS = [
    Ablation(("UNSPENT_CHECK", "NEVER_RUN_CHECK", "SPEND_KEYS"), "NOTHING_RUNS_TWICE", DUPLICATE),
    Ablation(("NEVER_RUN_CHECK", "SPEND_KEYS", "CLAIM_KEY"), "NOTHING_RUNS_TWICE", TICKET),
    Ablation(("HEAD_LOCK", "POSITION_KEY", "SPEND_KEYS"), "NOTHING_RUNS_TWICE", DUPLICATE),
    Ablation(("NO_RERUN",), "NOTHING_RUNS_TWICE", RECEIPT),
    Ablation(("COMMIT_FIRST",), "NOTHING_RUNS_UNSPENT", RECEIPT),
    Ablation(("PUBLISH_FIRST",), "NOTHING_RUNS_UNPUBLISHED", RECEIPT),
    Ablation(("SPARED_COPY",), "THE_INPUT_IS_WHOLE", RECEIPT),
    Ablation(("BUDGET_RECOUNT",), "THE_BUDGET_HOLDS", GRANT),
    Ablation(("SETTLE_ONCE",), "AT_MOST_ONE_VERDICT", RECEIPT),
    Ablation(("HEAD_LOCK", "POSITION_KEY"), "AT_MOST_ONE_VERDICT", RECEIPT),
    Ablation(("OWN_RECOVERY",), "AT_LEAST_ONE_VERDICT", RECEIPT),
    Ablation(("TAKEOVER",), "AT_LEAST_ONE_VERDICT", RECEIPT),
    Ablation(("REPUBLISHING",), "EVERY_VERDICT_IS_PUBLISHED", RECEIPT),
    Ablation(("HELD_CHECK",), "NO_OUTCOME_LOST_WITHOUT_A_FAULT", RECEIPT),
    Ablation(("DISCARD_LAST",), "EVERY_ARRIVAL_IS_ANSWERED", RECEIPT),
    Ablation(("STALE_RELEASE",), "EVERY_ARRIVAL_IS_ANSWERED", RECEIPT),
    Ablation(("CLAIM_KEY",), "NO_ARRIVAL_IS_LOGGED_TWICE", RECEIPT),
    Ablation(("PUBLISH_LOCK",), "THE_CHECKPOINT_IS_SOUND", RECEIPT),
    Ablation(("CHECKPOINT_LAST",), "THE_CHECKPOINT_IS_SOUND", RECEIPT),
    Ablation(("REVOCATION_CHECK",), "NO_SPEND_AFTER_REVOCATION", TICKET),
    Ablation(("HEAD_LOCK", "POSITION_KEY"), "NO_SPEND_AFTER_REVOCATION", TICKET),
    Ablation(("KEY_RECHECK",), "NO_START_AFTER_REVOCATION", RECEIPT),
    Ablation(("CANCELLED_CHECK",), "NO_START_AFTER_REVOCATION", TICKET),
    Ablation(("SETTLED_CHECK",), "NO_START_AFTER_THE_VERDICT", RECEIPT),
]

# No promise rests on these.
SAVE_WORK = ("CLAIMS", "ANSWERED_CHECK")
