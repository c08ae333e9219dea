/* mxjit: reading and writing safetensors files. */
#ifndef MXJIT_FILES_H
#define MXJIT_FILES_H

#include "mxjit.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct mxjit_safetensors mxjit_safetensors;

enum { MXJIT_MAX_RANK = 8 };

/* A dense, row-major tensor in host memory. */
typedef struct mxjit_tensor {
    size_t size;
    const char *name;
    const char *dtype; /* as files spell it: "BF16", "U8", "F8_E4M3" */
    int64_t rank;
    int64_t shape[MXJIT_MAX_RANK];
    const void *data;
    size_t bytes;
} mxjit_tensor;

/* Maps the file and validates all of its header, which may take up to 100 MB. The file must not
 * be changed in place while it is open. Many threads may read from one handle. */
MXJIT_API mxjit_status mxjit_safetensors_open(const char *path, mxjit_safetensors **file);
MXJIT_API void mxjit_safetensors_close(mxjit_safetensors *file);

/* The names, in strcmp order. An index past the last gives NULL. */
MXJIT_API size_t mxjit_safetensors_count(const mxjit_safetensors *file);
MXJIT_API const char *mxjit_safetensors_name(const mxjit_safetensors *file, size_t index);
MXJIT_API int mxjit_safetensors_contains(const mxjit_safetensors *file, const char *name);

/* The tensor's pointers live until the file is closed. `data` is aligned for its dtype: it points
 * into the mapping, or at a copy if the file misaligns this tensor, as older files do. */
MXJIT_API mxjit_status mxjit_safetensors_find(const mxjit_safetensors *file, const char *name,
                                              mxjit_tensor *tensor);

/* The new file takes the place of `path` only once it is whole, so a failure loses nothing, and
 * the tensors may come from the file that is being replaced. */
MXJIT_API mxjit_status mxjit_safetensors_write(const char *path, const mxjit_tensor *tensors,
                                               size_t count);

#ifdef __cplusplus
}
#endif
#endif
