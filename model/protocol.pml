/*
 * Claim, spend, launch, record, publish and recovery, for two workers on one ledger and one home.
 * README.md says how to run it, and what it leaves out.
 *
 * A transition holds at most one of the code's transactions or renames. Its STEP names the function under
 * `appliance` that it stands for, so a counterexample reads as a list of calls. Any thread may move next, so
 * each can be as slow as it likes. Where the code polls, the model waits.
 *
 * takeover.pml has what lies between step 9 and the verdict. Here a spend has no keeper, so a worker that was
 * taken for dead may still launch and settle. That allows more than the code does.
 */

#include "common.h"

/* ---- Promises ------------------------------------------------------------------------------------------ */

/* Each is asserted where it could break. README.md puts them in words. */
#define NOTHING_RUNS_TWICE 0
#define NOTHING_RUNS_UNSPENT 1
#define NOTHING_RUNS_UNPUBLISHED 2
#define THE_BUDGET_HOLDS 3
#define AT_MOST_ONE_VERDICT 4
#define AT_LEAST_ONE_VERDICT 5
#define EVERY_VERDICT_IS_PUBLISHED 6
#define NO_TAKEOVER_WITHOUT_A_FAULT 7
#define EVERY_ARRIVAL_IS_ANSWERED 8
#define NO_ARRIVAL_IS_LOGGED_TWICE 9
#define THE_CHECKPOINT_IS_SOUND 10
#define NO_SPEND_AFTER_REVOCATION 11
#define NO_START_AFTER_REVOCATION 12

/* ---- Protections --------------------------------------------------------------------------------------- */

/* Each can be taken out. README.md says what it is in the code, and what then goes wrong. */
#define CLAIMS 0
#define ANSWERED_CHECK 1
#define UNSPENT_CHECK 2
#define NEVER_RUN_CHECK 3
#define SPEND_KEYS 4
#define HEAD_LOCK 5
#define POSITION_KEY 6
#define CLAIM_KEY 7
#define BUDGET_RECOUNT 8
#define REVOCATION_CHECK 9
#define COMMIT_FIRST 10
#define PUBLISH_FIRST 11
#define DISCARD_LAST 12
#define KEY_RECHECK 13
#define CANCELLED_CHECK 14
#define SETTLE_ONCE 15
#define HELD_CHECK 16
#define OWN_RECOVERY 17
#define TAKEOVER 18
#define STALE_RELEASE 19
#define REPUBLISHING 20
#define PUBLISH_LOCK 21
#define CHECKPOINT_LAST 22

/* ---- Settings ------------------------------------------------------------------------------------------ */

hidden byte drops;          /* files in the inbox, all holding the same one-time receipt: 0 to 2 */
hidden byte tickets;        /* jobs queued under one open grant: 0 to 3 */
hidden byte most_faults;    /* crashes, silences and broken commits, in all */
#define BUDGET 2            /* the grant's slots */

/* ---- State --------------------------------------------------------------------------------------------- */

/* Arrivals 0 and 1 are the files, and both name job 0. Arrivals 2 to 4 are the tickets of jobs 1 to 3. */
#define IS_TICKET(a) ((a) >= 2)
#define JOB_OF(a) (IS_TICKET(a) -> (a) - 1 : 0)
/* A file has a claim of its own. A grant's tickets share one. */
#define CLAIM_OF(a) (IS_TICKET(a) -> 2 : (a))
#define ARRIVALS ((BIT(drops) - 1) | ((BIT(tickets) - 1) << 2))
#define NOBODY 2

/* The inbox and the queue. */
byte waiting;

/* The ledger. The log is a set: job j's admission is entry j, and its verdict is entry 4 + j. */
#define VERDICT(j) (4 + (j))
#define IS_OPEN(j) (HAS(entries, j) && !HAS(entries, VERDICT(j)))
byte entries;
byte logged;                /* arrivals whose claim has an entry: an admission or a refusal */
byte slots;                 /* rows of `spends`: slot 0 is the receipt's, and the rest are the grant's */
byte granted;               /* how many rows are the grant's */
byte spender[4];            /* by job, while its spend is open: the worker, */
byte spent_for[4];          /* and the arrival */
bool revocation_logged;
byte claimant[3] = NOBODY;
/* Worker w has two threads that write: its slot is thread w, and its upkeep is thread 2 + w. */
byte writing;               /* threads that are inside a transaction */
byte overtaken;             /* those of them whose place in the log another has taken since */

