/* PID 1 of every sandbox.
 *
 *     supervisor MAX_FILES MAX_BYTES N_VARIABLES [NAME=VALUE]... PROGRAM ARGV...
 *
 * It parks until stdin brings a launch: the wall time and the text's length (4 bytes each), then the text.
 * It runs the program with exactly that argv and environment, and kills every process in the sandbox when the
 * program ends, when the time is up, or when stdin brings anything more or closes. Then it sends /output.
 * Where the policy mounts a writable /work, it links the inputs there first, and sends its new files too.
 *
 * All that it reports goes to stdout in frames: a type byte, a 4-byte length and a body (see channel.py). The
 * job cannot forge or stop them: it is given other pipes, the kernel shields a PID 1 from its own namespace's
 * signals, this process is not dumpable, and `shield` keeps its limits and priority out of reach.
 * Any fault ends the process, and with it the whole sandbox.
 */
#define _GNU_SOURCE
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdint.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>

enum { EXIT_RAN = 0, EXIT_NEVER_LAUNCHED = 100, EXIT_FAULT = 101 };
enum { ENDED, TIMED_OUT, STOPPED };
enum { WITHIN_LIMITS, TOO_MANY_BYTES, TOO_MANY_FILES, TOO_DEEP, TOO_LONG };
enum { MAX_DEPTH = 32, MAX_PATH = 1024, MAX_INPUT_PATH = 2048, MAX_NAME = 255 };
enum { CHUNK = 65536, HEADER = 5, READER_PATIENCE_MS = 30000, LINGER_MS = 100, SECOND = 1000000 };

