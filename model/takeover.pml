/*
 * One spend, from its first sandbox to its verdict, while its workers die, stall and take it from each other.
 * README.md says how to run it, and what it leaves out.
 *
 * A transition holds at most one transaction, or one exchange with a supervisor. Its STEP names the function
 * under `appliance` that it stands for. Any thread may move next, so each can be as slow as it likes. Where
 * the code polls, the model waits.
 */

#include "common.h"

/* ---- Promises ------------------------------------------------------------------------------------------ */

/* Each is asserted where it could break. README.md puts them in words. */
#define NOTHING_STARTS_TWICE 0
#define NO_LAUNCH_IS_SENT_TWICE 1
#define NO_LAUNCH_BY_A_SUCCESSOR 2
#define AT_MOST_ONE_VERDICT 3
#define AT_LEAST_ONE_VERDICT 4
#define NOT_STARTED_IS_TRUE 5
#define NO_START_AFTER_THE_VERDICT 6
#define NO_OUTCOME_IS_LOST 7
#define NO_SANDBOX_IS_LEFT 8

/* ---- Protections --------------------------------------------------------------------------------------- */

/* Each can be taken out. README.md says what it is in the code, and what then goes wrong. */
#define RECORD_FIRST 0
#define RECORD_KEEPER_CHECK 1
#define DOUBT_CHECK 2
#define SEND_ONCE 3
#define LAUNCH_NAMES_BOOT 4
#define BOOT_CHECK 5
#define RETIRE 6
#define NO_RERUN 7
#define NO_RELAUNCH 8
#define FRESH_SCORER 9
#define SETTLE_ONCE 10
#define SETTLE_KEEPER_CHECK 11
#define ACKNOWLEDGE_LAST 12
#define LETTING_GO 13
#define OWN_RECOVERY 14
#define TAKEOVER 15
#define ONE_THREAD 16
#define SEEN_CHECK 17
#define FRESH_LAUNCHES 18
#define OWN_SWEEP 19
#define PEER_SWEEP 20
#define PEER_LOCK 21
#define LIST_FIRST 22
#define USE_BEFORE_LEDGER 23
#define RECORDED_CHECK 24

/* ---- Settings ------------------------------------------------------------------------------------------ */

hidden byte runs;           /* 1 for a job, and 2 for an attempt: its candidate, then its scorer */
hidden byte most_faults;    /* crashes, silences, broken connections and broken commits, in all */
hidden byte most_losses;    /* sandboxes that end or start again, by no worker's doing */

/* ---- State --------------------------------------------------------------------------------------------- */

#define JOB 0               /* the first run: a job, or a candidate */
#define SCORER 1
#define NONE 0              /* sandboxes are numbered from 1 */

mtype = {
    Absent, Parked, Running, Ended, Retired, Exited,
    Unspent, Open, Outcome, NotStarted, Indeterminate,
    Idle, Arrived, Leased, Wanted, Loaded, Recorded, Unrecorded, Following, Attaching,
    Orphaned, Resuming, Concluded, Settled, Acknowledged, Refused, Unused, Doomed
}

/* The engine. Workers and the ledger know only a sandbox's first boot id, so one bit stands for the id. */
mtype sandbox[6] = Absent;
byte makers;                /* sandboxes that carry worker 1's label, and not worker 0's */
byte scorers;               /* sandboxes that hold the scorer's files */
byte rebooted;              /* sandboxes with a new boot id */
byte in_flight;             /* sandboxes to which a LAUNCH is on its way */
byte litter;                /* workers that have left sandboxes which only a sweep will ever touch */

/* The ledger. */
mtype spend = Unspent;      /* then `Open`, and then its verdict */
bit keeper;
byte launches[2];           /* by run: the sandbox */
#define IS_RECORDED(s) (spend == Open && (launches[JOB] == (s) || launches[SCORER] == (s)))

