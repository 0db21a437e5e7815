/* The supervisor's own seccomp filter, which the job inherits on top of the engine's.
 *
 * The job has our uid, which would let it lower our limits and priority, so those calls are refused. So are
 * io_uring and the socket families that ordinary programs do not use, which are where kernel flaws tend to be.
 * splice and sendfile can sleep while they hold a pipe's lock, which would stop us beyond any signal's reach. They
 * fail as they do on files that lack them, so programs fall back on read and write.
 */
#include <sys/prctl.h>
#include <sys/socket.h>

/* Seccomp's name for this ABI, and the numbers of some calls in its 32-bit one. Arm's has no socketcall. */
#if defined(__x86_64__)
#define ABI 0xC000003E
enum { OLD_PRLIMIT = 340, OLD_SCHED_SETATTR = 351, OLD_SOCKET = 359, OLD_SOCKETPAIR = 360, OLD_SPLICE = 313 };
#elif defined(__aarch64__)
#define ABI 0xC00000B7
enum { OLD_PRLIMIT = 369, OLD_SCHED_SETATTR = 380, OLD_SOCKET = 281, OLD_SOCKETPAIR = 288, OLD_SPLICE = 340 };
#endif
enum { OLD_SETPRIORITY = 97, OLD_SOCKETCALL = 102, OLD_SCHED_SETSCHEDULER = 156, OLD_SEND = 187, OLD_SEND64 = 239 };

/* The engine's seccomp profile refuses this call. The kernel itself lets it pass, and does nothing. */
static int has_engines_filter(void) {
    return sys(unshare, 0) < 0;
}

