#include "compiler/planning/config.h"

#include <stdio.h>
#include <string.h>

#include "runtime/base/arithmetic.h"

static const char *const mx_loop_names[] = {"direct",   "specialized", "pipelined",
                                            "streamed", "tensor",      "interleaved"};
static const char *const mx_loader_names[] = {"auto", "tma", "threads"};
static const char *const mx_store_names[] = {"direct", "staged"};

const mx_config_field mx_config_fields[] = {
#define MX_ROW(name, ...) {#name, offsetof(mx_config, name), __VA_ARGS__},
    MX_CONFIG_FIELDS(MX_ROW)
#undef MX_ROW
};

const int mx_config_field_count = MX_COUNT(mx_config_fields);

int mx_config_get(const mx_config *config, const mx_config_field *field) {
    int value;
    memcpy(&value, (const char *)config + field->offset, sizeof value);
    return value;
}

void mx_config_set(mx_config *config, const mx_config_field *field, int value) {
    memcpy((char *)config + field->offset, &value, sizeof value);
}

void mx_config_describe(const mx_config *config, char text[MX_SCHEDULE_BYTES]) {
    for (int i = 0; i < mx_config_field_count; i++) {
        const mx_config_field *field = &mx_config_fields[i];
        size_t used = i ? strlen(text) : 0;
        const char *before = i ? ", " : "{";
        const char *after = i + 1 < mx_config_field_count ? "" : "}";
        int value = mx_config_get(config, field);
        if (field->choices)
            (void)snprintf(text + used, MX_SCHEDULE_BYTES - used, "%s%s=\"%s\"%s", before,
                           field->name, field->choices[value], after);
        else
            (void)snprintf(text + used, MX_SCHEDULE_BYTES - used, "%s%s=%d%s", before, field->name,
                           value, after);
    }
}