/* Worker w works on the spend in thread w. With no ONE_THREAD, it may do so in thread 2 + w as well. */
mtype at[4] = Idle;         /* where the thread is, */
byte turn[4], hand[4];      /* the run and the sandbox that it is on, */
mtype conclusion[4];        /* and the verdict that it means to write */
byte leased[4];             /* sandboxes that it made, and has not let go of */
byte seen[4];               /* the keeper that `find_orphans` saw */
byte unseen[4];             /* with no FRESH_LAUNCHES: the runs for which it saw no launch */
mtype sweep[2] = Idle;      /* where the worker's sweep is, */
byte swept[2];              /* and the sandbox that it is judging */
byte silent;                /* workers that the other takes for dead */
byte down;                  /* those of them with no process, so that their lock is free */
byte gone;                  /* those of them that never come back */
byte faults, losses;
hidden byte each;           /* a sandbox, within one transition */

/* Only the promises read these. */
byte sent;                  /* sandboxes to which a LAUNCH has been sent */
byte started, finished;     /* runs */
byte successors;            /* threads that took the spend over */

/* Inside a worker's processes, `w` is its number. Inside a thread, `t` is the thread's. */
#define OTHER (1 - w)
#define RUN turn[t]
#define MINE hand[t]
#define RUN_IN(s) (HAS(scorers, s) -> SCORER : JOB)
#define EXISTS(s) (sandbox[s] != Absent)
#define IS_UP(s) (EXISTS(s) && sandbox[s] != Exited)
#define IS_SAME_BOOT(s) (IS_UP(s) && !HAS(rebooted, s))
#define WOULD_OBEY(s) (sandbox[s] == Parked && (!HAS(rebooted, s) || OFF(LAUNCH_NAMES_BOOT)))
#define MAY_FAIL (faults < most_faults && !HAS(down, w))

/* ---- Sandboxes ----------------------------------------------------------------------------------------- */

#define IS_KNOWN(s) (launches[JOB] == s || launches[SCORER] == s || \
    hand[0] == s || hand[1] == s || hand[2] == s || hand[3] == s)
#define IS_FREE(s) (!EXISTS(s) && !IS_KNOWN(s))

/* It takes the lowest free number. Running out of numbers is an error of the search. */
inline lease() {
    MINE = NONE;
    if
    :: IS_FREE(1) -> MINE = 1
    :: IS_FREE(2) -> MINE = 2
    :: IS_FREE(3) -> MINE = 3
    :: IS_FREE(4) -> MINE = 4
    :: IS_FREE(5) -> MINE = 5
    :: else -> assert(false)
    fi;
    sandbox[MINE] = Parked; ADD(leased[t], MINE);
    makers = makers | (w << MINE); scorers = scorers | (RUN << MINE)
}

inline end_sweep(worker) { swept[worker] = NONE; sweep[worker] = Idle }

/* `s` must not be `swept[w]`, which changes on the way. */
inline destroy(s) {
    if
    :: EXISTS(s) ->
        sandbox[s] = Absent;
        REMOVE(makers, s); REMOVE(scorers, s); REMOVE(rebooted, s); REMOVE(in_flight, s); REMOVE(sent, s);
        REMOVE(leased[0], s); REMOVE(leased[1], s); REMOVE(leased[2], s); REMOVE(leased[3], s);
        /* A sweep that is judging it has nothing left to do. */
        if :: swept[0] == s -> end_sweep(0) :: else fi;
        if :: swept[1] == s -> end_sweep(1) :: else fi
    :: else
    fi
}

/* A sandbox that nobody knows, and where nothing can run, gives up its number. That saves many states. */
#define MAY_RUN(s) (sandbox[s] == Running || (HAS(in_flight, s) && WOULD_OBEY(s)))

inline note_litter() {
    for (each : 1 .. 5) {
        if
        :: EXISTS(each) && !IS_KNOWN(each) && !MAY_RUN(each) -> ADD(litter, HAS(makers, each)); destroy(each)
        :: else
        fi
    }
    skip
}

inline acknowledge(s) { if :: IS_UP(s) -> sandbox[s] = Exited :: else fi }

#define IS_FOUND (EXISTS(MINE) && !HAS(leased[t], MINE))

