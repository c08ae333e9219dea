#include "compiler/planning/blueprint.h"

#include "compiler/planning/loop_rules.h"
#include "runtime/base/arithmetic.h"
#include "runtime/base/status.h"
#include "runtime/problem/acts.h"

static mxjit_status check_residency(const mx_device_facts *device, const mx_blueprint *b) {
    const mx_resources *r = &b->resources;
    int occupancy = b->config.occupancy;
    int reserved = b->target->shared_bytes_reserved;
    int room = (device->shared_bytes + reserved) / occupancy - reserved;
    MX_REQUIRE(b->warp_strips <= MX_MAX_WARP_STRIPS,
               "a warp would have %d rows, and the limit is %d",
               b->warp_strips * b->packing.mma.rows, MX_MAX_WARP_STRIPS * b->packing.mma.rows);
    MX_REQUIRE(r->threads <= 1024, "a block would have %d threads, and the limit is 1024",
               r->threads);
    MX_REQUIRE(r->threads / b->packing.lanes * occupancy <= b->target->warps_per_unit,
               "%d blocks of %d threads do not fit on one compute unit", occupancy, r->threads);
    MX_REQUIRE(r->shared_bytes <= room,
               "a block needs %d bytes of shared memory, and at occupancy %d the device has %d",
               r->shared_bytes, occupancy, room);
    return MXJIT_OK;
}

/* Every configuration that passes adds up K from end to end, with the same instruction. */
static mxjit_status check_invariance(const mx_blueprint *b, const mx_config *config) {
    bool specialized = b->target->has_warpgroup_mma;
    MX_REQUIRE(specialized ? config->loop == MX_LOOP_SPECIALIZED : config->loop != MX_LOOP_DIRECT,
               "on %s a batch-invariant problem needs %s loop", b->target->name,
               specialized ? "the specialized" : "any but the direct");
    MX_REQUIRE(config->split_k == 1 && config->cluster_k == 1 &&
                   config->warps * b->packing.mma.rows <= config->tile_n,
               "a batch-invariant problem sums K in one order, which rules out split_k or "
               "cluster_k above 1, and more warps than tile_n has strips");
    return MXJIT_OK;
}

mxjit_status mx_blueprint_start(const mx_device_facts *device, const mxjit_problem *problem,
                                mx_blueprint *blueprint) {
    static const mx_placement placements[] = {
        [MXJIT_GEMM] = MX_PLACE_DENSE,       [MXJIT_BMM] = MX_PLACE_BATCHED,
        [MXJIT_GROUPED] = MX_PLACE_GROUPED,  [MXJIT_MASKED] = MX_PLACE_MASKED,
        [MXJIT_MOE] = MX_PLACE_GATHERED,     [MXJIT_QUANTIZE] = MX_PLACE_DENSE,
        [MXJIT_DEQUANTIZE] = MX_PLACE_DENSE,
    };
    *blueprint = (mx_blueprint){.problem = *problem, .placement = placements[problem->op]};
    MX_TRY(mx_target_find(device->target, &blueprint->target));
    if (!problem->weights)
        return MXJIT_OK;
    MX_TRY(mx_packing_plan(blueprint->target, problem, &blueprint->stored));
    blueprint->packing = blueprint->stored;
    if (problem->flags & MXJIT_PROBLEM_FP8 && !mx_fp8_by_table(problem))
        return mx_packing_narrow(blueprint->target, &blueprint->stored, &blueprint->packing);
    return MXJIT_OK;
}

void mx_blueprint_keep_layout(mx_blueprint *blueprint) {
    *blueprint = (mx_blueprint){
        .target = blueprint->target, .packing = blueprint->stored, .stored = blueprint->stored};
}

mxjit_status mx_blueprint_configure(const mx_device_facts *device, const mx_config *config,
                                    mx_blueprint *blueprint) {
    mx_blueprint *b = blueprint;
    const mx_mma *mma = &b->packing.mma;
    MX_REQUIRE(config->tile_m % mma->tokens == 0, "tile_m must be a multiple of %d, not %d",
               mma->tokens, config->tile_m);
    MX_REQUIRE(config->tile_n % mma->rows == 0, "tile_n must be a multiple of %d, not %d",
               mma->rows, config->tile_n);
    MX_REQUIRE(config->tile_k % b->packing.chunk_k == 0, "tile_k must be a multiple of %d, not %d",
               b->packing.chunk_k, config->tile_k);
    MX_REQUIRE(mx_is_power_of_two(config->swizzle), "swizzle must be 32, 64 or 128, not %d",
               config->swizzle);

    MX_REQUIRE(config->blocks > 0 || config->split_k == 1, "split_k needs blocks of at least 1");
    if (b->problem.flags & MXJIT_PROBLEM_BATCH_INVARIANT)
        MX_TRY(check_invariance(b, config));

    b->config = *config;
    b->tile_strips = config->tile_n / mma->rows;
    b->token_groups = config->tile_m / mma->tokens;
    b->strip_accs = b->token_groups * mma->acc.elements;
    b->step_chunks = config->tile_k / b->packing.chunk_k;
    b->steps = (int)mx_ceil_div(b->packing.chunks, b->step_chunks);
    b->x_chunk_bytes = config->tile_m * MX_X_ROW_BYTES;
    b->cluster_blocks = config->cluster_k * config->cluster_n;
    if (b->packing.decoder == MX_DECODE_NOTHING) {
        b->x_packing = mx_packing_of_x(&b->packing, &b->problem, config->tile_m);
        b->x_chunk_bytes = b->x_packing.chunk_bytes;
    }
    MX_TRY(mx_apply_loop_rules(b));
    b->thread_accs = b->warp_strips * b->strip_accs;
    return check_residency(device, b);
}
