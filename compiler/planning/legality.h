/* Whether a configuration can serve a problem on a device, and what it takes to. */
#ifndef MX_COMPILER_PLANNING_LEGALITY_H
#define MX_COMPILER_PLANNING_LEGALITY_H

#include "compiler/planning/config.h"
#include "runtime/drivers/driver.h"

typedef struct {
    int threads;
    int shared_bytes;
    int registers; /* the most that a computing thread may use */
} mx_resources;

/* What a schedule may know of a device's target, and of the instruction that it has for a problem.
 */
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

/* MXJIT_BAD_SCHEDULE with the reason, or the resources of one block. The problem is resolved, and
 * each field of the configuration is within its range. */
mxjit_status mx_check_config(const mx_device_facts *device, const mxjit_problem *problem,
                             const mx_config *config, mx_resources *resources);

#endif