inline send_launch() {
    PROMISE(NO_LAUNCH_IS_SENT_TWICE, !HAS(sent, MINE));
    PROMISE(NO_LAUNCH_BY_A_SUCCESSOR, !HAS(successors, t) || (RUN == SCORER && !IS_FOUND));
    if :: EXISTS(MINE) -> ADD(sent, MINE); ADD(in_flight, MINE) :: else fi
}

/* A LAUNCH that never arrives is one that arrives after everything else. */
inline supervisor_moves(s) {
    if
    :: HAS(in_flight, s) -> SUPERVISOR("a LAUNCH arrives");
        REMOVE(in_flight, s);
        if
        :: WOULD_OBEY(s) ->
            PROMISE(NOTHING_STARTS_TWICE, !HAS(started, RUN_IN(s)));
            PROMISE(NOT_STARTED_IS_TRUE, spend != NotStarted);
            PROMISE(NO_START_AFTER_THE_VERDICT, spend == Open || RUN_IN(s) == SCORER);
            POSSIBLE("a job starts after its worker has died", RUN_IN(s) == JOB && HAS(gone, 0));
            POSSIBLE("a scorer starts after the verdict", spend == Indeterminate);
            ADD(started, RUN_IN(s)); sandbox[s] = Running
        :: else -> POSSIBLE("a late LAUNCH finds its sandbox retired", sandbox[s] == Retired)
        fi
    :: sandbox[s] == Running -> SUPERVISOR("the run ends");
        ADD(finished, RUN_IN(s)); sandbox[s] = Ended
    fi
}

proctype Supervisor(byte s) {
end:
    do
    :: d_step { supervisor_moves(s) }
    :: d_step { losses < most_losses && IS_UP(s) -> SUPERVISOR("it is killed, or hears nothing for too long");
        losses++; sandbox[s] = Exited }
    :: d_step { losses < most_losses && EXISTS(s) -> SUPERVISOR("the engine starts it again");
        losses++; sandbox[s] = Parked; ADD(rebooted, s) }
    od
}

/* ---- A thread: from a sandbox, or from an orphan, to the verdict --------------------------------------- */

/* The thread ends. What it leased stays on the engine, for a successor or a sweep. */
inline let_go(thread) {
    at[thread] = Idle; turn[thread] = 0; hand[thread] = NONE; conclusion[thread] = 0;
    leased[thread] = 0; seen[thread] = 0; unseen[thread] = 0; REMOVE(successors, thread)
}

inline give_way() {
    if :: OFF(LETTING_GO) -> destroy(launches[JOB]) :: else fi;
    let_go(t)
}

inline conclude(verdict) { conclusion[t] = verdict; RUN = 0; MINE = NONE; at[t] = Concluded }
inline want_a_fresh_sandbox() { MINE = NONE; at[t] = Wanted }

inline never_launched() {
    if
    :: (RUN == SCORER && ON(FRESH_SCORER)) || OFF(NO_RELAUNCH) -> want_a_fresh_sandbox()
    :: else -> conclude(NotStarted)
    fi
}

#define MAY_RECORD (spend == Open && (keeper == w || OFF(RECORD_KEEPER_CHECK)))
#define MAY_SETTLE ((spend == Open || OFF(SETTLE_ONCE)) && (keeper == w || OFF(SETTLE_KEEPER_CHECK)))

inline commit_verdict() {
    PROMISE(AT_MOST_ONE_VERDICT, spend == Open);
    PROMISE(NOT_STARTED_IS_TRUE, conclusion[t] != NotStarted || started == 0);
    PROMISE(NO_OUTCOME_IS_LOST, conclusion[t] != Indeterminate || losses > 0);
    PROMISE(NO_OUTCOME_IS_LOST, conclusion[t] != Outcome || finished == BIT(runs) - 1);
    spend = conclusion[t];
    POSSIBLE("a run is settled with no fault", spend == Outcome && faults == 0);
    POSSIBLE("a restarted worker collects its own job", spend == Outcome && w == 0 && HAS(successors, t));
    POSSIBLE("a dead worker's job is collected", spend == Outcome && runs == 1 && HAS(gone, OTHER));
    POSSIBLE("a successor launches the scorer", spend == Outcome && HAS(successors, t) && leased[t] != 0);
    POSSIBLE("a spent slot never runs", spend == NotStarted && losses == 0);
    POSSIBLE("a slow worker's job is not started", spend == NotStarted && at[OTHER] == Following);
    POSSIBLE("a run that ended is indeterminate", spend == Indeterminate && finished == BIT(runs) - 1);
    POSSIBLE("a job that never started is indeterminate", spend == Indeterminate && started == 0)
}

