/* The JSON files of a model folder, read as Python writes them and as editors save them. */
#ifndef MX_RUNTIME_CHECKPOINT_JSON_FILE_H
#define MX_RUNTIME_CHECKPOINT_JSON_FILE_H

#include <jansson.h>
#include <stdbool.h>

#include "mxjit.h"

/* Gives NULL if there is no such file. All numbers are reals, so 32 and 32.0 are the same. */
mxjit_status mx_json_read(const char *folder, const char *name, json_t **object);

/* NULL for a member that is absent, null, or of something that is not an object. */
static inline json_t *mx_json_get(const json_t *object, const char *key) {
    json_t *value = json_object_get(object, key);
    return json_is_null(value) ? NULL : value;
}

/* "" for anything but a string. */
const char *mx_json_text(const json_t *object, const char *key);
bool mx_json_is(const json_t *object, const char *key, const char *expected);

typedef struct {
    const char *name;
    int value;
} mx_word;

/* The value of the word that the member is, or -1. `words` ends with a NULL name. */
int mx_json_word(const json_t *object, const char *key, const mx_word *words);

/* Reads a whole number below 2^30. If the member is absent or null, `count` stays as it is. */
mxjit_status mx_json_count(const json_t *object, const char *key, int64_t *count);

#endif
