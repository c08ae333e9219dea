#include "runtime/base/files.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/base/arithmetic.h"

bool mx_read_all(int descriptor, void *data, size_t bytes) {
    for (size_t done = 0; done < bytes;) {
        ssize_t count = TEMP_FAILURE_RETRY(read(descriptor, (char *)data + done, bytes - done));
        if (count <= 0)
            return false;
        done += (size_t)count;
    }
    return true;
}

bool mx_write_all(int descriptor, const void *data, size_t bytes) {
    for (size_t done = 0; done < bytes;) {
        ssize_t written = write(descriptor, (const char *)data + done, bytes - done);
        if (written < 0 && errno != EINTR)
            return false;
        done += (size_t)mx_max(written, 0);
    }
    return true;
}

void mx_make_parents(const char *path) {
    char *copy = strdup(path);
    for (char *slash = copy; slash && *slash && (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        (void)mkdir(copy, 0777);
        *slash = '/';
    }
    free(copy);
}

static bool write_through(const char *path, mx_file_writer *writer, const void *context) {
    int descriptor = open(path, O_WRONLY | O_CLOEXEC);
    if (descriptor < 0)
        return false;
    bool ok = writer(descriptor, context);
    return close(descriptor) == 0 && ok;
}

/* The name is random, because processes in different containers may have the same id. Unlike
 * mkstemp this leaves the permissions to the umask, so that users can share a folder. */
static int create_draft(const char *path, char draft[PATH_MAX]) {
    uint64_t unique;
    if (getrandom(&unique, sizeof unique, GRND_NONBLOCK) != (ssize_t)sizeof unique)
        return -1;
    errno = ENAMETOOLONG;
    if (snprintf(draft, PATH_MAX, "%s.%016" PRIx64 ".tmp", path, unique) >= PATH_MAX)
        return -1;
    return open(draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
}

bool mx_is_draft_suffix(const char *suffix) {
    return suffix[0] == '.' && strspn(suffix + 1, "0123456789abcdef") == 16 &&
           strcmp(suffix + 1 + 16, ".tmp") == 0;
}

static bool write_and_rename(const char *path, const struct stat *old, bool flush,
                             mx_file_writer *writer, const void *context) {
    char draft[PATH_MAX];
    int descriptor = create_draft(path, draft);
    if (descriptor < 0)
        return false;
    if (old)
        (void)fchmod(descriptor, old->st_mode & ACCESSPERMS);
    bool ok = writer(descriptor, context) && (!flush || fsync(descriptor) == 0);
    if (close(descriptor) == 0 && ok && rename(draft, path) == 0)
        return true;
    int cause = errno;
    (void)unlink(draft);
    errno = cause;
    return false;
}

bool mx_file_publish(const char *path, mx_file_writer *writer, const void *context) {
    return write_and_rename(path, NULL, false, writer, context);
}

bool mx_file_replace(const char *path, mx_file_writer *writer, const void *context) {
    struct stat old;
    if (stat(path, &old) != 0)
        return write_and_rename(path, NULL, true, writer, context);
    if (!S_ISREG(old.st_mode))
        return write_through(path, writer, context);
    char *target = realpath(path, NULL);
    bool ok = target && write_and_rename(target, &old, true, writer, context);
    free(target);
    return ok;
}
