#include "compiler/planning/config_json.h"

#include <jansson.h>
#include <string.h>

#include "runtime/base/status.h"

bool mx_config_to_json(const mx_config *config, char text[MX_SCHEDULE_BYTES]) {
    json_t *object = json_object();
    bool ok = true;
    for (int i = 0; ok && i < mx_config_field_count; i++) {
        const mx_config_field *field = &mx_config_fields[i];
        int number = mx_config_get(config, field);
        json_t *value = field->choices ? json_string(field->choices[number]) : json_integer(number);
        ok = json_object_set_new(object, field->name, value) == 0;
    }
    memset(text, 0, MX_SCHEDULE_BYTES);
    size_t bytes = json_dumpb(object, text, MX_SCHEDULE_BYTES - 1, JSON_COMPACT);
    json_decref(object);
    return ok && bytes > 0 && bytes < MX_SCHEDULE_BYTES;
}

/* Out of the field's range if the value is of no use. */
static int64_t number_of(const mx_config_field *field, const json_t *value) {
    if (!value)
        return field->fallback;
    if (!field->choices)
        return json_is_integer(value) ? json_integer_value(value) : -1;
    for (int choice = field->lowest; json_is_string(value) && choice <= field->highest; choice++)
        if (strcmp(json_string_value(value), field->choices[choice]) == 0)
            return choice;
    return -1;
}

/* Takes each field out of the object. */
static mxjit_status read_fields(json_t *object, mx_config *config) {
    for (int i = 0; i < mx_config_field_count; i++) {
        const mx_config_field *field = &mx_config_fields[i];
        const json_t *value = json_object_get(object, field->name);
        int64_t number = number_of(field, value);
        if (number < field->lowest || number > field->highest)
            return MX_FAIL(MXJIT_BAD_FILE, "\"%s\" %s", field->name,
                           value ? "has a value that it cannot take" : "is missing");
        mx_config_set(config, field, (int)number);
        (void)json_object_del(object, field->name);
    }
    if (json_object_size(object) > 0)
        return MX_FAIL(MXJIT_BAD_FILE, "a configuration has no field \"%s\"",
                       json_object_iter_key(json_object_iter(object)));
    return MXJIT_OK;
}

mxjit_status mx_config_from_json(const char *text, mx_config *config) {
    json_t *object = json_loads(text, 0, NULL);
    mxjit_status status = object ? read_fields(object, config) : MX_OUT_OF_MEMORY();
    json_decref(object);
    return status;
}
