/* PID 1 of every sandbox. It takes requests on stdin and answers them on stdout, as protocol.py describes.
 *
 * It says nothing unasked and keeps all that it has to tell, so a worker may go away and another take its place.
 * It never blocks while a job lives, so the job's time limit holds whether or not anyone listens.
 *
 * The job cannot forge or stop an answer: it is given other pipes, the kernel shields a PID 1 from its own
 * namespace's signals, this process is not dumpable, and filter.h keeps its limits and priority out of reach.
 */
#include "system.h"
#include "filter.h"
#include "files.h"
#include "memory.h"
#include "job.h"

enum { HELLO, PREPARE, ACCESS, TEXT, LAUNCH, RETIRE, WATCH, STOP, LIST, READ, ACKNOWLEDGE };
enum { END = 0xC0, ESCAPE = 0xDB, ESCAPED_END = 0xDC, ESCAPED_ESCAPE = 0xDD };
enum { MOST_DATA = 1 << 17, MOST_BODY = 1 << 18, MOST_PRINTED = MOST_BODY / 4, WATCH_MICROS = SECOND / 5 };

static struct { int64_t tag, kind, numbers[7]; char data[MOST_DATA + 1]; } request;
static struct { int64_t tag, size; char body[MOST_BODY]; } reply;
enum { REQUEST_HEADER = 72, REPLY_HEADER = 16 };

static unsigned char arrived[1 << 16];
static long arrived_size, arrived_at, data_size, unsent, sent;
static long heard_at, deaf_until, patience = 600L * SECOND;
static struct { int64_t boot_id[2], has_engines_filter, has_own_filter; } hello;
/* The WATCH that has yet to be answered. */
static struct { long tag, due; } watch;

/* Returns whether `request` is now whole. One that is cut short, as by its sender's death, is dropped. */
static int decode(void) {
    static long size, is_escaped, is_spoiled;
    while (arrived_at < arrived_size) {
        int byte = arrived[arrived_at++];
        if (byte == END) {
            int is_whole = !is_escaped && !is_spoiled && size >= REQUEST_HEADER;
            data_size = size - REQUEST_HEADER;
            size = is_escaped = is_spoiled = 0;
            if (is_whole) return request.data[data_size] = 0, 1;
        } else if (byte == ESCAPE && !is_escaped) {
            is_escaped = 1;
        } else {
            if (is_escaped && byte != ESCAPED_END && byte != ESCAPED_ESCAPE) is_spoiled = 1;
            if (is_escaped) byte = byte == ESCAPED_END ? END : ESCAPE;
            if (size == REQUEST_HEADER + MOST_DATA) is_spoiled = 1;
            else ((char *)&request)[size++] = byte;
            is_escaped = 0;
        }
    }
    return 0;
}

/* Send the first `size` bytes of `reply.body`. A request with no tag wants no answer. */
static void answer(long tag, long size) {
    reply.tag = tag, reply.size = size;
    sent = 0, unsent = tag ? REPLY_HEADER + size : 0;
}

static void answer_with(const void *body, long size) {
    copy(reply.body, body, size);
    answer(request.tag, size);
}

static void answer_watch(void) {
    struct { int64_t first[2], end[2]; } more;
    long size = sizeof report + sizeof more;
    for (int i = 0; i < 2; i++) {
        more.first[i] = streams[i].first, more.end[i] = streams[i].end;
        size += must(sys(pread64, streams[i].spool, reply.body + size, MOST_PRINTED, streams[i].first));
    }
    copy(reply.body, &report, sizeof report);
    copy(reply.body + sizeof report, &more, sizeof more);
    answer(watch.tag, size);
    watch.tag = 0;
}

static int is_watch_due(void) {
    for (int i = 0; i < 2; i++)
        if (streams[i].end - streams[i].first >= MOST_PRINTED) return 1;
    return is_dead() || arrived_at < arrived_size || micros() >= watch.due;
}

/* The data is the variables, the program's path and its argv, each ending in a zero byte. */
static long prepare(const int64_t *numbers) {
    static char words[MOST_DATA + 1], *starts[MOST_DATA + 1];
    long count = 0, variables = numbers[0];
    copy(words, request.data, data_size);
    for (long at = 0; at < data_size; at += length_of(words + at) + 1) starts[count++] = words + at;
    if (variables < 0 || variables >= count) return EINVAL;
    route.variables = starts, route.program = starts[variables], route.argv = starts + variables + 1;
    starts[variables] = 0;
    route.printed_bytes = numbers[1], route.backlog_bytes = numbers[2], route.has_work = numbers[3];
    route.grace = numbers[4] * SECOND, patience = numbers[5] * SECOND, route.spare_bytes = numbers[6];
    preload();
    return try_program();
}

/* A launch must name this life of this sandbox, and find the whole of its text here. */
static int may_launch(const int64_t *numbers) {
    struct stat status;
    must(sys(fstat, text, &status));
    return numbers[0] == hello.boot_id[0] && numbers[1] == hello.boot_id[1] && numbers[2] == status.st_size;
}

