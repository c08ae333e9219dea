/* mxjit: looking after the disk cache of kernels.
 *
 * These calls are safe while other processes use the cache, and touch no file that is not an entry.
 * mxjit_device_describe gives a device's folder. One that does not exist is empty.
 */
#ifndef MXJIT_CACHE_H
#define MXJIT_CACHE_H

#include "mxjit.h"

#ifdef __cplusplus
extern "C" {
#endif

/* A kernel, or a program: the list of the kernels that serve one problem. */
typedef struct mxjit_cache_entry {
    size_t size;
    const char *file;   /* in the folder */
    const char *kernel; /* its name; NULL for a program, and if it cannot be read */
    int64_t bytes;
    int64_t used;    /* seconds since 1970, to within an hour */
    int64_t damaged; /* if not 0, it will be made again when it is needed */
} mxjit_cache_entry;

/* The entry lives until the visitor returns. */
typedef void mxjit_cache_visitor(void *context, const mxjit_cache_entry *entry);

/* Reads and checks every entry, the least recently used first. */
MXJIT_API mxjit_status mxjit_cache_list(const char *folder, mxjit_cache_visitor *visitor,
                                        void *context);

/* Removes the least recently used entries until the rest take at most `bytes`; 0 clears it. */
MXJIT_API mxjit_status mxjit_cache_trim(const char *folder, int64_t bytes);

#ifdef __cplusplus
}
#endif
#endif
