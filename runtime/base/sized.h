/* Structs of the public API that open with their own size, so that they can grow. */
#ifndef MX_RUNTIME_BASE_SIZED_H
#define MX_RUNTIME_BASE_SIZED_H

#include "mxjit.h"

/* No release will come near this, so a greater size is an uninitialized one. */
enum { MX_LARGEST_SIZE = 4096 };

/* Copies a caller's struct into ours, which has `size` bytes. Fields that an older caller lacks
 * read as zero, and those of a newer caller must be zero. `name` is for messages. */
mxjit_status mx_sized_read(const char *name, const void *theirs, void *ours, size_t size);

/* Fills as much of a caller's struct as it has room for, with zeros beyond ours. Its size stays. */
mxjit_status mx_sized_write(const char *name, void *theirs, const void *ours, size_t size);

/* `MX_TRY(MX_SIZED_READ(mxjit_gemm_args, given, &args));` */
#define MX_SIZED_READ(type, theirs, ours) mx_sized_read(#type, theirs, ours, sizeof(type))
#define MX_SIZED_WRITE(type, theirs, ours) mx_sized_write(#type, theirs, ours, sizeof(type))

#endif
