/* Writing safetensors files. */
#include <errno.h>
#include <fcntl.h>
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/arithmetic.h"
#include "runtime/host/safetensors.h"
#include "runtime/sized.h"
#include "runtime/status.h"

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

/* From here on, false means that errno has the cause. */
static bool write_all(int descriptor, const void *data, size_t bytes) {
    for (size_t done = 0; done < bytes;) {
        ssize_t written = write(descriptor, (const char *)data + done, bytes - done);
        if (written < 0 && errno != EINTR)
            return false;
        done += (size_t)mx_max(written, 0);
    }
    return true;
}

static bool write_contents(const draft *file, int descriptor) {
    size_t text_bytes = strlen(file->text);
    uint64_t length = (uint64_t)mx_round_up((int64_t)text_bytes, 8);
    bool ok = write_all(descriptor, &length, sizeof length) &&
              write_all(descriptor, file->text, text_bytes) &&
              write_all(descriptor, "       ", length - text_bytes);
    for (size_t i = 0; ok && i < file->count; i++)
        ok = write_all(descriptor, file->tensors[i].data, file->tensors[i].bytes);
    return ok;
}

/* Renaming onto a device or a pipe would destroy it. */
static bool write_through(const draft *file) {
    int descriptor = open(file->path, O_WRONLY | O_CLOEXEC);
    if (descriptor < 0)
        return false;
    bool ok = write_contents(file, descriptor);
    return close(descriptor) == 0 && ok;
}

static bool write_and_rename(const draft *file, const char *path, const struct stat *old) {
    uint32_t salt;
    char *temporary;
    if (getrandom(&salt, sizeof salt, 0) < 0 || asprintf(&temporary, "%s.%08x", path, salt) < 0)
        return false;
    int descriptor = open(temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    bool ok = descriptor >= 0;
    if (ok) {
        if (old)
            (void)fchmod(descriptor, old->st_mode & ACCESSPERMS);
        ok = write_contents(file, descriptor) && fsync(descriptor) == 0;
        ok = close(descriptor) == 0 && ok && rename(temporary, path) == 0;
        int cause = errno;
        if (!ok)
            unlink(temporary);
        errno = cause;
    }
    free(temporary);
    return ok;
}

static bool store(const draft *file) {
    struct stat old;
    if (stat(file->path, &old) != 0)
        return write_and_rename(file, file->path, NULL);
    if (!S_ISREG(old.st_mode))
        return write_through(file);
    char *target = realpath(file->path, NULL); /* a link stays a link */
    bool ok = target && write_and_rename(file, target, &old);
    free(target);
    return ok;
}

static mxjit_status publish(draft *file, const mxjit_tensor *given) {
    if (!file->tensors || !file->header)
        return MX_OUT_OF_MEMORY();
    MX_TRY(take_tensors(file, given));
    MX_TRY(compose_header(file));
    if (!store(file))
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
