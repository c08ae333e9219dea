#include "runtime/checkpoint/json_file.h"

#include <errno.h>
#include <fcntl.h>
#include <json-c/json_tokener.h>
#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/base/files.h"
#include "runtime/base/lfs.h"
#include "runtime/base/status.h"

enum { MAX_BYTES = 256 << 20 };

/* A zero byte follows the data. */
typedef struct {
    char *data;
    size_t bytes;
} text;

static mxjit_status read_all(const char *path, int descriptor, text *file) {
    struct stat facts;
    if (fstat(descriptor, &facts) != 0 || !S_ISREG(facts.st_mode))
        return MX_FAIL(MXJIT_BAD_FILE, "%s is not a regular file", path);
    if (facts.st_size > MAX_BYTES)
        return MX_FAIL(MXJIT_BAD_FILE, "%s is over the limit of %d bytes", path, MAX_BYTES);
    file->bytes = (size_t)facts.st_size;
    file->data = calloc(file->bytes + 1, 1);
    if (!file->data)
        return MX_OUT_OF_MEMORY();
    if (!mx_read_all(descriptor, file->data, file->bytes))
        return MX_FAIL(MXJIT_BAD_FILE, "cannot read all of %s", path);
    if (mx_is_lfs_pointer(file->data, file->bytes))
        return MX_FAIL(MXJIT_BAD_FILE, MX_LFS_MESSAGE, path);
    return MXJIT_OK;
}

static mxjit_status parse(const char *path, const text *file, json_object **object) {
    size_t start = strncmp(file->data, "\xef\xbb\xbf", 3) == 0 ? 3 : 0; /* a byte order mark */
    json_tokener *parser = json_tokener_new();
    if (!parser)
        return MX_OUT_OF_MEMORY();
    *object = json_tokener_parse_ex(parser, file->data + start, (int)(file->bytes - start + 1));
    enum json_tokener_error error = json_tokener_get_error(parser);
    size_t end = start + json_tokener_get_parse_end(parser);
    json_tokener_free(parser);
    if (json_object_is_type(*object, json_type_object) && end >= file->bytes)
        return MXJIT_OK;
    json_object_put(*object);
    *object = NULL;
    int line = 1;
    for (size_t i = 0; i < end && i < file->bytes; i++)
        line += file->data[i] == '\n';
    return MX_FAIL(MXJIT_BAD_FILE, "%s is not JSON in UTF-8: line %d: %s", path, line,
                   error ? json_tokener_error_desc(error) : "expected one object and no more");
}

mxjit_status mx_json_read(const char *folder, const char *name, json_object **object) {
    *object = NULL;
    char path[PATH_MAX];
    if (snprintf(path, sizeof path, "%s/%s", folder, name) >= PATH_MAX)
        return MX_FAIL(MXJIT_BAD_FILE, "the path of %s is too long", name);
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor < 0)
        return errno == ENOENT
                   ? MXJIT_OK
                   : MX_FAIL(MXJIT_BAD_FILE, "cannot open %s: %s", path, strerror(errno));
    text file = {0};
    mxjit_status status = read_all(path, descriptor, &file);
    close(descriptor);
    if (status == MXJIT_OK)
        status = parse(path, &file, object);
    free(file.data);
    return status;
}

json_object *mx_json_get(const json_object *object, const char *key) {
    return json_object_object_get(object, key);
}

size_t mx_json_length(const json_object *list) {
    return json_object_is_type(list, json_type_array) ? json_object_array_length(list) : 0;
}

json_object *mx_json_at(const json_object *list, size_t index) {
    return index < mx_json_length(list) ? json_object_array_get_idx(list, index) : NULL;
}

mxjit_status mx_json_put(json_object *object, const char *key, size_t index) {
    json_object *value = json_object_new_int64((int64_t)index);
    if (value && json_object_object_add(object, key, value) == 0)
        return MXJIT_OK;
    json_object_put(value);
    return MX_OUT_OF_MEMORY();
}

const struct lh_entry *mx_json_first(const json_object *object) {
    const struct lh_table *members = json_object_get_object(object);
    return members ? members->head : NULL;
}

const char *mx_json_string(json_object *value) {
    return json_object_is_type(value, json_type_string) ? json_object_get_string(value) : "";
}

double mx_json_number(const json_object *value) {
    if (mx_json_is(value, "__float__", "Infinity")) /* as transformers 5 writes it */
        return INFINITY;
    json_type type = json_object_get_type(value);
    return type == json_type_int || type == json_type_double ? json_object_get_double(value) : NAN;
}

bool mx_json_truth(json_object *value) {
    if (json_object_is_type(value, json_type_object))
        return mx_json_first(value) != NULL;
    if (json_object_is_type(value, json_type_array))
        return mx_json_length(value) > 0;
    return json_object_get_boolean(value);
}

bool mx_json_is(const json_object *object, const char *key, const char *words) {
    const char *word = mx_json_text(object, key);
    return mx_is_among(word, strlen(word), words);
}

bool mx_is_among(const char *word, size_t length, const char *words) {
    for (const char *at = words;; at++) {
        size_t own = strcspn(at, " |");
        if (own == length && memcmp(at, word, length) == 0)
            return true;
        at += own;
        if (!*at)
            return false;
    }
}
