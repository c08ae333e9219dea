#include "compiler/targets.h"

#include <stdio.h>
#include <string.h>

#include "compiler/nvidia.h"
#include "runtime/arithmetic.h"
#include "runtime/status.h"

static const mx_target targets[] = {
    {
        .name = "sm_90a",
        .features = "+ptx80", /* the oldest with wgmma, so that any CUDA 12 driver takes it */
        .isa = &mx_nvidia,
        .mma = &mx_mma_m16n8k16,
        .mma_8_bit = &mx_wgmma_k32,
        .has_copy_engine = true,
        .has_warpgroup_mma = true,
        .overlaps_launches = true,
        .schedulers = 4,
        .registers_per_scheduler_lane = 512,
        .registers_per_thread = 255,
        .warps_per_unit = 64,
        .shared_bytes_reserved = 1024,
        .usual_device = {"H100 SXM", "sm_90a", .compute_units = 132, .shared_bytes = 227 * 1024},
    },
};

mxjit_status mx_target_find(const char *name, const mx_target **target) {
    char known[128] = "";
    for (int i = 0; i < MX_COUNT(targets); i++) {
        if (strcmp(targets[i].name, name) == 0) {
            *target = &targets[i];
            return MXJIT_OK;
        }
        size_t used = strlen(known);
        (void)snprintf(known + used, sizeof known - used, "%s%s", i ? ", " : "", targets[i].name);
    }
    return MX_FAIL(MXJIT_UNSUPPORTED, "the target %s is not supported; this release has %s", name,
                   known);
}
