/* Configurations as the JSON objects that tuning records hold. */
#ifndef MX_COMPILER_PLANNING_CONFIG_JSON_H
#define MX_COMPILER_PLANNING_CONFIG_JSON_H

#include <stdbool.h>

#include "compiler/planning/config.h"

/* False if memory ran out. */
bool mx_config_to_json(const mx_config *config, char text[MX_SCHEDULE_BYTES]);

/* A field that is missing, as in the records of an earlier release, takes its default. Fails for
 * a field or a value that this release does not know. */
mxjit_status mx_config_from_json(const char *text, mx_config *config);

#endif