static void obey(void) {
    const int64_t *numbers = request.numbers;
    int is_parked = report.phase == PARKED, place = numbers[0] == IN_WORK;
    int64_t error;
    switch (request.kind) {
    case HELLO:
        answer_with(&hello, sizeof hello);
        break;
    case PREPARE:
        error = is_parked && !route.program ? prepare(numbers) : EINVAL;
        answer_with(&error, sizeof error);
        break;
    case ACCESS:
        error = -sys(faccessat, AT_FDCWD, request.data, numbers[0]);
        answer_with(&error, sizeof error);
        break;
    case TEXT:
        if (is_parked && sys(pwrite64, text, request.data, data_size, numbers[0]) != data_size) leave(EXIT_FAULT);
        break;
    case LAUNCH:
        if (is_parked && route.program && may_launch(numbers)) launch(numbers[3]);
        else if (is_parked) report.phase = RETIRED;
        break;
    case RETIRE:
        if (is_parked) report.phase = RETIRED;
        break;
    case WATCH:
        for (int i = 0; i < 2; i++) forget(&streams[i], numbers[i]);
        watch.tag = request.tag, watch.due = micros() + WATCH_MICROS;
        break;
    case STOP:
        end_job(STOPPED, route.grace);
        break;
    case LIST:
        answer(request.tag, list_folder(reply.body, MOST_BODY, place, request.data, numbers[1], is_dead()));
        break;
    case READ:
        answer(request.tag,
               read_file(reply.body, smaller(numbers[2], MOST_BODY), place, request.data, numbers[1], is_dead()));
        break;
    case ACKNOWLEDGE:
        leave(EXIT_RAN);
    }
}

/* Do one thing for the worker, if there is one to do. Returns whether there may be more. */
static int serve(void) {
    if (unsent) {
        long count = sys(write, 1, (char *)&reply + sent, unsent);
        if (count == -EAGAIN) return 0;
        if (count < 0) count = unsent; /* Nobody can hear it, and it will be asked for again. */
        sent += count, unsent -= count;
    } else if (watch.tag) {
        if (!is_watch_due()) return 0;
        answer_watch();
    } else {
        if (!decode()) return 0;
        obey();
    }
    return 1;
}

/* Wait for a request, room for an answer, something printed, a child's death or the next time limit. */
static void await(long children, int is_busy) {
    long now = micros(), wake = smaller(smaller(stop_at, kill_at), smaller(look_at, now + SECOND));
    if (watch.tag) wake = smaller(wake, watch.due);
    long left = is_busy || wake < now ? 0 : wake - now;
    int is_printing = is_alive() && has_room_to_print();
    struct pollfd fds[] = {
        {arrived_at == arrived_size && now >= deaf_until ? 0 : -1, POLLIN, 0},
        {unsent ? 1 : -1, POLLOUT, 0},
        {is_printing ? streams[0].pipe[0] : -1, POLLIN, 0},
        {is_printing ? streams[1].pipe[0] : -1, POLLIN, 0},
        {children, POLLIN, 0},
    };
    sys(ppoll, fds, 5, (&(struct timespec){left / SECOND, left % SECOND * 1000}), 0, 8);
    if (fds[0].revents) {
        long count = sys(read, 0, arrived, sizeof arrived);
        if (count > 0) arrived_at = 0, arrived_size = count, heard_at = micros();
        else deaf_until = micros() + SECOND; /* An engine that restarts may open our stdin again. */
    }
    for (int i = 0; i < 2; i++)
        if (fds[2 + i].revents) spool(&streams[i]);
    char signal[128];
    if (fds[4].revents) sys(read, children, signal, sizeof signal);
}

__attribute__((used)) _Noreturn void begin(void) {
    uint64_t child_signal = 1 << (SIGCHLD - 1);
    must(sys(prctl, PR_SET_DUMPABLE, 0));
    hello.has_engines_filter = has_engines_filter(), hello.has_own_filter = add_filter();
    must(sys(getrandom, hello.boot_id, sizeof hello.boot_id, 0));
    must(sys(fcntl, 1, F_SETFL, O_NONBLOCK));
    must(sys(rt_sigprocmask, SIG_BLOCK, &child_signal, 0, 8));
    long children = must(sys(signalfd4, -1, &child_signal, 8, O_CLOEXEC | O_NONBLOCK));
    open_streams();
    /* Touched now, because a job may leave no memory to send its files with. */
    for (long at = 0; at < MOST_BODY; at += 4096) ((volatile char *)reply.body)[at] = 0;
    heard_at = micros();
    for (;;) {
        await(children, serve());
        if (micros() - heard_at > patience) {
            if (!is_alive()) leave(EXIT_RAN);
            end_job(ABANDONED, route.grace);
        }
        tend_job();
    }
}
