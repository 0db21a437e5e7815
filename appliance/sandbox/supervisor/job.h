/* The job: starting it once, keeping what it prints, and ending every one of its processes. */
#include <sys/ptrace.h>
#include <sys/wait.h>

#if defined(__x86_64__)
#define LOADER "/lib64/ld-linux-x86-64.so.2"
#define LIBRARIES "/lib/x86_64-linux-gnu/"
#elif defined(__aarch64__)
#define LOADER "/lib/ld-linux-aarch64.so.1"
#define LIBRARIES "/lib/aarch64-linux-gnu/"
#endif

enum { EXIT_RAN = 0, EXIT_NEVER_LAUNCHED = 100, EXIT_FAULT = 101 };
/* A sandbox goes from PARKED either to RETIRED, or through the others in order. */
enum { PARKED, COPYING, RUNNING, ENDED, RETIRED };
enum { EXITED, TIMED_OUT, STOPPED, FLOODED, ABANDONED, NOT_COPIED };
#define NEVER INT64_MAX

/* What the route asks for. */
static struct {
    char *program, **argv, **variables;
    long printed_bytes, backlog_bytes, spare_bytes, grace, has_work;
} route;

/* What the worker is told of the job. */
static struct { int64_t phase, ending, status, oom_kills, micros, was_full; } report;

/* A stream is kept in `spool`, from the first byte that the worker has not stored to the last that was printed. */
static struct stream { int pipe[2]; long spool, first, end; } streams[2];

static long text, main_process, wall, started, stop_at = NEVER, kill_at = NEVER, look_at = NEVER, is_ending;

static int is_alive(void) {
    return report.phase == COPYING || report.phase == RUNNING;
}

static int is_dead(void) {
    return report.phase == ENDED || report.phase == RETIRED;
}

static _Noreturn void leave(int code) {
    quit(report.phase == PARKED || report.phase == RETIRED ? EXIT_NEVER_LAUNCHED : code);
}

/* Any fault of ours ends this process, and with it the whole sandbox. */
static long must(long result) {
    if (result < 0) leave(EXIT_FAULT);
    return result;
}

static void open_streams(void) {
    text = must(sys(memfd_create, "text", 1 /* MFD_CLOEXEC */));
    for (struct stream *stream = streams; stream < streams + 2; stream++) {
        stream->spool = must(sys(memfd_create, "spool", 1));
        must(sys(pipe2, stream->pipe, O_CLOEXEC));
        must(sys(fcntl, stream->pipe[0], F_SETFL, O_NONBLOCK));
    }
}

/* Where each container reads its image afresh, as with FUSE, load the program and glibc while still parked. */
static void preload(void) {
    const char *paths[] = {route.program, LOADER, "/etc/ld.so.cache", LIBRARIES "libc.so.6", LIBRARIES "libm.so.6"};
    for (unsigned i = 0; i < sizeof paths / sizeof *paths; i++) {
        long fd = sys(openat, AT_FDCWD, paths[i], O_RDONLY | O_NONBLOCK);
        sys(readahead, fd, 0, 8 << 20);
        sys(close, fd);
    }
}

/* The errno with which the program would fail to start, or 0. A traced program stops before its first
 * instruction, so none of it runs. Where tracing is forbidden, only its permissions are tried. */
static long try_program(void) {
    int status;
    long child = must(sys(clone, SIGCHLD));
    if (!child && sys(ptrace, PTRACE_TRACEME) < 0) quit(-sys(faccessat, AT_FDCWD, route.program, X_OK));
    if (!child) quit(-sys(execve, route.program, route.argv, route.variables));
    must(sys(wait4, child, &status, 0));
    if (WIFEXITED(status)) return WEXITSTATUS(status);
    sys(kill, child, SIGKILL);
    sys(wait4, child, &status, 0);
    return 0;
}

/* However many processes the job starts, we get the sandbox's CPU first, and its last bytes of memory. */
static void give_way(void) {
    sys(setpriority, 0 /* PRIO_PROCESS */, 0, 19);
    sys(prctl, PR_SET_DUMPABLE, 1);
    sys(write, sys(openat, AT_FDCWD, "/proc/self/oom_score_adj", O_WRONLY | O_CLOEXEC), "1000", 4);
}