/* The shared home. */
bool key_revoked;           /* config/revoked_keys lists the key that signed the receipt and the grant */
bool withdrawn;             /* the grant's marker in state/ */
byte published;             /* jobs with a verdict.json */
byte checkpoint;            /* the entries that it covers */

/* The workers. */
mtype = {
    Idle, Claimed, Unanswered, Examined, Spending, Spent, Admitted, Wanted, Ended, Settling,
    Refused, Answered, Done, Orphaned, Projecting
}
mtype at[2] = Idle;         /* where the slot's thread is, */
byte arrival[2], slot[2];   /* and what it has in hand */
mtype upkeep[2] = Idle;     /* where the upkeep's thread is, */
byte orphan[2];             /* and the job that it is settling */
mtype publisher[2] = Idle;  /* whoever holds the publishing lock; the second is for when there is no lock */
byte batch[2];              /* the entries that it has read */
byte silent;                /* workers that the other takes for dead */
byte gone;                  /* workers that are dead, and never come back */
byte asking;                /* with no REPUBLISHING: workers that have written, and not died since */
byte faults;

/* Only the promises read these. */
byte jobs_run, slots_run;
byte answered;              /* arrivals that were admitted or refused, in the log or outside it */
byte past_revocation;       /* workers that began step 9 after a revocation, and went on */

/* Inside a worker's process, `w` is its number. */
#define OTHER (1 - w)
#define MINE arrival[w]
#define JOB JOB_OF(arrival[w])
#define IS_CANCELLED (IS_TICKET(MINE) && withdrawn)
#define IS_SPENT_RECEIPT (!IS_TICKET(MINE) && HAS(slots, 0))
#define IS_OVER_BUDGET (IS_TICKET(MINE) && granted >= BUDGET)
/* Until the first fault the workers are alike, so it may as well strike worker 0. */
#define MAY_FAIL (faults < most_faults && (w == 0 || faults > 0))

/* ---- Transactions -------------------------------------------------------------------------------------- */

/*
 * A write locks the log's head first, so its checks and its commit are one transition. With no HEAD_LOCK they
 * are two, and of two writers that read the same head, the later one breaks the key of the log's positions.
 */
#define LOST_ITS_PLACE(thread) (ON(POSITION_KEY) && HAS(overtaken, thread))
#define LEAVE(thread) REMOVE(writing, thread); REMOVE(overtaken, thread)
#define APPEND overtaken = writing
#define ASK_TO_PUBLISH asking = asking | (OFF(REPUBLISHING) << w)

#define MAY_SPEND (!(ON(UNSPENT_CHECK) && IS_SPENT_RECEIPT) \
    && !(ON(NEVER_RUN_CHECK) && HAS(entries, JOB)) \
    && !(ON(REVOCATION_CHECK) && IS_CANCELLED) \
    && !(ON(BUDGET_RECOUNT) && IS_OVER_BUDGET))
#define NEXT_SLOT (IS_TICKET(MINE) -> 1 + granted : 0)

inline commit_spend() {
    if
    :: LOST_ITS_PLACE(w) || (ON(SPEND_KEYS) && (HAS(slots, slot[w]) || HAS(entries, JOB))) ||
            (ON(CLAIM_KEY) && HAS(logged, MINE)) ->
        /* A broken key is LEDGER_DAMAGED, which refuses a receipt and makes a ticket wait. */
        slot[w] = 0; at[w] = (IS_TICKET(MINE) -> Done : Refused)
    :: else ->
        PROMISE(NO_ARRIVAL_IS_LOGGED_TWICE, !HAS(logged, MINE));
        PROMISE(NO_SPEND_AFTER_REVOCATION, !(IS_TICKET(MINE) && revocation_logged));
        PROMISE(THE_BUDGET_HOLDS, !IS_OVER_BUDGET);
        APPEND; ADD(entries, JOB); ADD(logged, MINE); ADD(answered, MINE); ADD(slots, slot[w]);
        spender[JOB] = w; spent_for[JOB] = MINE;
        /* To every worker, a ticket with a spend is as good as gone. A file stays until it is deleted. */
        if :: IS_TICKET(MINE) -> granted++; REMOVE(waiting, MINE) :: else fi;
        ASK_TO_PUBLISH; at[w] = Spent
    fi;
    LEAVE(w)
}

