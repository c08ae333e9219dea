/* The cache as a whole: listing it, and keeping it within its limit. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "mxjit_cache.h"
#include "runtime/base/status.h"
#include "runtime/store/cache.h"

/* A draft that is this old belongs to a process that died. */
enum { DRAFT_SECONDS = 3600 };

typedef struct {
    char name[MX_CACHE_FILE_BYTES];
    bool is_draft;
    int64_t bytes;
    struct timespec used;
} cache_file;

/* The files that are ours, the least recently used first. */
typedef struct {
    DIR *folder;
    int descriptor; /* the folder's */
    size_t count;
    cache_file *files;
    int64_t bytes;
} survey;

static void end_survey(survey *s) {
    if (s->folder)
        closedir(s->folder);
    free(s->files);
}

#define SURVEY(name) __attribute__((cleanup(end_survey))) survey name = {0}

static int by_use(const void *left, const void *right) {
    const cache_file *a = left, *b = right;
    if (a->used.tv_sec != b->used.tv_sec)
        return a->used.tv_sec < b->used.tv_sec ? -1 : 1;
    return (int)(a->used.tv_nsec - b->used.tv_nsec);
}

static mxjit_status add_file(survey *s, const char *name) {
    cache_file file = {0};
    struct stat about;
    if (!mx_cache_owns(name, &file.is_draft) ||
        fstatat(s->descriptor, name, &about, AT_SYMLINK_NOFOLLOW) != 0 || S_ISDIR(about.st_mode))
        return MXJIT_OK;
    if ((s->count & (s->count + 1)) == 0) {
        cache_file *grown = reallocarray(s->files, 2 * s->count + 1, sizeof *grown);
        if (!grown)
            return MX_OUT_OF_MEMORY();
        s->files = grown;
    }
    memcpy(file.name, name, strlen(name) + 1);
    file.bytes = about.st_size;
    file.used = about.st_mtim;
    s->files[s->count++] = file;
    s->bytes += file.bytes;
    return MXJIT_OK;
}

static mxjit_status take_survey(const char *folder, survey *s) {
    MX_TRY(mx_check_given("the folder", folder));
    s->folder = opendir(folder);
    if (!s->folder && errno == ENOENT)
        return MXJIT_OK;
    s->descriptor = s->folder ? dirfd(s->folder) : -1;
    if (s->descriptor < 0)
        return MX_FAIL(MXJIT_BAD_FILE, "cannot read the cache %s: %s", folder, strerror(errno));
    for (const struct dirent *found; (found = readdir(s->folder));)
        MX_TRY(add_file(s, found->d_name));
    if (s->count > 0)
        qsort(s->files, s->count, sizeof *s->files, by_use);
    return MXJIT_OK;
}

mxjit_status mxjit_cache_list(const char *folder, mxjit_cache_visitor *visitor, void *context) {
    if (!visitor)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT, "the visitor is a null pointer");
    SURVEY(s);
    MX_TRY(take_survey(folder, &s));
    for (size_t i = 0; i < s.count; i++) {
        const cache_file *file = &s.files[i];
        char kernel[MX_NAME_BYTES] = "";
        if (file->is_draft)
            continue;
        bool sound = mx_cache_examine(folder, file->name, kernel);
        if (!sound && faccessat(s.descriptor, file->name, F_OK, AT_SYMLINK_NOFOLLOW) != 0)
            continue; /* evicted meanwhile */
        visitor(context, &(mxjit_cache_entry){.size = sizeof(mxjit_cache_entry),
                                              .file = file->name,
                                              .kernel = kernel[0] ? kernel : NULL,
                                              .bytes = file->bytes,
                                              .used = file->used.tv_sec,
                                              .damaged = !sound});
    }
    return MXJIT_OK;
}

/* A writer that loses its draft only fails to store that entry. */
mxjit_status mxjit_cache_trim(const char *folder, int64_t bytes) {
    if (bytes < 0)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT, "a cache cannot have a negative size");
    SURVEY(s);
    MX_TRY(take_survey(folder, &s));
    mxjit_status status = MXJIT_OK;
    time_t now = time(NULL);
    for (size_t i = 0; i < s.count; i++) {
        const cache_file *file = &s.files[i];
        bool abandoned = file->is_draft && file->used.tv_sec < now - DRAFT_SECONDS;
        if (bytes > 0 && s.bytes <= bytes && !abandoned)
            continue;
        if (unlinkat(s.descriptor, file->name, 0) == 0 || errno == ENOENT)
            s.bytes -= file->bytes;
        else
            status = MX_FAIL(MXJIT_BAD_FILE, "cannot remove %s/%s: %s", folder, file->name,
                             strerror(errno));
    }
    return status;
}
