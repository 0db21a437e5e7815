/* What both models use to state promises, to take protections out, and to say what happened. */

/* `init` reads every setting from the environment, so that one compiled verifier serves every search. */
hidden int checked;         /* the set of promises to check */
hidden int removed;         /* the set of protections to take out */

/* Sets are bits. */
#define BIT(n) (1 << (n))
#define HAS(set, n) (((set) & BIT(n)) != 0)
#define ADD(set, n) set = set | BIT(n)
#define REMOVE(set, n) set = set & ~BIT(n)

#define OFF(protection) HAS(removed, protection)
#define ON(protection) (!OFF(protection))
#define PROMISE(name, holds) assert(!HAS(checked, name) || (holds))

/* A search reports each of these lines when it first gets there, which shows that none is dead. */
#define REACHED c_code { { static int said; if (!said) printf("reached line %d\n", said = __LINE__); } }
#define STEP(function) REACHED; printf("> worker %d: ", w); printf(function); printf("\n")
#define SHARED_STEP(function) REACHED; printf("> "); printf(function); printf("\n")
#define SUPERVISOR(event) REACHED; printf("> sandbox %d: ", s); printf(event); printf("\n")
#define FAULT(what) faults++; STEP(what)
#define POSSIBLE(outcome, when) if :: (when) -> REACHED :: else fi