#define NEEDS_A_VERDICT(j) (IS_OPEN(j) || OFF(SETTLE_ONCE))
#define COMMIT_VERDICT(j) \
    PROMISE(AT_MOST_ONE_VERDICT, !HAS(entries, VERDICT(j))); \
    APPEND; ADD(entries, VERDICT(j)); spender[j] = 0; spent_for[j] = 0; ASK_TO_PUBLISH

/* ---- A worker's slot: from an arrival to its verdict --------------------------------------------------- */

/* Arrivals that nobody has in hand or has answered are alike, so only the first of a kind is tried. */
#define IN_OTHERS_HAND(a) (at[OTHER] != Idle && arrival[OTHER] == (a))
#define IS_FRESH(a) (HAS(waiting, a) && !HAS(logged, a) && !IN_OTHERS_HAND(a) && \
    (IS_TICKET(a) || claimant[CLAIM_OF(a)] == NOBODY))
#define MAY_TAKE(a) (at[w] == Idle && HAS(waiting, a) && claimant[CLAIM_OF(a)] != OTHER)

inline take(a) {
    STEP("ledger.peers.Peers.claim");
    if :: ON(CLAIMS) -> claimant[CLAIM_OF(a)] = w :: else fi;
    if :: OFF(DISCARD_LAST) -> REMOVE(waiting, a) :: else fi;
    MINE = a; at[w] = Claimed
}

inline release_claim() {
    if :: claimant[CLAIM_OF(MINE)] == w -> claimant[CLAIM_OF(MINE)] = NOBODY :: else fi
}

inline forget_the_run() { slot[w] = 0; REMOVE(past_revocation, w) }