static void start_program(void) {
    report.phase = RUNNING;
    look_at = started = micros(), stop_at = started + wall;
    if ((main_process = must(sys(clone, SIGCHLD)))) return;
    uint64_t no_signals = 0;
    must(sys(rt_sigprocmask, SIG_SETMASK, &no_signals, 0, 8));
    must(sys(dup3, text, 0, 0));
    for (int i = 0; i < 2; i++) must(sys(dup3, streams[i].pipe[1], 1 + i, 0));
    give_way();
    sys(execve, route.program, route.argv, route.variables);
    static const char complaint[] = "the route's program could not be started\n";
    sys(write, 2, complaint, sizeof complaint - 1);
    quit(127);
}

/* A child copies the inputs, so that we go on answering. The job's time starts when that is done. */
static void launch(long seconds) {
    wall = seconds * SECOND;
    report.phase = COPYING;
    if (!route.has_work) {
        start_program();
    } else if (!(main_process = must(sys(clone, SIGCHLD)))) {
        give_way();
        quit(!copy_folder(open_folder(AT_FDCWD, "/input"), open_folder(AT_FDCWD, "/work")));
    }
}

/* Have every process end within `grace`. The first cause given is the one that is reported. */
static void end_job(int cause, long grace) {
    if (!is_alive()) return;
    if (!is_ending) {
        is_ending = 1, report.ending = cause, stop_at = NEVER;
        if (grace) sys(kill, -1, SIGTERM), sys(kill, -1, SIGCONT);
    }
    kill_at = smaller(kill_at, micros() + grace);
}

/* Move what has been printed to its spool. Returns whether there was any. */
static int spool(struct stream *stream) {
    static char bytes[1 << 16];
    long count = sys(read, stream->pipe[0], bytes, sizeof bytes);
    if (count <= 0) return 0;
    long kept = smaller(count, route.printed_bytes - streams[0].end - streams[1].end);
    if (sys(pwrite64, stream->spool, bytes, kept, stream->end) != kept) leave(EXIT_FAULT);
    stream->end += kept;
    if (kept < count) end_job(FLOODED, 0), report.ending = FLOODED;
    return 1;
}

/* The worker has stored a stream up to `offset`, so the memory for that can go. */
static void forget(struct stream *stream, long offset) {
    if (offset <= stream->first || offset > stream->end) return;
    sys(fallocate, stream->spool, 3 /* FALLOC_FL_KEEP_SIZE | FALLOC_FL_PUNCH_HOLE */, 0, offset);
    stream->first = offset;
}

/* The backlog counts as the job's memory. Past its limit the job waits, as for any slow reader. */
static int has_room_to_print(void) {
    return streams[0].end - streams[0].first + streams[1].end - streams[1].first < route.backlog_bytes;
}

/* End a job that has begun on a place's spare room. Look again before the fastest writer could get there. */
static void look_at_room(void) {
    enum { MOST_BYTES_A_MICRO = 8192, LEAST_MICROS = 1000, MOST_MICROS = 20000 };
    long left = smaller(room_in(IN_OUTPUT), route.has_work ? room_in(IN_WORK) : INT64_MAX) - route.spare_bytes;
    if (left < 0) report.was_full = 1, end_job(EXITED, 0);
    look_at = micros() + LEAST_MICROS + smaller(left < 0 ? 0 : left / MOST_BYTES_A_MICRO, MOST_MICROS);
}

/* Collect dead children. Returns whether any is left. */
static int reap(void) {
    for (int status;;) {
        long pid = sys(wait4, -1, &status, WNOHANG | __WALL, 0);
        if (pid == -ECHILD) return 0;
        if (must(pid) == 0) return 1;
        if (pid != main_process || WIFSTOPPED(status)) continue; /* It may have asked us to trace it. */
        main_process = 0, report.status = status;
        /* A job that was told to stop keeps its grace, since a shell may die before the program that it runs. */
        if (is_ending) continue;
        if (report.phase == RUNNING) end_job(EXITED, 0);
        else if (status) end_job(NOT_COPIED, 0);
        else start_program();
    }
}

/* Called whenever anything has happened, and at least once a second. */
static void tend_job(void) {
    if (!is_alive()) return;
    if (reap()) {
        if (micros() >= look_at) look_at_room();
        if (micros() >= stop_at) end_job(TIMED_OUT, route.grace);
        if (is_thrashing()) report.oom_kills = 1, end_job(EXITED, 0);
        if (micros() >= kill_at) sys(kill, -1, SIGKILL), kill_at = NEVER;
        return;
    }
    report.micros = started ? micros() - started : 0;
    report.oom_kills += count_oom_kills();
    look_at_room();
    report.phase = ENDED, kill_at = look_at = NEVER;
    while (spool(&streams[0]) || spool(&streams[1])) {}
}