#if defined(__x86_64__)
__asm__(".globl _start\n_start: mov %rsp, %rdi\n and $-16, %rsp\n call supervise");
static long call(long number, long a, long b, long c, long d, long e) {
    register long r10 __asm__("r10") = d, r8 __asm__("r8") = e;
    __asm__ volatile("syscall" : "+a"(number) : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8) : "rcx", "r11", "memory");
    return number;
}
/* Seccomp's name for this ABI, and the numbers of two calls in its 32-bit one. */
#define LOADER "/lib64/ld-linux-x86-64.so.2"
#define LIBRARIES "/lib/x86_64-linux-gnu/"
#define ABI 0xC000003E
enum { OLD_PRLIMIT = 340, OLD_SCHED_SETATTR = 351 };
#elif defined(__aarch64__)
__asm__(".globl _start\n_start: mov x0, sp\n bl supervise");
static long call(long number, long a, long b, long c, long d, long e) {
    register long x8 __asm__("x8") = number, x0 __asm__("x0") = a, x1 __asm__("x1") = b;
    register long x2 __asm__("x2") = c, x3 __asm__("x3") = d, x4 __asm__("x4") = e;
    __asm__ volatile("svc 0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2), "r"(x3), "r"(x4) : "memory");
    return x0;
}
#define LOADER "/lib/ld-linux-aarch64.so.1"
#define LIBRARIES "/lib/aarch64-linux-gnu/"
#define ABI 0xC00000B7
enum { OLD_PRLIMIT = 369, OLD_SCHED_SETATTR = 380 };
#endif
#define CALL(n, a, b, c, d, e, ...) call(n, (long)(a), (long)(b), (long)(c), (long)(d), (long)(e))
/* A system call. It returns -errno on failure. */
#define sys(name, ...) CALL(SYS_##name, __VA_ARGS__, 0, 0, 0, 0, 0)

static char frame[HEADER + CHUNK], *const body = frame + HEADER;
/* The path that a walk has reached, and the same path under /input. */
static char input_path[sizeof "/input/" + MAX_INPUT_PATH + 1 + MAX_NAME + 1], *const path = input_path + 7;
static long deadline, job, files_left, bytes_left;
static struct { int64_t status, ending, oom_kills, micros; } report;
static char limit_passed, inputs_missing;

static _Noreturn void quit(int code) {
    for (;;) sys(exit_group, code);
}

static long must(long result) {
    if (result < 0) quit(job ? EXIT_FAULT : EXIT_NEVER_LAUNCHED);
    return result;
}

static long number(const char *text) {
    long value = 0;
    while (*text >= '0' && *text <= '9') value = value * 10 + *text++ - '0';
    return value;
}

/* Copy `text` and its end mark. Returns its length. */
static long copy(char *into, const char *text) {
    long length = 0;
    while ((into[length] = text[length])) length++;
    return length;
}

static int equal(const char *first, const char *second) {
    while (*first && *first == *second) first++, second++;
    return *first == *second;
}

static long micros(void) {
    struct timespec now;
    must(sys(clock_gettime, CLOCK_MONOTONIC, &now));
    return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

static void kill_all(int ending) {
    sys(kill, -1, SIGKILL);
    if (deadline) report.ending = ending;
    deadline = 0;
}

/* The only place that blocks while a job lives, so the deadline holds even if nobody reads our frames. */
static void await(struct pollfd *fds, int count) {
    long left = deadline ? deadline - micros() : READER_PATIENCE_MS * 1000L;
    if (left < 0) left = 0;
    if (deadline && left > SECOND) left = SECOND;
    struct timespec timeout = {left / 1000000, left % 1000000 * 1000};
    long ready = sys(ppoll, fds, count, &timeout, 0, 8);
    if (ready != -EINTR) must(ready);
    if (!deadline && !ready) quit(EXIT_FAULT);
    if (deadline && micros() >= deadline) kill_all(TIMED_OUT);
}

/* Send `size` bytes from `data`, which may be `body` itself. */
static void send(char type, const void *data, uint32_t size) {
    frame[0] = type;
    for (int i = 0; i < 4; i++) frame[1 + i] = size >> 8 * i;
    for (uint32_t i = 0; data != body && i < size; i++) body[i] = ((const char *)data)[i];
    for (long sent = 0; sent < HEADER + size;) {
        long count = sys(write, 1, frame + sent, HEADER + size - sent);
        if (count == -EAGAIN) await(&(struct pollfd){1, POLLOUT, 0}, 1);
        else sent += must(count);
    }
}

static long relay(int fd, char type, long most) {
    long count = sys(read, fd, body, most < CHUNK ? most : CHUNK);
    if (count > 0) send(type, body, count);
    return count;
}

static void receive(char *into, long size) {
    for (long count; size; into += count, size -= count)
        if ((count = sys(read, 0, into, size)) <= 0) quit(EXIT_NEVER_LAUNCHED);
}

/* The text is held whole before the job exists, so the job never reads a part of it. */
static int receive_text(long size) {
    int text = must(sys(memfd_create, "text", 1 /* MFD_CLOEXEC */));
    for (long count; size; size -= count) {
        receive(body, count = size < CHUNK ? size : CHUNK);
        if (sys(write, text, body, count) != count) quit(EXIT_NEVER_LAUNCHED);
    }
    must(sys(lseek, text, 0, SEEK_SET));
    return text;
}

/* The engine's seccomp profile refuses this call. The kernel itself lets it pass, and does nothing. */
static int is_filtered(void) {
    return sys(unshare, 0) < 0;
}

/* The job has our uid, which lets it lower our limits and priority: a seccomp filter refuses those calls. An
 * emulator may lack seccomp. A job that starves us there gets no verdict but "indeterminate". */
static void shield(void) {
    enum { NUMBER = 0, ARCH = 4, FIRST_ARGUMENT = 16, SECOND_ARGUMENT = 24 };
    enum { OLD_SETPRIORITY = 97, OLD_SCHED_SETSCHEDULER = 156, X32_MARK = 0x40000000, ONE_PROCESS = 0 };
    /* The filter's instructions, in order. */
    enum {
        GET_ARCH, IS_NATIVE,
        GET_CALL, UNMARK, IS_LIMIT, IS_SCHEDULER, IS_ATTRIBUTES, IS_PRIORITY,
        GET_OLD_CALL, IS_OLD_LIMIT, IS_OLD_SCHEDULER, IS_OLD_ATTRIBUTES, IS_OLD_PRIORITY,
        GET_WHICH, IS_ONE_PROCESS, GET_WHO, IS_WHO_US,
        GET_PID, IS_PID_US,
        REFUSE, ALLOW, LENGTH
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
        IF(IS_PRIORITY, SYS_setpriority, GET_WHICH, ALLOW),

        LOAD(GET_OLD_CALL, NUMBER),
        IF(IS_OLD_LIMIT, OLD_PRLIMIT, GET_PID, IS_OLD_SCHEDULER),
        IF(IS_OLD_SCHEDULER, OLD_SCHED_SETSCHEDULER, GET_PID, IS_OLD_ATTRIBUTES),
        IF(IS_OLD_ATTRIBUTES, OLD_SCHED_SETATTR, GET_PID, IS_OLD_PRIORITY),
        IF(IS_OLD_PRIORITY, OLD_SETPRIORITY, GET_WHICH, ALLOW),

        /* The priority of a whole group or user includes ours. */
        LOAD(GET_WHICH, FIRST_ARGUMENT),
        IF(IS_ONE_PROCESS, ONE_PROCESS, GET_WHO, REFUSE),
        LOAD(GET_WHO, SECOND_ARGUMENT),
        IF(IS_WHO_US, 1, REFUSE, ALLOW),

        LOAD(GET_PID, FIRST_ARGUMENT),
        IF(IS_PID_US, 1, REFUSE, ALLOW),

        RETURN(REFUSE, 0x50000 /* SECCOMP_RET_ERRNO */ | EPERM),
        RETURN(ALLOW, 0x7fff0000 /* SECCOMP_RET_ALLOW */),
    };
    struct { uint16_t length; const void *filter; } program = {LENGTH, filter};
    sys(prctl, PR_SET_SECCOMP, 2 /* SECCOMP_MODE_FILTER */, &program);
}

/* Where each container reads its image afresh, as with FUSE, load the program and glibc while still parked. */
static void preload(const char *program) {
    const char *paths[] = {program, LOADER, "/etc/ld.so.cache", LIBRARIES "libc.so.6", LIBRARIES "libm.so.6"};
    for (unsigned i = 0; i < sizeof paths / sizeof *paths; i++) {
        long fd = sys(openat, AT_FDCWD, paths[i], O_RDONLY | O_NONBLOCK);
        sys(readahead, fd, 0, 8 << 20);
        sys(close, fd);
    }
}

struct listing { long folder, size, at; _Alignas(8) char entries[1024]; };

/* The next name in a folder, or 0 after the last. */
static const char *next_name(struct listing *listing) {
    for (;;) {
        if (listing->at == listing->size) {
            listing->at = 0;
            listing->size = must(sys(getdents64, listing->folder, listing->entries, sizeof listing->entries));
            if (!listing->size) return 0;
        }
        const struct dirent *entry = (struct dirent *)(listing->entries + listing->at);
        listing->at += entry->d_reclen;
        if (!equal(entry->d_name, ".") && !equal(entry->d_name, "..")) return entry->d_name;
    }
}

static long open_folder(long parent, const char *name) {
    return sys(openat, parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
}

/* The type of what is at `name`, as in `st_mode`, or 0 if nothing is. */
static int type_of(long parent, const char *name) {
    struct stat status;
    return sys(newfstatat, parent, name, &status, AT_SYMLINK_NOFOLLOW) < 0 ? 0 : status.st_mode & S_IFMT;
}

/* Make in `work` a folder for each folder of the inputs at `path`, and a link for each file. */
static void link_inputs(long work, long prefix) {
    struct listing inputs;
    inputs.folder = must(open_folder(AT_FDCWD, input_path)), inputs.size = inputs.at = 0;
    for (const char *name; !inputs_missing && (name = next_name(&inputs));) {
        long length = prefix + copy(path + prefix, name);
        int is_folder = type_of(inputs.folder, name) == S_IFDIR;
        long made = is_folder ? sys(mkdirat, work, path, 0755) : sys(symlinkat, input_path, work, path);
        if (made < 0 || length > MAX_INPUT_PATH) inputs_missing = 1;
        else if (is_folder) link_inputs(work, length + copy(path + length, "/"));
    }
    sys(close, inputs.folder);
}

static _Noreturn void give_up(const char *complaint) {
    sys(write, 2, body, copy(body, complaint));
    quit(127);
}

static _Noreturn void become_job(const int streams[3], char **variables, long count) {
    uint64_t no_signals = 0;
    must(sys(rt_sigprocmask, SIG_SETMASK, &no_signals, 0, 8));
    for (int fd = 0; fd < 3; fd++) must(sys(dup3, streams[fd], fd, 0));
    if (inputs_missing) give_up("the inputs could not be linked into /work\n");
    /* However many processes the job starts, we get the sandbox's CPU first, and its last bytes of memory. */
    sys(setpriority, 0 /* PRIO_PROCESS */, 0, 19);
    sys(prctl, PR_SET_DUMPABLE, 1);
    sys(write, sys(openat, AT_FDCWD, "/proc/self/oom_score_adj", O_WRONLY | O_CLOEXEC), "1000", 4);
    char *program = variables[count];
    variables[count] = 0;
    sys(execve, program, variables + count + 1, variables);
    give_up("the route's program could not be started\n");
}

/* Collect dead children, noting the job's status. Returns 0 once there is no child at all. */
static int reap(int flags) {
    for (int status;;) {
        long pid = sys(wait4, -1, &status, flags | __WALL, 0);
        if (pid == -ECHILD) return 0;
        if (must(pid) == 0) return 1;
        if (pid == job) report.status = status, kill_all(ENDED);
    }
}

/* The number after `name` at the start of a line, in one of the cgroup's files (version 2, or else 1). */
static long counter(const char *name, const char *file, const char *old_file) {
    long fd = sys(openat, AT_FDCWD, file, O_RDONLY | O_CLOEXEC);
    if (fd < 0) fd = sys(openat, AT_FDCWD, old_file, O_RDONLY | O_CLOEXEC);
    long size = sys(read, fd, body, CHUNK - 1);
    sys(close, fd);
    body[size > 0 ? size : 0] = 0;
    for (const char *at = body; *at; at++) {
        const char *word = name, *next = at;
        while (*word && *word == *next) word++, next++;
        if (!*word && (at == body || at[-1] == '\n')) return number(next);
    }
    return 0;
}
#define MEMORY(name) counter(name " ", "/sys/fs/cgroup/memory.stat", "/sys/fs/cgroup/memory/memory.stat")

/* A job with no memory left may never be killed for it: the kernel evicts its code and reads it back for ever.
 * That shows as seconds on end of major faults, with next to nothing cached. */
static int is_thrashing(void) {
    static long look_at, faults, seconds;
    if (micros() < look_at) return 0;
    long before = faults, is_first = !look_at;
    look_at = micros() + SECOND;
    if (is_first) return 0;
    faults = MEMORY("pgmajfault");
    int starved = faults - before > 50 && MEMORY("active_file") + MEMORY("inactive_file") < 1 << 20;
    return (seconds = starved ? seconds + 1 : 0) >= 3;
}

static void run(char **variables, long count, int text, long seconds) {
    int out[2], err[2];
    uint64_t child_signal = 1 << (SIGCHLD - 1);
    must(sys(pipe2, out, O_CLOEXEC));
    must(sys(pipe2, err, O_CLOEXEC));
    must(sys(rt_sigprocmask, SIG_BLOCK, &child_signal, 0, 8));
    int children = must(sys(signalfd4, -1, &child_signal, 8, O_CLOEXEC | O_NONBLOCK));
    long started = micros();
    deadline = started + seconds * 1000000;
    if (!(job = must(sys(clone, SIGCHLD)))) become_job((int[]){text, out[1], err[1]}, variables, count);
    must(sys(fcntl, out[0], F_SETFL, O_NONBLOCK));
    must(sys(fcntl, err[0], F_SETFL, O_NONBLOCK));

    struct pollfd fds[] = {{out[0], POLLIN, 0}, {err[0], POLLIN, 0}, {children, POLLIN, 0}, {0, POLLIN, 0}};
    while (deadline) {
        await(fds, 4);
        if (fds[0].revents) relay(out[0], '1', CHUNK);
        if (fds[1].revents) relay(err[0], '2', CHUNK);
        if (fds[2].revents) sys(read, children, body, CHUNK), reap(WNOHANG);
        if (fds[3].revents) kill_all(STOPPED);
        if (deadline && is_thrashing()) report.oom_kills = 1, kill_all(ENDED);
    }
    reap(0);
    report.micros = micros() - started;
    while (relay(out[0], '1', CHUNK) > 0 || relay(err[0], '2', CHUNK) > 0) {}
}

static void send_file(int folder, const char *name, long length, const struct stat *status) {
    long left = status->st_size;
    if (left > bytes_left) {
        limit_passed = TOO_MANY_BYTES;
        /* Keep the start of a file that really was written, but spend nothing on a sparse one's holes. */
        if (status->st_blocks * 512 < left) return;
        left = bytes_left;
    }
    bytes_left -= left;
    sys(fchmodat, folder, name, 0600);
    int fd = must(sys(openat, folder, name, O_RDONLY | O_NOFOLLOW));
    send('F', path, length);
    for (long count; left && (count = must(relay(fd, 'D', left)));) left -= count;
    sys(close, fd);
}

/* Whether an entry of /work, at `path`, is a folder of the inputs or the link to one of their files. */
static int is_input(long folder, const char *name, int type) {
    if (type == S_IFDIR) return type_of(AT_FDCWD, input_path) == S_IFDIR;
    long length = type == S_IFLNK ? must(sys(readlinkat, folder, name, body, CHUNK - 1)) : 0;
    body[length] = 0;
    return equal(body, input_path);
}

enum { IN_OUTPUT, IN_WORK };

/* Send a folder of /output or of /work. For one of /work, `twin` is the folder at the same path in /output, and
 * is negative if there is none. Nothing else is alive by now, so what `newfstatat` saw is what is opened. */
static void send_folder(int place, long parent, const char *own_name, long twin, long prefix, int depth) {
    struct listing listing;
    sys(fchmodat, parent, own_name, 0700);
    long folder = listing.folder = must(open_folder(parent, own_name));
    listing.size = listing.at = 0;
    for (const char *name; files_left >= 0 && (name = next_name(&listing));) {
        long length = prefix + copy(path + prefix, name);
        struct stat status;
        must(sys(newfstatat, folder, name, &status, AT_SYMLINK_NOFOLLOW));
        int type = status.st_mode & S_IFMT, twin_type = twin < 0 ? 0 : type_of(twin, name);
        int is_new = place == IN_OUTPUT || !is_input(folder, name, type);
        int is_shared = type == S_IFDIR && twin_type == S_IFDIR;
        if (place == IN_WORK && type == S_IFDIR && equal(name, "__pycache__")) continue;
        if (type != S_IFDIR && !is_new) continue;
        int is_hidden = !is_shared && (twin_type == S_IFREG || twin_type == S_IFDIR);
        if (is_hidden) {
            send('C', path, length);
            continue;
        }
        if (is_new && !is_shared && --files_left < 0) limit_passed = TOO_MANY_FILES;
        else if (is_new && depth > MAX_DEPTH) limit_passed = TOO_DEEP;
        else if (is_new && length > MAX_PATH) limit_passed = TOO_LONG;
        else if (type == S_IFREG) send_file(folder, name, length, &status);
        else if (type != S_IFDIR) send('S', path, length);
        else {
            long next_twin = is_shared ? must(open_folder(twin, name)) : -1;
            send_folder(place, folder, name, next_twin, length + copy(path + length, "/"), depth + 1);
            if (is_shared) sys(close, next_twin);
        }
    }
    sys(close, folder);
}

static void send_mount(int place, const char *mount, long twin) {
    struct statfs space;
    must(sys(statfs, mount, &space));
    if (space.f_blocks && !space.f_bavail) limit_passed = TOO_MANY_BYTES;
    send_folder(place, AT_FDCWD, mount, twin, 0, 1);
}

__attribute__((used)) _Noreturn void supervise(long *stack) {
    char **arguments = (char **)(stack + 1);
    must(sys(prctl, PR_SET_DUMPABLE, 0));
    shield();
    must(sys(fcntl, 1, F_SETFL, O_NONBLOCK));
    files_left = number(arguments[1]);
    bytes_left = number(arguments[2]);
    /* The image is read-only, so a /work that can be written is the policy's. */
    long work = sys(faccessat, AT_FDCWD, "/work", W_OK) < 0 ? -1 : open_folder(AT_FDCWD, "/work");
    send('R', body, copy(body, is_filtered() ? "" : "unfiltered"));
    preload(arguments[4 + number(arguments[3])]);

    uint32_t launch[2];
    receive((char *)launch, sizeof launch);
    int text = receive_text(launch[1]);
    copy(input_path, "/input/");
    if (work >= 0) link_inputs(work, 0);
    run(arguments + 4, number(arguments[3]), text, launch[0]);
    report.oom_kills += counter("oom_kill ", "/sys/fs/cgroup/memory.events", "/sys/fs/cgroup/memory/memory.oom_control");
    send('X', &report, sizeof report);

    send_mount(IN_OUTPUT, "/output", -1);
    if (work >= 0 && !inputs_missing) send_mount(IN_WORK, "/work", must(open_folder(AT_FDCWD, "/output")));
    send('Z', &limit_passed, 1);
    /* The engine's work on an exit would slow the verdict, so stay until the worker hangs up, or for a moment. */
    sys(ppoll, (&(struct pollfd){0, POLLIN, 0}), 1, (&(struct timespec){0, LINGER_MS * 1000000}), 0, 8);
    quit(EXIT_RAN);
}
