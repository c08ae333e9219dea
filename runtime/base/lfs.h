/* A clone made without Git LFS holds a few lines of text in place of each large file. */
#ifndef MX_RUNTIME_BASE_LFS_H
#define MX_RUNTIME_BASE_LFS_H

#include <stdbool.h>
#include <string.h>

enum { MX_LFS_OPENING_BYTES = 64 }; /* enough of a file to tell */

#define MX_LFS_MESSAGE "%s is a Git LFS pointer, and not the file itself; run `git lfs pull`"

static inline bool mx_is_lfs_pointer(const char *data, size_t bytes) {
    static const char opening[] = "version https://git-lfs.github.com/spec/";
    return bytes >= sizeof opening && memcmp(data, opening, sizeof opening - 1) == 0;
}

#endif
