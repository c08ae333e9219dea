/* The disk cache of kernels and programs.
 *
 * It can only save time: a missing, damaged or foreign entry is a miss, and a failed write is
 * ignored. There are no locks; entries appear by atomic rename. `folder` may be NULL. */
#ifndef MX_CACHE_H
#define MX_CACHE_H

#include "runtime/program.h"

/* $MXJIT_CACHE_DIR, or else mxjit in the XDG cache folder, from malloc. NULL if there is none. */
char *mx_cache_default_folder(void);

/* Hashes a description that names everything the entry depends on, bar the generator's identity
 * (the digest of its sources, and the LLVM version), which this adds. */
mx_key mx_cache_key(const char *description);

/* A miss leaves `kernel` as it was. */
bool mx_cache_load_kernel(const char *folder, mx_key key, mx_kernel *kernel);
void mx_cache_store_kernel(const char *folder, const mx_kernel *kernel);

/* A program's entry lists its kernels by key, and loads only if all of them do. NULL is a miss. */
mx_program *mx_cache_load_program(const char *folder, mx_key key);
void mx_cache_store_program(const char *folder, mx_key key, const mx_program *program);

#endif
