#include "runtime/files.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/arithmetic.h"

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

static bool write_and_rename(const char *path, const struct stat *old, mx_file_writer *writer,
                             const void *context) {
    uint32_t salt;
    char *temporary;
    if (getrandom(&salt, sizeof salt, 0) < 0 || asprintf(&temporary, "%s.%08x", path, salt) < 0)
        return false;
    int descriptor = open(temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    bool ok = descriptor >= 0;
    if (ok) {
        if (old)
            (void)fchmod(descriptor, old->st_mode & ACCESSPERMS);
        ok = writer(descriptor, context) && fsync(descriptor) == 0;
        ok = close(descriptor) == 0 && ok && rename(temporary, path) == 0;
        int cause = errno;
        if (!ok)
            unlink(temporary);
        errno = cause;
    }
    free(temporary);
    return ok;
}

bool mx_file_replace(const char *path, mx_file_writer *writer, const void *context) {
    struct stat old;
    if (stat(path, &old) != 0)
        return write_and_rename(path, NULL, writer, context);
    if (!S_ISREG(old.st_mode))
        return write_through(path, writer, context);
    char *target = realpath(path, NULL);
    bool ok = target && write_and_rename(target, &old, writer, context);
    free(target);
    return ok;
}