inline slot_moves() {
    if
    :: at[w] == Claimed && !IS_TICKET(MINE) -> STEP("worker.intake.handlers.Handlers._is_answered");
        at[w] = (ON(ANSWERED_CHECK) && HAS(logged, MINE) -> Answered : Unanswered)
    :: at[w] == Claimed && IS_TICKET(MINE) -> STEP("worker.intake.handlers.Handlers.ticket");
        at[w] = (ON(ANSWERED_CHECK) && HAS(logged, MINE) -> Done : Unanswered)

    /* Steps 1 to 7, and the look at the keys just before step 8. What they read may be stale by then. */
    :: at[w] == Unanswered -> STEP("worker.boundary.examine");
        if
        :: key_revoked || IS_CANCELLED || IS_OVER_BUDGET || (ON(UNSPENT_CHECK) && IS_SPENT_RECEIPT) ->
            at[w] = Refused
        :: else -> at[w] = Examined
        fi

    /* Step 8. */
    :: at[w] == Examined -> STEP("worker.boundary.Boundary._spend");
        if
        :: !MAY_SPEND -> at[w] = Refused
        :: MAY_SPEND && ON(HEAD_LOCK) -> slot[w] = NEXT_SLOT; commit_spend()
        :: else -> slot[w] = NEXT_SLOT; ADD(writing, w); at[w] = Spending
        fi
    :: OFF(HEAD_LOCK) && at[w] == Spending -> STEP("ledger.transaction.Transaction.spend");
        commit_spend()

    /* It waits for the spend to be published, and then lets go of what it was taken from. */
#define IS_PUBLISHED (HAS(checkpoint, JOB) || OFF(PUBLISH_FIRST))
    :: at[w] == Spent && IS_PUBLISHED && !IS_TICKET(MINE) -> STEP("worker.intake.inbox.Inbox.discard");
        REMOVE(waiting, MINE); at[w] = Admitted
    :: at[w] == Spent && IS_PUBLISHED && IS_TICKET(MINE) -> STEP("ledger.peers.Peers.release");
        release_claim(); at[w] = Admitted

    /* Step 9. A job that stops here has still spent its slot, and gets its verdict. */
    :: at[w] == Admitted -> STEP("worker.boundary.Boundary._check_sandbox");
        if
        :: (ON(KEY_RECHECK) && key_revoked) || (ON(CANCELLED_CHECK) && IS_CANCELLED) ->
            forget_the_run(); at[w] = Ended
        :: else ->
            if :: key_revoked || IS_CANCELLED -> ADD(past_revocation, w) :: else fi;
            at[w] = Wanted
        fi

    /* Step 10. The worker follows the job for as long as this stays `Ended`. */
    :: at[w] == Wanted -> STEP("sandbox.runner.Sandbox.launch");
        PROMISE(NOTHING_RUNS_TWICE, !HAS(slots_run, slot[w]) && !HAS(jobs_run, JOB));
        PROMISE(NOTHING_RUNS_UNSPENT, HAS(slots, slot[w]) && HAS(entries, JOB));
        PROMISE(NOTHING_RUNS_UNPUBLISHED, HAS(checkpoint, JOB));
        PROMISE(NO_START_AFTER_REVOCATION, !HAS(past_revocation, w));
        POSSIBLE("a job that is past step 9 starts after a revocation", key_revoked || IS_CANCELLED);
        ADD(slots_run, slot[w]); ADD(jobs_run, JOB);
        forget_the_run(); at[w] = Ended

    :: at[w] == Ended -> STEP("worker.record.recorder.Recorder.try_settle");
        POSSIBLE("a slow worker's result is dropped", HAS(jobs_run, JOB) && !IS_OPEN(JOB) && HAS(silent, w));
        if
        :: !NEEDS_A_VERDICT(JOB) -> at[w] = Done
        :: NEEDS_A_VERDICT(JOB) && ON(HEAD_LOCK) -> COMMIT_VERDICT(JOB); at[w] = Done
        :: else -> ADD(writing, w); at[w] = Settling
        fi
    :: OFF(HEAD_LOCK) && at[w] == Settling -> STEP("ledger.transaction.Transaction.settle");
        if
        :: LOST_ITS_PLACE(w) -> at[w] = Ended
        :: else -> COMMIT_VERDICT(JOB); at[w] = Done
        fi;
        LEAVE(w)

    /* A file's refusal goes in the log, and a ticket's does not. */
    :: at[w] == Refused && !IS_TICKET(MINE) -> STEP("worker.record.refusals.Refusals.of_receipt");
        if
        :: HAS(logged, MINE) && ON(ANSWERED_CHECK) -> at[w] = Done
        :: HAS(logged, MINE) && OFF(ANSWERED_CHECK) && ON(CLAIM_KEY) -> at[w] = Answered
        :: else ->
            PROMISE(NO_ARRIVAL_IS_LOGGED_TWICE, !HAS(logged, MINE));
            APPEND; ADD(logged, MINE); ADD(answered, MINE); at[w] = Answered
        fi
    :: at[w] == Refused && IS_TICKET(MINE) -> STEP("worker.record.refusals.Refusals.of_ticket");
        ADD(answered, MINE); at[w] = Answered
    /* A file that turns out to have been admitted is deleted instead, which comes to the same here. */
    :: at[w] == Answered && !IS_TICKET(MINE) -> STEP("worker.intake.inbox.Inbox.set_aside");
        REMOVE(waiting, MINE); at[w] = Done
    :: at[w] == Answered && IS_TICKET(MINE) -> STEP("worker.intake.queue.clear_refused");
        REMOVE(waiting, MINE); at[w] = Done

    :: at[w] == Done -> STEP("ledger.peers.Peers.release");
        release_claim(); MINE = 0; at[w] = Idle
    fi
}

/* ---- A worker's upkeep: leases and recovery ------------------------------------------------------------ */

#define OTHER_IS_AT(place, j) (at[OTHER] == place && JOB_OF(arrival[OTHER]) == (j))
#define IS_HELD(j) (ON(HELD_CHECK) && at[w] != Idle && MINE == spent_for[j])
#define IS_ORPHAN(j) (upkeep[w] == Idle && IS_OPEN(j) && \
    (spender[j] == w -> ON(OWN_RECOVERY) && !IS_HELD(j) : ON(TAKEOVER) && HAS(silent, OTHER)))
#define IS_STALE(c) (claimant[c] == OTHER -> HAS(silent, OTHER) : \
    claimant[c] == w && (at[w] == Idle || CLAIM_OF(MINE) != (c)))

inline suspect(j) { STEP("worker.record.recovery.find_orphans"); orphan[w] = j; upkeep[w] = Orphaned }
inline drop_claim(c) { if :: IS_STALE(c) -> claimant[c] = NOBODY :: else fi }

