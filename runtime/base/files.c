#include "runtime/base/files.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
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
        (void)mkdir(copy, MX_FOLDER_MODE);
        *slash = '/';
    }
    free(copy);
}

/* The name is random, because processes in different containers may have the same id. Unlike
 * mkstemp this leaves the group's permissions to the umask, so that users can share a folder. */
static bool create_beside(mx_draft *draft, const char *target) {
    uint64_t unique;
    if (getrandom(&unique, sizeof unique, GRND_NONBLOCK) != (ssize_t)sizeof unique)
        return false;
    errno = ENAMETOOLONG;
    if (snprintf(draft->path, PATH_MAX, "%s.%016" PRIx64 ".tmp", target, unique) >= PATH_MAX)
        return false;
    memcpy(draft->target, target, strlen(target) + 1);
    draft->descriptor = open(draft->path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, MX_FILE_MODE);
    return draft->descriptor >= 0;
}

bool mx_is_draft_suffix(const char *suffix) {
    return suffix[0] == '.' && strspn(suffix + 1, "0123456789abcdef") == 16 &&
           strcmp(suffix + 1 + 16, ".tmp") == 0;
}

bool mx_draft_open(mx_draft *draft, const char *path) {
    struct stat old;
    if (stat(path, &old) != 0)
        return create_beside(draft, path);
    if (!S_ISREG(old.st_mode)) {
        draft->path[0] = '\0';
        draft->descriptor = open(path, O_WRONLY | O_CLOEXEC);
        return draft->descriptor >= 0;
    }
    char target[PATH_MAX];
    if (!realpath(path, target) || access(target, W_OK) != 0 || !create_beside(draft, target))
        return false;
    (void)fchmod(draft->descriptor, old.st_mode & ACCESSPERMS);
    return true;
}

/* Closes the draft, which takes the target's place if it is `whole` and is removed otherwise. */
static bool finish(const mx_draft *draft, bool whole) {
    bool is_file = draft->path[0] != '\0';
    if (close(draft->descriptor) == 0 && whole &&
        (!is_file || rename(draft->path, draft->target) == 0))
        return true;
    int cause = errno;
    if (is_file)
        (void)unlink(draft->path);
    errno = cause;
    return false;
}

bool mx_draft_commit(mx_draft *draft) {
    return finish(draft, !draft->path[0] || fsync(draft->descriptor) == 0);
}

void mx_draft_discard(mx_draft *draft) {
    (void)finish(draft, false);
}

bool mx_file_replace(const char *path, mx_file_writer *writer, const void *context) {
    mx_draft draft;
    return mx_draft_open(&draft, path) &&
           (writer(draft.descriptor, context) ? mx_draft_commit(&draft) : finish(&draft, false));
}

bool mx_file_publish(const char *path, mx_file_writer *writer, const void *context) {
    mx_draft draft;
    return create_beside(&draft, path) && finish(&draft, writer(draft.descriptor, context));
}
