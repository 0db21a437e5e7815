/* What the sandbox's cgroup says of its memory. */

/* The number after `name` at the start of a line, in one of the cgroup's files (version 2, or else 1). */
static long counter(const char *name, const char *file, const char *old_file) {
    static char text[8192];
    long fd = sys(openat, AT_FDCWD, file, O_RDONLY | O_CLOEXEC), value = 0;
    if (fd < 0) fd = sys(openat, AT_FDCWD, old_file, O_RDONLY | O_CLOEXEC);
    long size = sys(read, fd, text, sizeof text - 1);
    sys(close, fd);
    text[size > 0 ? size : 0] = 0;
    for (const char *at = text; *at; at++) {
        const char *word = name, *next = at;
        while (*word && *word == *next) word++, next++;
        if (*word || (at > text && at[-1] != '\n')) continue;
        while (*next >= '0' && *next <= '9') value = value * 10 + *next++ - '0';
        break;
    }
    return value;
}
#define MEMORY(name) counter(name " ", "/sys/fs/cgroup/memory.stat", "/sys/fs/cgroup/memory/memory.stat")

static long count_oom_kills(void) {
    return counter("oom_kill ", "/sys/fs/cgroup/memory.events", "/sys/fs/cgroup/memory/memory.oom_control");
}

/* A job with no memory left may never be killed for it: the kernel evicts its code and reads it back for ever.
 * That shows as seconds on end of major faults, with next to nothing cached. */
static int is_thrashing(void) {
    static long count_at, faults, seconds;
    if (micros() < count_at) return 0;
    long before = faults, is_first = !count_at;
    count_at = micros() + SECOND;
    if (is_first) return 0;
    faults = MEMORY("pgmajfault");
    int starved = faults - before > 50 && MEMORY("active_file") + MEMORY("inactive_file") < 1 << 20;
    return (seconds = starved ? seconds + 1 : 0) >= 3;
}