/* Returns whether the kernel took the filter. */
static int add_filter(void) {
    enum { NUMBER = 0, ARCH = 4, FIRST_ARGUMENT = 16, SECOND_ARGUMENT = 24, THIRD_ARGUMENT = 32 };
    enum { X32_MARK = 0x40000000, ONE_PROCESS = 0, US = 1, NETLINK_ROUTE = 0, MAKE_SOCKET = 1, MAKE_PAIR = 8 };
    enum { FAIL_WITH = 0x50000, LET_PASS = 0x7fff0000 };
    /* The filter's instructions, in order. */
    enum {
        GET_ARCH, IS_NATIVE,
        GET_CALL, UNMARK, IS_LIMIT, IS_SCHEDULER, IS_ATTRIBUTES, IS_PRIORITY, IS_SPLICE, IS_SEND,
        IS_SOCKET, IS_PAIR,
        GET_OLD_CALL, IS_OLD_LIMIT, IS_OLD_SCHEDULER, IS_OLD_ATTRIBUTES, IS_OLD_PRIORITY,
        IS_OLD_SPLICE, IS_OLD_SEND, IS_OLD_SEND64, IS_OLD_SOCKET, IS_OLD_PAIR, IS_OLD_SOCKETCALL,
        IS_RING_SETUP, IS_RING_ENTER, IS_RING_REGISTER,
        GET_SUBCALL, MAKES_SOCKET, MAKES_PAIR,
        GET_FAMILY, IS_UNIX, IS_INET, IS_INET6, IS_NETLINK, GET_PROTOCOL, IS_ROUTING,
        GET_WHICH, IS_ONE_PROCESS, GET_WHO, IS_WHO_US,
        GET_PID, IS_PID_US,
        REFUSE, NOT_FOR_THIS_FILE, NO_SUCH_FAMILY, NO_SUCH_CALL, ALLOW, LENGTH
    };
#define LOAD(at, field) [at] = {0x20, 0, 0, field}
#define AND(at, mask) [at] = {0x54, 0, 0, mask}
#define IF(at, value, then, otherwise) [at] = {0x15, then - at - 1, otherwise - at - 1, value}
#define RETURN(at, action) [at] = {0x06, 0, 0, action}
    static const struct { uint16_t code; uint8_t then, otherwise; uint32_t value; } filter[LENGTH] = {
        LOAD(GET_ARCH, ARCH),
        IF(IS_NATIVE, ABI, GET_CALL, GET_OLD_CALL),

        LOAD(GET_CALL, NUMBER),
        AND(UNMARK, ~X32_MARK),
        IF(IS_LIMIT, SYS_prlimit64, GET_PID, IS_SCHEDULER),
        IF(IS_SCHEDULER, SYS_sched_setscheduler, GET_PID, IS_ATTRIBUTES),
        IF(IS_ATTRIBUTES, SYS_sched_setattr, GET_PID, IS_PRIORITY),
        IF(IS_PRIORITY, SYS_setpriority, GET_WHICH, IS_SPLICE),
        IF(IS_SPLICE, SYS_splice, NOT_FOR_THIS_FILE, IS_SEND),
        IF(IS_SEND, SYS_sendfile, NOT_FOR_THIS_FILE, IS_SOCKET),
        IF(IS_SOCKET, SYS_socket, GET_FAMILY, IS_PAIR),
        IF(IS_PAIR, SYS_socketpair, GET_FAMILY, IS_RING_SETUP),

        LOAD(GET_OLD_CALL, NUMBER),
        IF(IS_OLD_LIMIT, OLD_PRLIMIT, GET_PID, IS_OLD_SCHEDULER),
        IF(IS_OLD_SCHEDULER, OLD_SCHED_SETSCHEDULER, GET_PID, IS_OLD_ATTRIBUTES),
        IF(IS_OLD_ATTRIBUTES, OLD_SCHED_SETATTR, GET_PID, IS_OLD_PRIORITY),
        IF(IS_OLD_PRIORITY, OLD_SETPRIORITY, GET_WHICH, IS_OLD_SPLICE),
        IF(IS_OLD_SPLICE, OLD_SPLICE, NOT_FOR_THIS_FILE, IS_OLD_SEND),
        IF(IS_OLD_SEND, OLD_SEND, NOT_FOR_THIS_FILE, IS_OLD_SEND64),
        IF(IS_OLD_SEND64, OLD_SEND64, NOT_FOR_THIS_FILE, IS_OLD_SOCKET),
        IF(IS_OLD_SOCKET, OLD_SOCKET, GET_FAMILY, IS_OLD_PAIR),
        IF(IS_OLD_PAIR, OLD_SOCKETPAIR, GET_FAMILY, IS_OLD_SOCKETCALL),
        IF(IS_OLD_SOCKETCALL, OLD_SOCKETCALL, GET_SUBCALL, IS_RING_SETUP),

        /* These three have the same numbers in every ABI. */
        IF(IS_RING_SETUP, SYS_io_uring_setup, NO_SUCH_CALL, IS_RING_ENTER),
        IF(IS_RING_ENTER, SYS_io_uring_enter, NO_SUCH_CALL, IS_RING_REGISTER),
        IF(IS_RING_REGISTER, SYS_io_uring_register, NO_SUCH_CALL, ALLOW),

        /* socketcall keeps the family in memory, where a filter cannot look. */
        LOAD(GET_SUBCALL, FIRST_ARGUMENT),
        IF(MAKES_SOCKET, MAKE_SOCKET, NO_SUCH_FAMILY, MAKES_PAIR),
        IF(MAKES_PAIR, MAKE_PAIR, NO_SUCH_FAMILY, ALLOW),

        /* The C library lists the network's interfaces over netlink. */
        LOAD(GET_FAMILY, FIRST_ARGUMENT),
        IF(IS_UNIX, AF_UNIX, ALLOW, IS_INET),
        IF(IS_INET, AF_INET, ALLOW, IS_INET6),
        IF(IS_INET6, AF_INET6, ALLOW, IS_NETLINK),
        IF(IS_NETLINK, AF_NETLINK, GET_PROTOCOL, NO_SUCH_FAMILY),
        LOAD(GET_PROTOCOL, THIRD_ARGUMENT),
        IF(IS_ROUTING, NETLINK_ROUTE, ALLOW, NO_SUCH_FAMILY),

        /* The priority of a whole group or user includes ours. */
        LOAD(GET_WHICH, FIRST_ARGUMENT),
        IF(IS_ONE_PROCESS, ONE_PROCESS, GET_WHO, REFUSE),
        LOAD(GET_WHO, SECOND_ARGUMENT),
        IF(IS_WHO_US, US, REFUSE, ALLOW),

        LOAD(GET_PID, FIRST_ARGUMENT),
        IF(IS_PID_US, US, REFUSE, ALLOW),

        RETURN(REFUSE, FAIL_WITH | EPERM),
        RETURN(NOT_FOR_THIS_FILE, FAIL_WITH | EINVAL),
        RETURN(NO_SUCH_FAMILY, FAIL_WITH | EAFNOSUPPORT),
        RETURN(NO_SUCH_CALL, FAIL_WITH | ENOSYS),
        RETURN(ALLOW, LET_PASS),
    };
    struct { uint16_t length; const void *filter; } program = {LENGTH, filter};
    return sys(prctl, PR_SET_SECCOMP, 2 /* SECCOMP_MODE_FILTER */, &program) == 0;
}
