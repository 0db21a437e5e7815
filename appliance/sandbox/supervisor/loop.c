/* The two short-lived helpers that give a sandbox its disk. Neither runs anything of the image or of a job.
 *
 *     loop attach     puts the file /.disk on a loop device, which goes when its last user does
 *     loop folders    makes the job's folders on the file system at /.disk
 *
 * Each writes one number, which is -errno if it failed. It then holds on, and echoes stdin until that closes.
 */
#include "system.h"

enum { LOOP_MAJOR = 7, LOOP_GET_STATUS64 = 0x4C05, LOOP_CONFIGURE = 0x4C0A, LOOP_CTL_GET_FREE = 0x4C82 };
enum { AUTOCLEAR = 4, DIRECT_IO = 16, EXCLUSIVE = 2 };

/* The kernel's `struct loop_config`. */
static struct {
    uint32_t fd, block_size;
    struct { uint64_t unused[5]; uint32_t number, unused_too[2], flags; char rest[176]; } info;
    uint64_t reserved[8];
} config;

static long attach(void) {
    long file = sys(openat, AT_FDCWD, "/.disk", O_RDWR), control = sys(openat, AT_FDCWD, "/dev/loop-control", O_RDWR);
    if (file < 0 || control < 0) return smaller(file, control);
    /* A loop device keeps the file open, and so keeps this lock. Two at once would ruin the file system. */
    long result = sys(flock, file, EXCLUSIVE);
    if (result < 0) return result;
    /* Direct I/O keeps what the job writes from being cached a second time, outside its memory limit. */
    config.fd = file, config.block_size = 4096, config.info.flags = AUTOCLEAR | DIRECT_IO;
    for (int tries = 0; tries < 100; tries++) {
        long number = sys(ioctl, control, LOOP_CTL_GET_FREE);
        if (number < 0) return number;
        sys(unlinkat, AT_FDCWD, "/dev/ours", 0);
        long node = (number & 0xFF) | LOOP_MAJOR << 8 | (number >> 8) << 20;
        if ((result = sys(mknodat, AT_FDCWD, "/dev/ours", S_IFBLK | 0600, node)) < 0) return result;
        long device = sys(openat, AT_FDCWD, "/dev/ours", O_RDWR);
        if ((result = device < 0 ? device : sys(ioctl, device, LOOP_CONFIGURE, &config)) == 0) {
            result = sys(ioctl, device, LOOP_GET_STATUS64, &config.info);
            return result < 0 ? result : (long)config.info.number;
        }
        if (result != -EBUSY) return result;
        sys(close, device); /* Someone else has just taken it. */
    }
    return result;
}

static long make_folders(void) {
    static const char *const folders[] = {"/.disk/work", "/.disk/output", "/.disk/tmp"};
    for (int i = 0; i < 3; i++) {
        long result = sys(mkdirat, AT_FDCWD, folders[i], 0700);
        if (result < 0 && result != -EEXIST) return result;
        /* A disk that has been used has whatever modes its job left. */
        if ((result = sys(fchmodat, AT_FDCWD, folders[i], i == 2 ? 01777 : 0700)) < 0) return result;
    }
    return 0;
}

__attribute__((used)) _Noreturn void begin(char **stack) {
    int64_t number = equal(stack[2], "attach") ? attach() : make_folders();
    do sys(write, 1, &number, sizeof number);
    while (sys(read, 0, &number, sizeof number) > 0);
    quit(0);
}
