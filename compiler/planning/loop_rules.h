/* What each main loop requires of a configuration, and how it divides registers and memories. */
#ifndef MX_COMPILER_PLANNING_LOOP_RULES_H
#define MX_COMPILER_PLANNING_LOOP_RULES_H

#include "compiler/planning/blueprint.h"
#include "runtime/base/status.h"

#define MX_REQUIRE(condition, ...)                                                                 \
    do {                                                                                           \
        if (!(condition))                                                                          \
            return MX_FAIL(MXJIT_BAD_SCHEDULE, __VA_ARGS__);                                       \
    } while (0)

/* Takes a blueprint whose tile is measured. Settles its loader, and fills in the warps' strips, the
 * resources and the loop's own part. */
mxjit_status mx_apply_loop_rules(mx_blueprint *b);

#endif
