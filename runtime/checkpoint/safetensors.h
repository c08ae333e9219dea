/* What the reader and the writer of safetensors files agree on.
 *
 * A file is a little-endian 64-bit length, a JSON header of that length, and the tensors' bytes. */
#ifndef MX_RUNTIME_CHECKPOINT_SAFETENSORS_H
#define MX_RUNTIME_CHECKPOINT_SAFETENSORS_H

#include <stdbool.h>

#include "mxjit_files.h"

#define MX_METADATA_KEY "__metadata__"

enum { MX_MAX_HEADER_BYTES = 100 * 1000 * 1000 };

/* The alignment that an element needs, or 0 for an unknown dtype. */
size_t mx_dtype_alignment(const char *dtype);

bool mx_safetensors_has_metadata(const mxjit_safetensors *file, const char *key);

/* Checks the dtype and the shape, and that they account for `bytes`. Fails with `blame`. */
mxjit_status mx_tensor_validate(const char *path, const mxjit_tensor *tensor, mxjit_status blame);

#endif