/* A worker beats before it judges a peer. Two silent ones could take the spend back and forth for ever. */
#define IS_BUSY (at[w] != Idle || at[2 + w] != Idle)
#define IS_ORPHAN (spend == Open && !HAS(down, w) && (keeper == w -> ON(OWN_RECOVERY) && !IS_BUSY : \
    ON(TAKEOVER) && HAS(silent, OTHER) && !HAS(silent, w) && (!IS_BUSY || OFF(ONE_THREAD))))

inline thread_moves() {
    if
    /* The first sandbox is leased before there is a spend. */
    :: at[t] == Arrived -> STEP("sandbox.pool.Pool.lease");
        lease(); at[t] = Leased
    :: at[t] == Leased -> STEP("worker.boundary.Boundary._spend");
        spend = Open; keeper = w; at[t] = Wanted

    /* Step 9. */
    :: at[t] == Wanted -> STEP("worker.boundary.Boundary._check_sandbox");
        if :: IS_SAME_BOOT(MINE) :: else -> destroy(MINE); lease() fi;
        at[t] = (ON(RECORD_FIRST) -> Loaded : Recorded)
    :: at[t] == Loaded || at[t] == Unrecorded -> STEP("ledger.transaction.Transaction.record_launch");
        if
        :: MAY_RECORD ->
            POSSIBLE("a fresh scorer replaces a retired one", sandbox[launches[RUN]] == Retired);
            launches[RUN] = MINE; at[t] = (at[t] == Loaded -> Recorded : Following)
        /* An earlier try may have recorded it after all, and then a successor needs it. */
        :: !MAY_RECORD && ON(DOUBT_CHECK) && IS_RECORDED(MINE) -> give_way()
        :: else -> at[t] = Refused
        fi
    :: at[t] == Refused -> STEP("sandbox.runner.Sandbox.destroy");
        destroy(MINE); give_way()

    /* Step 10. */
    :: at[t] == Recorded -> STEP("sandbox.runner.Sandbox.launch");
        send_launch(); at[t] = (ON(RECORD_FIRST) -> Following : Unrecorded)

    /* On a connection that it has. It waits while the supervisor is parked or running. */
    :: at[t] == Following && !(IS_SAME_BOOT(MINE) && (sandbox[MINE] == Parked || sandbox[MINE] == Running)) ->
        STEP("sandbox.runner.Sandbox.follow");
        if
        :: !IS_SAME_BOOT(MINE) -> at[t] = Attaching
        :: IS_SAME_BOOT(MINE) && sandbox[MINE] == Retired -> never_launched()
        :: else ->
            if :: OFF(ACKNOWLEDGE_LAST) -> acknowledge(MINE) :: else fi;
            if
            :: RUN + 1 == runs -> conclude(Outcome)
            :: else -> RUN++; MINE = NONE; at[t] = (HAS(successors, t) -> Resuming : Wanted)
            fi
        fi
    /* On a new connection: the boot id, then RETIRE, then the status. */
    :: at[t] == Attaching -> STEP("sandbox.runner.Sandbox.follow");
        if
        :: !IS_UP(MINE) || (ON(BOOT_CHECK) && HAS(rebooted, MINE)) ->
            if :: ON(NO_RERUN) -> conclude(Indeterminate) :: else -> want_a_fresh_sandbox() fi
        :: else ->
            if
            :: sandbox[MINE] == Parked && OFF(SEND_ONCE) -> send_launch(); at[t] = Following
            :: sandbox[MINE] == Parked && ON(SEND_ONCE) ->
                sandbox[MINE] = (ON(RETIRE) -> Retired : Parked); never_launched()
            :: sandbox[MINE] == Retired -> never_launched()
            :: else -> at[t] = Following
            fi
        fi

    :: at[t] == Concluded -> STEP("worker.record.recorder.Recorder.try_settle");
        if
        :: MAY_SETTLE -> commit_verdict(); conclusion[t] = 0; at[t] = Settled
        :: !MAY_SETTLE && spend != Open -> conclusion[t] = 0; at[t] = Settled
        :: else -> give_way()
        fi
    :: at[t] == Settled -> STEP("sandbox.runner.Sandbox.acknowledge");
        acknowledge(launches[JOB]); acknowledge(launches[SCORER]); at[t] = Acknowledged
    :: at[t] == Acknowledged -> STEP("sandbox.runner.Sandbox.destroy");
        destroy(launches[JOB]); destroy(launches[SCORER]); let_go(t)

    /* Recovery. */
    :: at[t] == Idle && IS_ORPHAN -> STEP("worker.record.recovery.find_orphans");
        if :: OFF(FRESH_LAUNCHES) -> unseen[t] = (launches[JOB] == NONE) | ((launches[SCORER] == NONE) << 1)
        :: else
        fi;
        seen[t] = keeper; at[t] = Orphaned
    :: at[t] == Orphaned -> STEP("ledger.transaction.Transaction.take_over");
        if
        :: keeper == seen[t] || OFF(SEEN_CHECK) ->
            keeper = w; seen[t] = 0; ADD(successors, t); at[t] = Resuming
        :: else -> let_go(t)
        fi
    :: at[t] == Resuming -> STEP("worker.boundary.Boundary.resume");
        if
        :: launches[RUN] == NONE || HAS(unseen[t], RUN) -> never_launched()
        :: else -> MINE = launches[RUN]; at[t] = Attaching
        fi
    fi
}

