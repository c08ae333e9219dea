/* Reading safetensors files. Nothing in a header is trusted until it has been checked. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <jansson.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/base/lfs.h"
#include "runtime/base/sized.h"
#include "runtime/base/status.h"
#include "runtime/checkpoint/safetensors.h"

typedef struct {
    mxjit_tensor tensor;
    void *_Atomic aligned_copy; /* made on first use */
} entry;

struct mxjit_safetensors {
    char *path;
    char *map;
    size_t map_bytes;
    const char *data; /* what follows the header */
    size_t data_bytes;
    json_t *header; /* owns the names and dtypes */
    entry *entries; /* by name */
    size_t count;
};

static mxjit_status map_descriptor(mxjit_safetensors *file, int descriptor) {
    struct stat facts;
    if (fstat(descriptor, &facts) != 0 || !S_ISREG(facts.st_mode))
        return MX_FAIL(MXJIT_BAD_FILE, "%s is not a regular file", file->path);
    if ((size_t)facts.st_size < sizeof(uint64_t))
        return MX_FAIL(MXJIT_BAD_FILE, "%s is too short to be a safetensors file", file->path);
    void *map = mmap(NULL, (size_t)facts.st_size, PROT_READ, MAP_PRIVATE, descriptor, 0);
    if (map == MAP_FAILED)
        return MX_FAIL(MXJIT_BAD_FILE, "cannot map %s: %s", file->path, strerror(errno));
    file->map = map;
    file->map_bytes = (size_t)facts.st_size;
    return MXJIT_OK;
}

static mxjit_status map_file(mxjit_safetensors *file) {
    /* Without O_NONBLOCK, opening a pipe would wait for its writer. */
    int descriptor = open(file->path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor < 0)
        return MX_FAIL(MXJIT_BAD_FILE, "cannot open %s: %s", file->path, strerror(errno));
    mxjit_status status = map_descriptor(file, descriptor);
    close(descriptor);
    return status;
}

/* The parser stops just after the repeated key, but quotes it only if it is short. */
static mxjit_status refuse_duplicate(const char *path, const char *text, int end) {
    int start = end - 2;
    while (start > 0 && (text[start] != '"' || text[start - 1] == '\\'))
        start--;
    return MX_FAIL(MXJIT_BAD_FILE, "%s: the header names '%.*s' twice", path, end - start - 2,
                   text + start + 1);
}

static mxjit_status parse_header(mxjit_safetensors *file) {
    uint64_t length;
    memcpy(&length, file->map, sizeof length);
    size_t rest = file->map_bytes - sizeof length;
    if (length > rest)
        return MX_FAIL(MXJIT_BAD_FILE,
                       "%s is cut short, or is no safetensors file: its header claims %" PRIu64
                       " bytes, and %zu follow",
                       file->path, length, rest);
    if (length > MX_MAX_HEADER_BYTES)
        return MX_FAIL(MXJIT_BAD_FILE, "%s: the header has %" PRIu64 " bytes; the limit is %d",
                       file->path, length, MX_MAX_HEADER_BYTES);

    const char *text = file->map + sizeof length;
    json_error_t error;
    file->header = json_loadb(text, length, JSON_REJECT_DUPLICATES, &error);
    if (!file->header && json_error_code(&error) == json_error_duplicate_key)
        return refuse_duplicate(file->path, text, error.position);
    if (!json_is_object(file->header))
        return MX_FAIL(MXJIT_BAD_FILE, "%s: the header is not a JSON object: %s", file->path,
                       file->header ? "it is an array" : error.text);
    file->data = text + length;
    file->data_bytes = rest - length;
    return MXJIT_OK;
}

static mxjit_status read_shape(const char *path, const json_t *shape, mxjit_tensor *tensor) {
    bool integers = json_is_array(shape);
    tensor->rank = (int64_t)json_array_size(shape);
    for (int i = 0; i < tensor->rank && i < MXJIT_MAX_RANK; i++) {
        const json_t *extent = json_array_get(shape, (size_t)i);
        integers &= json_is_integer(extent);
        tensor->shape[i] = json_integer_value(extent);
    }
    if (!integers)
        return MX_FAIL(MXJIT_BAD_FILE, "%s: the shape of tensor '%s' is not a list of integers",
                       path, tensor->name);
    return MXJIT_OK;
}

static mxjit_status read_tensor(const mxjit_safetensors *file, const char *name, json_t *fields,
                                mxjit_tensor *tensor) {
    *tensor = (mxjit_tensor){.size = sizeof *tensor, .name = name};
    json_t *shape;
    json_int_t begin, end;
    json_error_t error;
    if (json_unpack_ex(fields, &error, 0, "{s:s, s:o, s:[II!]}", "dtype", &tensor->dtype, "shape",
                       &shape, "data_offsets", &begin, &end) != 0)
        return MX_FAIL(MXJIT_BAD_FILE,
                       "%s: tensor '%s' needs a dtype, a shape and two data_offsets: %s",
                       file->path, name, error.text);
    if (begin < 0 || end < begin || (size_t)end > file->data_bytes)
        return MX_FAIL(MXJIT_BAD_FILE,
                       "%s: tensor '%s' claims bytes %lld to %lld, but the file has %zu of data",
                       file->path, name, begin, end, file->data_bytes);
    tensor->data = file->data + begin;
    tensor->bytes = (size_t)(end - begin);
    MX_TRY(read_shape(file->path, shape, tensor));
    return mx_tensor_validate(file->path, tensor, MXJIT_BAD_FILE);
}

