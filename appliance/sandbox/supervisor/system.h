/* System calls and the few helpers that stand in for a C library. A program that includes this defines `begin`. */
#define _GNU_SOURCE
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdint.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#if defined(__x86_64__)
__asm__(".globl _start\n_start: mov %rsp, %rdi\n and $-16, %rsp\n call begin");
static long call(long number, long a, long b, long c, long d, long e) {
    register long r10 __asm__("r10") = d, r8 __asm__("r8") = e;
    __asm__ volatile("syscall" : "+a"(number) : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8) : "rcx", "r11", "memory");
    return number;
}
#elif defined(__aarch64__)
__asm__(".globl _start\n_start: mov x0, sp\n bl begin");
static long call(long number, long a, long b, long c, long d, long e) {
    register long x8 __asm__("x8") = number, x0 __asm__("x0") = a, x1 __asm__("x1") = b;
    register long x2 __asm__("x2") = c, x3 __asm__("x3") = d, x4 __asm__("x4") = e;
    __asm__ volatile("svc 0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2), "r"(x3), "r"(x4) : "memory");
    return x0;
}
#endif
#define CALL(n, a, b, c, d, e, ...) call(n, (long)(a), (long)(b), (long)(c), (long)(d), (long)(e))
/* A system call. It returns -errno on failure. */
#define sys(name, ...) CALL(SYS_##name, __VA_ARGS__, 0, 0, 0, 0, 0)

enum { SECOND = 1000000 };

static inline _Noreturn void quit(int code) {
    for (;;) sys(exit_group, code);
}

static inline long smaller(long first, long second) {
    return first < second ? first : second;
}

static inline long length_of(const char *text) {
    long length = 0;
    while (text[length]) length++;
    return length;
}

static inline int equal(const char *first, const char *second) {
    while (*first && *first == *second) first++, second++;
    return *first == *second;
}

static inline void copy(void *into, const void *from, long size) {
    while (size--) ((char *)into)[size] = ((const char *)from)[size];
}

static inline long micros(void) {
    struct timespec now;
    sys(clock_gettime, CLOCK_MONOTONIC, &now);
    return now.tv_sec * SECOND + now.tv_nsec / 1000;
}

static inline long open_folder(long parent, const char *name) {
    return sys(openat, parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
}

struct listing { long folder, size, at; _Alignas(8) char entries[2048]; };

/* The next entry of a folder but for "." and "..". At the end it returns 0, and `size` is negative for a fault. */
static inline const struct dirent *next_entry(struct listing *listing) {
    for (;;) {
        if (listing->at == listing->size) {
            listing->at = 0;
            listing->size = sys(getdents64, listing->folder, listing->entries, sizeof listing->entries);
            if (listing->size <= 0) return 0;
        }
        const struct dirent *entry = (struct dirent *)(listing->entries + listing->at);
        listing->at += entry->d_reclen;
        if (!equal(entry->d_name, ".") && !equal(entry->d_name, "..")) return entry;
    }
}