proctype Thread(byte t; bit w) {
end:
    do
    :: d_step { thread_moves(); note_litter() }
    /* It may find out at any time that the spend is no longer its own, or only when it comes to write. */
    :: d_step { at[t] == Following && keeper != w -> STEP("sandbox.runner.Sandbox.follow");
        give_way(); note_litter() }

    :: d_step { MAY_FAIL && at[t] == Following -> FAULT("its connection to the supervisor breaks");
        at[t] = Attaching }
    /* The connection breaks at a commit, and the worker cannot tell which way that went. */
    :: d_step { MAY_FAIL && at[t] == Loaded && MAY_RECORD ->
        FAULT("a record's commit only seems to fail, and it tries again");
        launches[RUN] = MINE; note_litter() }
    :: d_step { MAY_FAIL && at[t] == Loaded && MAY_RECORD ->
        FAULT("a record's commit only seems to fail, and it gives up");
        launches[RUN] = MINE; let_go(t); note_litter() }
    :: d_step { MAY_FAIL && at[t] == Concluded && MAY_SETTLE ->
        FAULT("a verdict's commit only seems to fail");
        commit_verdict() }
    :: d_step { MAY_FAIL && (at[t] == Loaded || at[t] == Orphaned || at[t] == Concluded) ->
        FAULT("a commit fails, and it gives up");
        let_go(t); note_litter() }
    od
}

/* ---- A worker: its sweep, and what can befall it ------------------------------------------------------- */

/*
 * A sweep lists the sandboxes, sets aside those that their makers may still record, reads the ledger, and
 * destroys the rest. The model follows it for one sandbox at a time. A listing that is older than the second
 * of those steps only holds fewer sandboxes, so the two are one transition.
 */
#define IS_OWN(s) (HAS(makers, s) == w)
#define LISTS(maker) (maker == w -> ON(OWN_SWEEP) : ON(PEER_SWEEP) && HAS(silent, OTHER))
#define IS_PEER_ALIVE (ON(PEER_LOCK) && !HAS(down, OTHER))
#define IS_LISTED(s) (EXISTS(s) && LISTS(HAS(makers, s)))
#define IS_IN_USE(s) (IS_OWN(s) -> HAS(leased[w] | leased[2 + w], s) : IS_PEER_ALIVE)
#define MAY_CLEAR(maker) (HAS(litter, maker) && !HAS(down, w) && LISTS(maker) && \
    (maker == w || !IS_PEER_ALIVE))
