/* The safetensors files of a folder, seen as one table of tensors. */
#ifndef MX_RUNTIME_CHECKPOINT_SHARDS_H
#define MX_RUNTIME_CHECKPOINT_SHARDS_H

#include "mxjit_files.h"
#include "runtime/checkpoint/json_file.h"

typedef struct {
    const char *folder; /* not owned */
    json_object *homes; /* from each tensor's name to the index of its file */
    mxjit_safetensors **files;
    size_t count; /* 0 if the folder holds no weights */
} mx_shards;

/* Close the result whether or not this succeeds. */
mxjit_status mx_shards_open(const char *folder, mx_shards *shards);
void mx_shards_close(mx_shards *shards);

/* These take the name in two pieces, which they join with nothing between. */
bool mx_shards_contain(const mx_shards *shards, const char *stem, const char *suffix);
mxjit_status mx_shards_find(const mx_shards *shards, const char *stem, const char *suffix,
                            mxjit_tensor *tensor);

#endif
