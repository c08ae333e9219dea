/* The JSON files of a model folder. Python writes NaN and Infinity into them, which json-c reads
 * and Jansson does not. In json-c, null is the null pointer, and these functions take it. */
#ifndef MX_RUNTIME_CHECKPOINT_JSON_FILE_H
#define MX_RUNTIME_CHECKPOINT_JSON_FILE_H

#include <json-c/json_object.h>
#include <json-c/linkhash.h>
#include <stdbool.h>

#include "mxjit.h"

/* Gives NULL if there is no such file. */
mxjit_status mx_json_read(const char *folder, const char *name, json_object **object);

/* NULL for what is absent, or if the container is of another type. */
json_object *mx_json_get(const json_object *object, const char *key);
json_object *mx_json_at(const json_object *list, size_t index);
size_t mx_json_length(const json_object *list);

/* An object also serves as a hash table from names to indices. */
mxjit_status mx_json_put(json_object *object, const char *key, size_t index);

/* Visits the members of an object, as `member`. Anything else has none. */
#define MX_JSON_EACH(member, object)                                                               \
    for (const struct lh_entry *(member) = mx_json_first(object); member; (member) = (member)->next)

const struct lh_entry *mx_json_first(const json_object *object);

/* "" for anything but a string, and NaN for anything but a number. */
const char *mx_json_string(json_object *value);
double mx_json_number(const json_object *value);

static inline const char *mx_json_text(const json_object *object, const char *key) {
    return mx_json_string(mx_json_get(object, key));
}

/* As Python has it: anything but null, false, zero and what is empty. */
bool mx_json_truth(json_object *value);

/* Whether the member is a string, and among `words`. */
bool mx_json_is(const json_object *object, const char *key, const char *words);

/* Whether the first `length` bytes of `word` are among `words`, which spaces or bars separate. */
bool mx_is_among(const char *word, size_t length, const char *words);

#endif
