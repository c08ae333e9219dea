/* A clone made without Git LFS holds a few lines of text in place of each large file. */
#ifndef MX_RUNTIME_BASE_LFS_H
#define MX_RUNTIME_BASE_LFS_H

#include <string.h>

#include "runtime/base/status.h"

enum { MX_LFS_OPENING_BYTES = 64 }; /* enough of a file to tell */

static inline mxjit_status mx_refuse_lfs_pointer(const char *path, const char *data, size_t bytes) {
    static const char opening[] = "version https://git-lfs.github.com/spec/";
    if (bytes < sizeof opening || memcmp(data, opening, sizeof opening - 1) != 0)
        return MXJIT_OK;
    return MX_FAIL(MXJIT_BAD_FILE,
                   "%s is a Git LFS pointer, and not the file itself; run `git lfs pull`", path);
}

#endif