static int by_place(const void *left, const void *right) {
    const char *a = ((const entry *)left)->tensor.data;
    const char *b = ((const entry *)right)->tensor.data;
    return (a > b) - (a < b);
}

static int by_name(const void *left, const void *right) {
    return strcmp(((const entry *)left)->tensor.name, ((const entry *)right)->tensor.name);
}

static mxjit_status refuse_overlaps(mxjit_safetensors *file) {
    qsort(file->entries, file->count, sizeof(entry), by_place);
    const mxjit_tensor *before = NULL;
    for (size_t i = 0; i < file->count; i++) {
        const mxjit_tensor *tensor = &file->entries[i].tensor;
        if (tensor->bytes == 0)
            continue;
        if (before && (const char *)tensor->data < (const char *)before->data + before->bytes)
            return MX_FAIL(MXJIT_BAD_FILE, "%s: tensors '%s' and '%s' overlap", file->path,
                           before->name, tensor->name);
        before = tensor;
    }
    return MXJIT_OK;
}

static mxjit_status load(mxjit_safetensors *file, const char *path) {
    file->path = strdup(path);
    if (!file->path)
        return MX_OUT_OF_MEMORY();
    MX_TRY(map_file(file));
    if (mx_is_lfs_pointer(file->map, file->map_bytes))
        return MX_FAIL(MXJIT_BAD_FILE, MX_LFS_MESSAGE, path);
    MX_TRY(parse_header(file));
    file->entries = calloc(json_object_size(file->header) + 1, sizeof(entry));
    if (!file->entries)
        return MX_OUT_OF_MEMORY();
    for (void *at = json_object_iter(file->header); at;
         at = json_object_iter_next(file->header, at)) {
        const char *name = json_object_iter_key(at);
        if (strcmp(name, MX_METADATA_KEY) != 0)
            MX_TRY(read_tensor(file, name, json_object_iter_value(at),
                               &file->entries[file->count++].tensor));
    }
    MX_TRY(refuse_overlaps(file));
    qsort(file->entries, file->count, sizeof(entry), by_name);
    return MXJIT_OK;
}

mxjit_status mxjit_safetensors_open(const char *path, mxjit_safetensors **file) {
    if (!path || !file)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT, "the path or the place for the handle is NULL");
    *file = calloc(1, sizeof **file);
    if (!*file)
        return MX_OUT_OF_MEMORY();
    mxjit_status status = load(*file, path);
    if (status != MXJIT_OK) {
        mxjit_safetensors_close(*file);
        *file = NULL;
    }
    return status;
}

void mxjit_safetensors_close(mxjit_safetensors *file) {
    if (!file)
        return;
    for (size_t i = 0; i < file->count; i++)
        free(file->entries[i].aligned_copy);
    free(file->entries);
    json_decref(file->header);
    if (file->map)
        munmap(file->map, file->map_bytes);
    free(file->path);
    free(file);
}

size_t mxjit_safetensors_count(const mxjit_safetensors *file) {
    return file ? file->count : 0;
}

const char *mxjit_safetensors_name(const mxjit_safetensors *file, size_t index) {
    return file && index < file->count ? file->entries[index].tensor.name : NULL;
}

bool mx_safetensors_has_metadata(const mxjit_safetensors *file, const char *key) {
    return json_object_get(json_object_get(file->header, MX_METADATA_KEY), key) != NULL;
}

static entry *look_up(const mxjit_safetensors *file, const char *name) {
    entry key = {.tensor.name = name};
    return bsearch(&key, file->entries, file->count, sizeof(entry), by_name);
}

int mxjit_safetensors_contains(const mxjit_safetensors *file, const char *name) {
    return file && name && look_up(file, name);
}

/* NULL if memory runs out. Of threads that race to copy, all use the first copy to be finished. */
static const void *aligned_data(entry *found) {
    const mxjit_tensor *tensor = &found->tensor;
    if ((uintptr_t)tensor->data % mx_dtype_alignment(tensor->dtype) == 0)
        return tensor->data;
    void *first = atomic_load(&found->aligned_copy);
    if (first)
        return first;
    void *copy = malloc(tensor->bytes + 1);
    if (!copy)
        return NULL;
    memcpy(copy, tensor->data, tensor->bytes);
    if (atomic_compare_exchange_strong(&found->aligned_copy, &first, copy))
        return copy;
    free(copy);
    return first;
}

mxjit_status mxjit_safetensors_find(const mxjit_safetensors *file, const char *name,
                                    mxjit_tensor *tensor) {
    if (!file || !name)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT, "the file or the tensor's name is NULL");
    entry *found = look_up(file, name);
    if (!found)
        return MX_FAIL(MXJIT_BAD_FILE, "%s has no tensor '%s'", file->path, name);
    mxjit_tensor result = found->tensor;
    result.data = aligned_data(found);
    if (!result.data)
        return MX_OUT_OF_MEMORY();
    return MX_SIZED_WRITE(mxjit_tensor, tensor, &result);
}