/* Whichever verdict it is: the real outcome, not started, or indeterminate. */
inline commit_recovered() {
    PROMISE(NO_TAKEOVER_WITHOUT_A_FAULT, faults > 0);
    POSSIBLE("a worker settles its own spend after a fault", spender[orphan[w]] == w);
    POSSIBLE("a dead worker's spend is taken over", spender[orphan[w]] == OTHER && HAS(gone, OTHER));
    POSSIBLE("a running job is taken over", OTHER_IS_AT(Ended, orphan[w]) && HAS(jobs_run, orphan[w]));
    COMMIT_VERDICT(orphan[w]);
    orphan[w] = 0; upkeep[w] = Idle
}

inline upkeep_moves() {
    if
    :: upkeep[w] == Orphaned -> STEP("worker.boundary.Boundary.resume");
        if
        :: !NEEDS_A_VERDICT(orphan[w]) -> orphan[w] = 0; upkeep[w] = Idle
        :: NEEDS_A_VERDICT(orphan[w]) && ON(HEAD_LOCK) -> commit_recovered()
        :: else -> ADD(writing, 2 + w); upkeep[w] = Settling
        fi
    :: OFF(HEAD_LOCK) && upkeep[w] == Settling -> STEP("ledger.transaction.Transaction.settle");
        if
        :: LOST_ITS_PLACE(2 + w) -> upkeep[w] = Orphaned
        :: else -> commit_recovered()
        fi;
        LEAVE(2 + w)
    fi
}

/* ---- A worker, and what can befall it ------------------------------------------------------------------ */

/* The database undoes its transactions, and the kernel drops its locks. */
inline crash() {
    LEAVE(w); LEAVE(2 + w); REMOVE(asking, w);
    forget_the_run(); at[w] = Idle; MINE = 0; upkeep[w] = Idle; orphan[w] = 0;
    if
    :: publisher[0] != Idle -> printf("> it was the one publishing\n"); publisher[0] = Idle; batch[0] = 0
    :: true
    fi
}

proctype Worker(bit w) {
end:
    do
    :: d_step { MAY_TAKE(0) -> take(0) }
    :: d_step { MAY_TAKE(1) && !(IS_FRESH(1) && IS_FRESH(0)) -> take(1) }
    :: d_step { MAY_TAKE(2) -> take(2) }
    :: d_step { MAY_TAKE(3) && !(IS_FRESH(3) && IS_FRESH(2)) -> take(3) }
    :: d_step { MAY_TAKE(4) && !(IS_FRESH(4) && (IS_FRESH(2) || IS_FRESH(3))) -> take(4) }
    :: d_step { slot_moves() }
    /* With no good signature, a file is refused outside the log. */
    :: d_step { at[w] == Unanswered && !IS_TICKET(MINE) && key_revoked -> STEP("worker.boundary.verify");
        ADD(answered, MINE); at[w] = Answered }

    :: d_step { HAS(silent, w) -> STEP("ledger.peers.Peers.beat"); REMOVE(silent, w) }
    :: d_step { ON(STALE_RELEASE) && (IS_STALE(0) || IS_STALE(1) || IS_STALE(2)) ->
        STEP("ledger.peers.Peers.release_stale");
        drop_claim(0); drop_claim(1); drop_claim(2) }
    :: d_step { IS_ORPHAN(0) -> suspect(0) }
    :: d_step { IS_ORPHAN(1) -> suspect(1) }
    :: d_step { IS_ORPHAN(2) -> suspect(2) }
    :: d_step { IS_ORPHAN(3) -> suspect(3) }
    :: d_step { upkeep_moves() }

    :: atomic { MAY_FAIL ->
        if
        :: FAULT("a crash, and a restart within the lease"); crash()
        :: FAULT("a crash, and a restart after the lease"); crash(); ADD(silent, w)
        :: gone == 0 -> FAULT("a crash for good"); crash(); ADD(silent, w); ADD(gone, w); break
        :: !HAS(silent, w) -> FAULT("it is so slow that it is taken for dead"); ADD(silent, w)
        /* The connection breaks at a commit, and the worker cannot tell which way that went. */
        :: at[w] == Examined && MAY_SPEND -> FAULT("a spend's commit fails");
            if
            :: ON(COMMIT_FIRST) -> at[w] = Done
            :: else -> slot[w] = NEXT_SLOT; at[w] = Admitted
            fi
        :: at[w] == Examined && MAY_SPEND -> FAULT("a spend's commit only seems to fail");
            slot[w] = NEXT_SLOT; commit_spend(); slot[w] = 0; at[w] = Done
        :: at[w] == Ended && IS_OPEN(JOB) -> FAULT("a verdict's commit only seems to fail");
            COMMIT_VERDICT(JOB)
        fi }
    od
}

