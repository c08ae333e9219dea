#include "compiler/planning/config_json.h"

#include <jansson.h>
#include <string.h>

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

bool mx_config_from_json(const char *text, mx_config *config) {
    json_t *object = json_loads(text, 0, NULL);
    size_t unread = json_object_size(object);
    bool ok = json_is_object(object);
    for (int i = 0; ok && i < mx_config_field_count; i++) {
        const mx_config_field *field = &mx_config_fields[i];
        const json_t *value = json_object_get(object, field->name);
        int64_t number = number_of(field, value);
        unread -= value != NULL;
        ok = number >= field->lowest && number <= field->highest;
        if (ok)
            mx_config_set(config, field, (int)number);
    }
    json_decref(object);
    return ok && unread == 0;
}
