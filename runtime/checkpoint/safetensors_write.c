/* Writing safetensors files. */
#include <errno.h>
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/base/arithmetic.h"
#include "runtime/base/files.h"
#include "runtime/base/sized.h"
#include "runtime/base/status.h"
#include "runtime/checkpoint/safetensors.h"

typedef struct {
    const char *path;
    mxjit_tensor *tensors;
    size_t count;
    json_t *header;
    char *text;
} draft;

/* The format allows no gaps, so only this order aligns every tensor. */
static int widest_first(const void *left, const void *right) {
    const mxjit_tensor *a = left, *b = right;
    int wider = (int)mx_dtype_alignment(b->dtype) - (int)mx_dtype_alignment(a->dtype);
    return wider ? wider : strcmp(a->name, b->name);
}

static mxjit_status take_tensors(draft *file, const mxjit_tensor *given) {
    for (size_t i = 0; i < file->count; i++) {
        mxjit_tensor *tensor = &file->tensors[i];
        const void *next = (const char *)given + i * given->size;
        MX_TRY(MX_SIZED_READ(mxjit_tensor, next, tensor));
        if (!tensor->name || !tensor->dtype || (!tensor->data && tensor->bytes > 0))
            return MX_FAIL(MXJIT_INVALID_ARGUMENT, "%s: tensor %zu lacks its name, dtype or data",
                           file->path, i);
        MX_TRY(mx_tensor_validate(file->path, tensor, MXJIT_INVALID_ARGUMENT));
    }
    qsort(file->tensors, file->count, sizeof *file->tensors, widest_first);
    return MXJIT_OK;
}

static mxjit_status describe(draft *file, const mxjit_tensor *tensor, json_int_t offset) {
    if (json_object_get(file->header, tensor->name) || strcmp(tensor->name, MX_METADATA_KEY) == 0)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT, "%s: the name '%s' is taken", file->path,
                       tensor->name);
    json_t *shape = json_array();
    for (int i = 0; i < tensor->rank; i++)
        if (json_array_append_new(shape, json_integer(tensor->shape[i])) != 0) {
            json_decref(shape);
            return MX_OUT_OF_MEMORY();
        }
    json_t *fields = json_pack("{s:s, s:o, s:[II]}", "dtype", tensor->dtype, "shape", shape,
                               "data_offsets", offset, offset + (json_int_t)tensor->bytes);
    if (!fields)
        return MX_OUT_OF_MEMORY();
    if (json_object_set_new(file->header, tensor->name, fields) != 0)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT, "%s: the name '%s' is not UTF-8", file->path,
                       tensor->name);
    return MXJIT_OK;
}

static mxjit_status compose_header(draft *file) {
    json_int_t offset = 0;
    for (size_t i = 0; i < file->count; i++) {
        MX_TRY(describe(file, &file->tensors[i], offset));
        offset += (json_int_t)file->tensors[i].bytes;
    }
    file->text = json_dumps(file->header, JSON_COMPACT);
    if (!file->text)
        return MX_OUT_OF_MEMORY();
    if (strlen(file->text) > MX_MAX_HEADER_BYTES)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT, "%s: the header would pass the limit of %d bytes",
                       file->path, MX_MAX_HEADER_BYTES);
    return MXJIT_OK;
}

static bool write_contents(int descriptor, const void *context) {
    const draft *file = context;
    size_t text_bytes = strlen(file->text);
    uint64_t length = (uint64_t)mx_round_up((int64_t)text_bytes, 8);
    bool ok = mx_write_all(descriptor, &length, sizeof length) &&
              mx_write_all(descriptor, file->text, text_bytes) &&
              mx_write_all(descriptor, "       ", length - text_bytes);
    for (size_t i = 0; ok && i < file->count; i++)
        ok = mx_write_all(descriptor, file->tensors[i].data, file->tensors[i].bytes);
    return ok;
}

static mxjit_status publish(draft *file, const mxjit_tensor *given) {
    if (!file->tensors || !file->header)
        return MX_OUT_OF_MEMORY();
    MX_TRY(take_tensors(file, given));
    MX_TRY(compose_header(file));
    if (!mx_file_replace(file->path, write_contents, file))
        return MX_FAIL(MXJIT_BAD_FILE, "cannot write %s: %s", file->path, strerror(errno));
    return MXJIT_OK;
}

mxjit_status mxjit_safetensors_write(const char *path, const mxjit_tensor *tensors, size_t count) {
    if (!path || (!tensors && count > 0))
        return MX_FAIL(MXJIT_INVALID_ARGUMENT, "the path or the list of tensors is NULL");
    draft file = {.path = path,
                  .tensors = calloc(count ? count : 1, sizeof *tensors),
                  .count = count,
                  .header = json_object()};
    mxjit_status status = publish(&file, tensors);
    free(file.text);
    json_decref(file.header);
    free(file.tensors);
    return status;
}
