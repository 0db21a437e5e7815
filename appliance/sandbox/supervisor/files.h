/* The job's files: copying the inputs to /work, and listing and reading what is in /output and /work.
 *
 * A job that still runs may be changing them, so every step is taken from a descriptor and follows no link.
 */
#include <sys/statfs.h>

enum { IN_OUTPUT, IN_WORK };
static const char *const places[] = {[IN_OUTPUT] = "/output", [IN_WORK] = "/work"};

/* Copy a folder's files, with their modes and times. Returns whether all of them were copied. */
static int copy_folder(long from, long to) {
    static char bytes[1 << 17];
    struct listing inputs;
    inputs.folder = from, inputs.size = inputs.at = 0;
    for (const struct dirent *entry; (entry = next_entry(&inputs));) {
        struct stat status;
        const char *name = entry->d_name;
        long source = sys(openat, from, name, O_RDONLY | O_NOFOLLOW), target;
        if (sys(fstat, source, &status) < 0) return 0;
        if (S_ISDIR(status.st_mode)) {
            if (sys(mkdirat, to, name, 0755) < 0 || !copy_folder(source, target = open_folder(to, name))) return 0;
        } else {
            target = sys(openat, to, name, O_WRONLY | O_CREAT | O_EXCL, status.st_mode & 0755);
            for (long count; (count = sys(read, source, bytes, sizeof bytes));)
                if (count < 0 || sys(write, target, bytes, count) != count) return 0;
            if (sys(utimensat, target, 0, ((struct timespec[]){status.st_mtim, status.st_mtim}), 0) < 0) return 0;
        }
        sys(close, source), sys(close, target);
    }
    return inputs.size == 0;
}

/* Let us read an entry. Whether a file is executable stays as it was, since it may be listed again. */
static void unlock(long folder, const char *name) {
    struct stat status;
    if (sys(newfstatat, folder, name, &status, AT_SYMLINK_NOFOLLOW) < 0) return;
    sys(fchmodat, folder, name, S_ISDIR(status.st_mode) ? 0700 : 0600 | (status.st_mode & S_IXUSR));
}

/* Open a relative path under a place. Once the job is dead, no mode that it has set keeps us out. */
static long open_under(int place, char *path, int is_dead) {
    if (is_dead) unlock(AT_FDCWD, places[place]);
    long opened = open_folder(AT_FDCWD, places[place]);
    for (char *name = path, *end; *name && opened >= 0; name = end + (*end == '/')) {
        for (end = name; *end && *end != '/';) end++;
        char separator = *end;
        long parent = opened;
        *end = 0;
        if (is_dead) unlock(parent, name);
        opened = sys(openat, parent, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
        *end = separator;
        sys(close, parent);
    }
    return opened;
}

static int have_same_bytes(long first_folder, long second_folder, const char *name) {
    static char ours[1 << 15], theirs[1 << 15];
    long first = sys(openat, first_folder, name, O_RDONLY), second = sys(openat, second_folder, name, O_RDONLY);
    long count, differences = 0;
    while (!differences && (count = sys(read, first, ours, sizeof ours))) {
        differences = count < 0 || sys(read, second, theirs, count) != count;
        for (long at = 0; at < count; at++) differences |= ours[at] ^ theirs[at];
    }
    sys(close, first), sys(close, second);
    return !differences;
}

/* Whether an entry of /work is a folder that the inputs have, or a file that is still as it was copied. */
static int is_input(long folder, long inputs, const char *name, const struct stat *ours, int is_dead) {
    struct stat theirs;
    if (inputs < 0 || sys(newfstatat, inputs, name, &theirs, AT_SYMLINK_NOFOLLOW) < 0) return 0;
    if (S_ISDIR(theirs.st_mode)) return S_ISDIR(ours->st_mode);
    return S_ISREG(ours->st_mode) && ours->st_size == theirs.st_size &&
           ours->st_mtim.tv_sec == theirs.st_mtim.tv_sec && ours->st_mtim.tv_nsec == theirs.st_mtim.tv_nsec &&
           (!is_dead || have_same_bytes(folder, inputs, name));
}

struct listed { int64_t mode, size, seconds, nanoseconds, is_input, name_length; };

/* List part of a folder, from `position`, less the inputs that are unchanged. `into` gets the position of the
 * rest, which is 0 at the end, and then each entry with its name. Returns the size of that, or 0 for a fault. */
static long list_folder(char *into, long room, int place, char *path, int64_t position, int is_dead) {
    enum { MOST_ENTRIES = 2048, LONGEST = sizeof(struct listed) + 256 };
    struct listing listing;
    listing.folder = open_under(place, path, is_dead), listing.size = listing.at = 0;
    long root = place == IN_WORK ? open_folder(AT_FDCWD, "/input") : -1;
    long inputs = root < 0 ? -1 : open_folder(root, *path ? path : "."), size = sizeof position;
    sys(lseek, listing.folder, position, SEEK_SET);
    const struct dirent *entry;
    for (int seen = 0; seen < MOST_ENTRIES && size + LONGEST <= room && (entry = next_entry(&listing)); seen++) {
        struct stat status;
        position = entry->d_off;
        if (sys(newfstatat, listing.folder, entry->d_name, &status, AT_SYMLINK_NOFOLLOW) < 0) continue;
        struct listed listed = {status.st_mode, status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec,
                                is_input(listing.folder, inputs, entry->d_name, &status, is_dead),
                                length_of(entry->d_name)};
        if (listed.is_input && S_ISREG(status.st_mode)) continue;
        copy(into + size, &listed, sizeof listed);
        copy(into + size + sizeof listed, entry->d_name, listed.name_length);
        size += sizeof listed + listed.name_length;
    }
    if (!listing.size) position = 0;
    copy(into, &position, sizeof position);
    sys(close, listing.folder), sys(close, root), sys(close, inputs);
    return listing.size < 0 ? 0 : size;
}

/* Read part of a file, and return how much there was. A pipe or a folder gives nothing. */
static long read_file(char *into, long most, int place, char *path, long offset, int is_dead) {
    long file = open_under(place, path, is_dead), count = sys(pread64, file, into, most, offset);
    sys(close, file);
    return count < 0 ? 0 : count;
}

/* The bytes that can still be written to a place, or INT64_MAX if it has no limit to tell of. */
static long room_in(int place) {
    struct statfs space;
    if (sys(statfs, places[place], &space) < 0 || !space.f_blocks) return INT64_MAX;
    return space.f_files && !space.f_ffree ? 0 : space.f_bavail * space.f_bsize;
}
