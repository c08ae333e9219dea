#include "compiler/targets/targets.h"

#include <stdio.h>
#include <string.h>

#include "compiler/targets/amd.h"
#include "compiler/targets/nvidia.h"
#include "runtime/base/arithmetic.h"
#include "runtime/base/status.h"

#define NVIDIA_UNIT                                                                                \
    .isa = &mx_nvidia, .mma = &mx_mma_m16n8k16, .has_bf16_multiply = true, .schedulers = 4,        \
    .registers_per_scheduler_lane = 512, .registers_per_thread = 255,                              \
    .shared_bytes_reserved = 1024

#define BLACKWELL(target, ptx, scaled, columns, warps, device, units, kibibytes)                   \
    {                                                                                              \
        .name = (target),                                                                          \
        .features = (ptx),                                                                         \
        NVIDIA_UNIT,                                                                               \
        .has_tma = true,                                                                           \
        .has_pdl = true,                                                                           \
        .has_local_copies = true,                                                                  \
        .widens_codes = true,                                                                      \
        .mma_scaled = (scaled),                                                                    \
        .tensor_columns = (columns),                                                               \
        .warps_per_unit = (warps),                                                                 \
        .usual_device = {device, target, units, (kibibytes) * 1024},                               \
    }

/* LLVM would narrow a product to f16 with v_fma_mix, whose addend turns -0 into +0. */
#define CDNA_UNIT                                                                                  \
    .features = "-fma-mix-insts", .isa = &mx_amd, .mma = &mx_mfma_32x16x16, .schedulers = 4,       \
    .registers_per_scheduler_lane = 512, .registers_per_thread = 256, .warps_per_unit = 32

static const mx_target targets[] = {
    {
        .name = "sm_80", /* its binaries also run on 8.6, 8.7 and 8.9 */
        .features = "+ptx80",
        NVIDIA_UNIT,
        .warps_per_unit = 64,
        .usual_device = {"A100", "sm_80", .compute_units = 108, .shared_bytes = 163 * 1024},
        .least_shared_bytes = 99 * 1024,
    },
    {
        .name = "sm_90a",
        .features = "+ptx81", /* the oldest with st.async, so that old drivers take it */
        NVIDIA_UNIT,
        .ran_on_hardware = true,
        .mma_8_bit = &mx_wgmma_k32,
        .has_tma = true,
        .has_warpgroup_mma = true,
        .has_pdl = true,
        .warps_per_unit = 64,
        .usual_device = {"H100 SXM", "sm_90a", .compute_units = 132, .shared_bytes = 227 * 1024},
    },
    BLACKWELL("sm_100a", "+ptx88", mx_tcgen05_scaled, 512, 64, "B200", 148, 227),
    BLACKWELL("sm_103a", "+ptx88", mx_tcgen05_scaled, 512, 64, "B300", 148, 227),
    /* For the later parts of that family. */
    BLACKWELL("sm_100f", "+ptx88", mx_tcgen05_scaled, 512, 64, "B200", 148, 227),
    BLACKWELL("sm_110a", "+ptx90", mx_tcgen05_scaled, 512, 48, "Thor", 20, 227),
    BLACKWELL("sm_120a", "+ptx87", mx_mma_scaled, 0, 48, "RTX 5090", 170, 99),
    BLACKWELL("sm_121a", "+ptx88", mx_mma_scaled, 0, 48, "GB10", 48, 99),
    {
        .name = "gfx942",
        CDNA_UNIT,
        .usual_device = {"MI300X", "gfx942", .compute_units = 304, .shared_bytes = 64 * 1024},
    },
    {
        .name = "gfx950",
        CDNA_UNIT,
        .mma_scaled = mx_mfma_scaled,
        .mma_deeper = mx_mfma_32x16x32,
        .has_warp_copies = true,
        .converts_codes = true,
        .widens_6_bits = true,
        .usual_device = {"MI355X", "gfx950", .compute_units = 256, .shared_bytes = 160 * 1024},
    },
};

const char *mx_target_name(int index) {
    return index >= 0 && index < MX_COUNT(targets) ? targets[index].name : NULL;
}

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