#define MAY_SWEEP(s) (sweep[w] == Idle && !HAS(down, w) && \
    (IS_LISTED(s) || (OFF(LIST_FIRST) && !EXISTS(s))) && (!IS_IN_USE(s) || OFF(USE_BEFORE_LEDGER)))

inline suspect(s) { STEP("sandbox.pool.Pool.sweep"); swept[w] = s; sweep[w] = Unused }

inline sweep_moves() {
    if
    :: sweep[w] == Unused && (!IS_RECORDED(swept[w]) || OFF(RECORDED_CHECK)) ->
        STEP("ledger.store.Ledger.reading");
        sweep[w] = Doomed
    :: sweep[w] == Doomed && (ON(LIST_FIRST) || IS_LISTED(swept[w])) &&
            (ON(USE_BEFORE_LEDGER) || !IS_IN_USE(swept[w])) ->
        STEP("sandbox.pool.Pool.sweep");
        each = swept[w]; destroy(each)
    fi
}

/* Its sandboxes go on, and so does a LAUNCH that it has sent. */
inline crash() { let_go(w); let_go(2 + w); end_sweep(w); note_litter() }

proctype Worker(bit w) {
end:
    do
    :: d_step { MAY_SWEEP(1) -> suspect(1) }
    :: d_step { MAY_SWEEP(2) -> suspect(2) }
    :: d_step { MAY_SWEEP(3) -> suspect(3) }
    :: d_step { MAY_SWEEP(4) -> suspect(4) }
    :: d_step { MAY_SWEEP(5) -> suspect(5) }
    :: d_step { MAY_CLEAR(w) -> STEP("sandbox.pool.Pool.sweep"); REMOVE(litter, w) }
    :: d_step { MAY_CLEAR(OTHER) -> STEP("sandbox.pool.Pool.sweep"); REMOVE(litter, OTHER) }
    :: d_step { sweep_moves() }

    :: d_step { HAS(down, w) && !HAS(gone, w) -> STEP("home.locks.locked"); REMOVE(down, w) }
    :: d_step { HAS(silent, w) && !HAS(down, w) -> STEP("ledger.peers.Peers.beat"); REMOVE(silent, w) }

    :: d_step { MAY_FAIL -> FAULT("a crash, and a restart within the lease"); crash() }
    :: d_step { MAY_FAIL -> FAULT("a crash, and a restart after the lease");
        crash(); ADD(silent, w); ADD(down, w) }
    :: d_step { MAY_FAIL && gone == 0 -> FAULT("a crash for good");
        crash(); ADD(silent, w); ADD(down, w); ADD(gone, w) }
    :: d_step { MAY_FAIL && !HAS(silent, w) -> FAULT("it is so slow that it is taken for dead");
        ADD(silent, w) }
    od
}

/* ---- The start and the end ----------------------------------------------------------------------------- */

#define IS_ANY_LEFT (EXISTS(1) || EXISTS(2) || EXISTS(3) || EXISTS(4) || EXISTS(5) || litter != 0)

init {
    atomic {
        c_code {
            runs = atoi(getenv("RUNS"));
            most_faults = atoi(getenv("FAULTS")); most_losses = atoi(getenv("LOSSES"));
            checked = atoi(getenv("CHECKED")); removed = atoi(getenv("REMOVED"));
        };
        at[0] = Arrived;
        run Thread(0, 0); run Thread(1, 1);
        if :: OFF(ONE_THREAD) -> run Thread(2, 0); run Thread(3, 1) :: else fi;
        run Supervisor(1); run Supervisor(2); run Supervisor(3); run Supervisor(4); run Supervisor(5);
        run Worker(0); run Worker(1)
    }
    /* This waits at an `accept` label, so any cycle is an error: every run gets to the end. */
accept:
    do
    /* Nothing else can move. Faults must be used up first, but a silence and then a beat change nothing. */
    :: timeout -> break
    od;
    atomic {
        PROMISE(AT_LEAST_ONE_VERDICT, spend != Open);
        PROMISE(NO_SANDBOX_IS_LEFT, !IS_ANY_LEFT)
    }
}
