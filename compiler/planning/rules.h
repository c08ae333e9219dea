/* Whether a configuration is legal: what each main loop requires of it, and how that loop divides
 * registers and shared memory. */
#ifndef MX_COMPILER_PLANNING_RULES_H
#define MX_COMPILER_PLANNING_RULES_H

#include "compiler/planning/config.h"
#include "runtime/drivers/driver.h"

struct mx_blueprint;

/* What a schedule may know of a device's target, and of its instruction for a problem. */
typedef struct {
    bool has_warpgroup_mma;
    bool has_async_copies;
    bool has_warp_copies;
    bool has_tma;
    bool has_tensor_memory;
    bool multiplies_codes;
    int tile_m_step;
    int tile_n_step;
    int tile_k_step;
} mx_abilities;

/* NULL stands for a weight-only problem. Zeros if the device does not support it. */
mx_abilities mx_abilities_of(const mx_device_facts *device, const mxjit_problem *problem);

/* Completes a blueprint that was started, or gives MXJIT_BAD_SCHEDULE and the reason. */
mxjit_status mx_blueprint_configure(const mx_device_facts *device, const mx_config *config,
                                    struct mx_blueprint *blueprint);

/* MXJIT_BAD_SCHEDULE with the reason, or the resources of one block. The problem is resolved, and
 * each field of the configuration is within its range. */
mxjit_status mx_check_config(const mx_device_facts *device, const mxjit_problem *problem,
                             const mx_config *config, mx_resources *resources);

#endif
