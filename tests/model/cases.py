"""The searches that the tests make, and that model/README.md lists."""

from typing import NamedTuple

from tests.model.spin import Model

PROTOCOL, TAKEOVER = Model("protocol"), Model("takeover")
MODELS = [PROTOCOL, TAKEOVER]


class Arrivals(NamedTuple):
    """The bounds of a search of protocol.pml."""

    drops: int
    tickets: int
    faults: int


class Spend(NamedTuple):
    """The bounds of a search of takeover.pml."""

    runs: int
    faults: int
    losses: int


def model_of(bounds):
    return PROTOCOL if isinstance(bounds, Arrivals) else TAKEOVER


WHOLE = [
    *(Arrivals(2, 3, 0), Arrivals(1, 1, 1), Arrivals(0, 3, 1), Arrivals(0, 1, 2), Arrivals(2, 0, 2)),
    *(Spend(1, 4, 0), Spend(1, 3, 1), Spend(2, 2, 0), Spend(2, 1, 1)),
]


class Ablation(NamedTuple):
    """With all of `removed` out, `broken` fails. With any one of them put back, it holds."""

    removed: tuple[str, ...]
    broken: str
    bounds: Arrivals | Spend


RECEIPT, DUPLICATE, TICKET, GRANT = Arrivals(1, 0, 1), Arrivals(2, 0, 1), Arrivals(0, 1, 1), Arrivals(0, 3, 1)
JOB, ATTEMPT, JOB_TWO_FAULTS, LOST_JOB = Spend(1, 1, 0), Spend(2, 1, 0), Spend(1, 2, 0), Spend(1, 1, 1)
ABLATIONS = [
    Ablation(("UNSPENT_CHECK", "NEVER_RUN_CHECK", "SPEND_KEYS"), "NOTHING_RUNS_TWICE", DUPLICATE),
    Ablation(("NEVER_RUN_CHECK", "SPEND_KEYS", "CLAIM_KEY"), "NOTHING_RUNS_TWICE", TICKET),
    Ablation(("HEAD_LOCK", "POSITION_KEY", "SPEND_KEYS"), "NOTHING_RUNS_TWICE", DUPLICATE),
    Ablation(("COMMIT_FIRST",), "NOTHING_RUNS_UNSPENT", RECEIPT),
    Ablation(("PUBLISH_FIRST",), "NOTHING_RUNS_UNPUBLISHED", RECEIPT),
    Ablation(("BUDGET_RECOUNT",), "THE_BUDGET_HOLDS", GRANT),
    Ablation(("SETTLE_ONCE",), "AT_MOST_ONE_VERDICT", RECEIPT),
    Ablation(("HEAD_LOCK", "POSITION_KEY"), "AT_MOST_ONE_VERDICT", RECEIPT),
    Ablation(("OWN_RECOVERY",), "AT_LEAST_ONE_VERDICT", RECEIPT),
    Ablation(("TAKEOVER",), "AT_LEAST_ONE_VERDICT", RECEIPT),
    Ablation(("REPUBLISHING",), "EVERY_VERDICT_IS_PUBLISHED", RECEIPT),
    Ablation(("HELD_CHECK",), "NO_TAKEOVER_WITHOUT_A_FAULT", RECEIPT),
    Ablation(("DISCARD_LAST",), "EVERY_ARRIVAL_IS_ANSWERED", RECEIPT),
    Ablation(("STALE_RELEASE",), "EVERY_ARRIVAL_IS_ANSWERED", RECEIPT),
    Ablation(("CLAIM_KEY",), "NO_ARRIVAL_IS_LOGGED_TWICE", RECEIPT),
    Ablation(("PUBLISH_LOCK",), "THE_CHECKPOINT_IS_SOUND", RECEIPT),
    Ablation(("CHECKPOINT_LAST",), "THE_CHECKPOINT_IS_SOUND", RECEIPT),
    Ablation(("REVOCATION_CHECK",), "NO_SPEND_AFTER_REVOCATION", TICKET),
    Ablation(("HEAD_LOCK", "POSITION_KEY"), "NO_SPEND_AFTER_REVOCATION", TICKET),
    Ablation(("KEY_RECHECK",), "NO_START_AFTER_REVOCATION", RECEIPT),
    Ablation(("CANCELLED_CHECK",), "NO_START_AFTER_REVOCATION", TICKET),
    Ablation(("NO_RERUN",), "NOTHING_STARTS_TWICE", LOST_JOB),
    Ablation(("RECORD_KEEPER_CHECK",), "NOTHING_STARTS_TWICE", ATTEMPT),
    Ablation(("RETIRE",), "NOTHING_STARTS_TWICE", ATTEMPT),
    Ablation(("SEND_ONCE",), "NO_LAUNCH_IS_SENT_TWICE", JOB),
    Ablation(("SEND_ONCE",), "NO_LAUNCH_BY_A_SUCCESSOR", JOB),
    Ablation(("NO_RELAUNCH",), "NO_LAUNCH_BY_A_SUCCESSOR", JOB),
    Ablation(("SETTLE_ONCE",), "AT_MOST_ONE_VERDICT", JOB),
    Ablation(("OWN_RECOVERY",), "AT_LEAST_ONE_VERDICT", JOB),
    Ablation(("TAKEOVER",), "AT_LEAST_ONE_VERDICT", JOB),
    Ablation(("RECORD_FIRST",), "NOT_STARTED_IS_TRUE", JOB),
    Ablation(("RECORD_KEEPER_CHECK",), "NOT_STARTED_IS_TRUE", JOB),
    Ablation(("RETIRE",), "NOT_STARTED_IS_TRUE", JOB),
    Ablation(("BOOT_CHECK",), "NOT_STARTED_IS_TRUE", LOST_JOB),
    Ablation(("FRESH_LAUNCHES",), "NOT_STARTED_IS_TRUE", JOB),
    Ablation(("ONE_THREAD",), "NOT_STARTED_IS_TRUE", JOB_TWO_FAULTS),
    Ablation(("FRESH_SCORER",), "NOT_STARTED_IS_TRUE", ATTEMPT),
    Ablation(("LAUNCH_NAMES_BOOT",), "NO_START_AFTER_THE_VERDICT", LOST_JOB),
    Ablation(("ACKNOWLEDGE_LAST",), "NO_OUTCOME_IS_LOST", JOB),
    Ablation(("LETTING_GO",), "NO_OUTCOME_IS_LOST", JOB),
    Ablation(("DOUBT_CHECK",), "NO_OUTCOME_IS_LOST", JOB_TWO_FAULTS),
    Ablation(("SETTLE_KEEPER_CHECK",), "NO_OUTCOME_IS_LOST", ATTEMPT),
    Ablation(("RECORDED_CHECK",), "NO_OUTCOME_IS_LOST", JOB),
    Ablation(("PEER_LOCK",), "NO_OUTCOME_IS_LOST", JOB),
    Ablation(("USE_BEFORE_LEDGER",), "NO_OUTCOME_IS_LOST", JOB),
    Ablation(("LIST_FIRST",), "NO_OUTCOME_IS_LOST", JOB),
    Ablation(("OWN_SWEEP",), "NO_SANDBOX_IS_LEFT", JOB),
    Ablation(("PEER_SWEEP",), "NO_SANDBOX_IS_LEFT", JOB),
]

# No promise rests on these, in these searches.
SAVE_WORK = {
    "CLAIMS": [DUPLICATE, Arrivals(0, 3, 0)],
    "ANSWERED_CHECK": [DUPLICATE, Arrivals(0, 3, 0)],
    "SEEN_CHECK": [Spend(1, 3, 0), ATTEMPT],
}