/* ---- Publishing ---------------------------------------------------------------------------------------- */

/*
 * Any thread of any living worker, once it has the lock. Each write asks for it, and so does every round of
 * upkeep. Of the files that it writes, only a verdict's and the checkpoint matter here.
 */
#define UNWRITTEN(p) ((batch[p] >> 4) & ~published)
#define FIRST(set) (HAS(set, 0) -> 0 : (HAS(set, 1) -> 1 : (HAS(set, 2) -> 2 : 3)))

inline publisher_moves(p) {
    if
    :: publisher[p] == Idle && (p == 0 || OFF(PUBLISH_LOCK)) && checkpoint != entries &&
            (ON(REPUBLISHING) || asking != 0) ->
        SHARED_STEP("worker.record.publisher.Publisher.publish");
        batch[p] = entries; publisher[p] = Projecting
    :: publisher[p] == Projecting && (UNWRITTEN(p) == 0 || OFF(CHECKPOINT_LAST)) ->
        SHARED_STEP("ledger.store.Ledger.sign_checkpoint");
        /* It never shrinks, and covers only what is there. */
        PROMISE(THE_CHECKPOINT_IS_SOUND, (checkpoint & ~batch[p]) == 0 && UNWRITTEN(p) == 0);
        checkpoint = batch[p]; batch[p] = 0; publisher[p] = Idle
    :: publisher[p] == Projecting && UNWRITTEN(p) != 0 ->
        SHARED_STEP("worker.record.projection._project_verdict");
        ADD(published, FIRST(UNWRITTEN(p)))
    fi
}

/* ---- The start, publishing, one revocation, and the end ------------------------------------------------ */

#define BOTH_LOGGED (HAS(logged, 0) && HAS(logged, 1))
#define BOTH_RAN (HAS(slots_run, 1) && HAS(slots_run, 2))
#define THIRD_REFUSED (HAS(answered, 4) && !HAS(entries, 3))

init {
    atomic {
        c_code {
            drops = atoi(getenv("DROPS")); tickets = atoi(getenv("TICKETS"));
            most_faults = atoi(getenv("FAULTS"));
            checked = atoi(getenv("CHECKED")); removed = atoi(getenv("REMOVED"));
        };
        waiting = ARRIVALS;
        run Worker(0); run Worker(1)
    }
    /* This waits at an `accept` label, so any cycle is an error: every run gets to the end. */
accept:
    do
    :: d_step { publisher_moves(0) }
    :: d_step { publisher_moves(1) }

    /* The key or the grant is revoked. If that comes after everything else, it is as good as never. */
    :: d_step { !key_revoked && !withdrawn -> SHARED_STEP("admin.signers.revoke"); key_revoked = true }
    /* The marker is written inside the transaction, but stays if that fails. The rest is then tried again. */
    :: d_step { !key_revoked && !withdrawn && tickets > 0 ->
        SHARED_STEP("worker.record.refusals.Refusals.cancel");
        withdrawn = true }
    :: d_step { withdrawn && !revocation_logged ->
        SHARED_STEP("ledger.transaction.Transaction.append");
        APPEND; revocation_logged = true }

    /* Nothing else can move. Faults must be used up first, but a silence and then a beat change nothing. */
    :: timeout -> break
    od;
    atomic {
        PROMISE(AT_LEAST_ONE_VERDICT, (entries >> 4) == (entries & 15));
        PROMISE(EVERY_VERDICT_IS_PUBLISHED, published == (entries >> 4) && checkpoint == entries);
        PROMISE(EVERY_ARRIVAL_IS_ANSWERED, answered == ARRIVALS && waiting == 0);
        POSSIBLE("the receipt's job runs, and its duplicate is refused", HAS(jobs_run, 0) && BOTH_LOGGED);
        POSSIBLE("both of the grant's slots run, and a third job is refused", BOTH_RAN && THIRD_REFUSED);
        POSSIBLE("a spent slot never runs", (entries & 15) != jobs_run)
    }
}
