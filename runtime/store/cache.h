/* The disk cache of kernels and programs.
 *
 * It can only save time: a missing, damaged or foreign entry is a miss, and a failed write is
 * ignored. There are no locks; entries appear by atomic rename. `folder` may be NULL. */
#ifndef MX_RUNTIME_STORE_CACHE_H
#define MX_RUNTIME_STORE_CACHE_H

#include "runtime/program/program.h"

/* $MXJIT_CACHE_DIR, or else mxjit in the XDG cache folder, from malloc. NULL if there is none. */
char *mx_cache_default_folder(void);

/* $MXJIT_CACHE_LIMIT, or else 1 GiB. */
mxjit_status mx_cache_default_limit(int64_t *bytes);

/* Hashes a description that names everything the entry depends on, bar the generator's identity
 * (the digest of its sources, and the LLVM version), which this adds. */
mx_key mx_cache_key(const char *description);

/* A miss leaves `kernel` as it was. */
bool mx_cache_load_kernel(const char *folder, mx_key key, mx_kernel *kernel);
void mx_cache_store_kernel(const char *folder, const mx_kernel *kernel);

/* A program's entry lists its kernels by key, and loads only if all of them do. NULL is a miss. */
mx_program *mx_cache_load_program(const char *folder, mx_key key);
void mx_cache_store_program(const char *folder, mx_key key, const mx_program *program);

/* Room for the name of any file that the cache owns. */
enum { MX_CACHE_FILE_BYTES = 64 };

/* Whether a file's name is that of an entry, or of a draft that has yet to become one. */
bool mx_cache_owns(const char *name, bool *is_draft);

/* Whether the entry in that file is whole. This does not count as a use. */
bool mx_cache_examine(const char *folder, const char *name, char kernel_name[MX_NAME_BYTES]);

#endif
