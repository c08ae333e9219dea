#include "compiler/blueprint.h"

#include "compiler/nvidia_tensor_memory.h"
#include "runtime/arithmetic.h"
#include "runtime/status.h"

#define REQUIRE(condition, ...)                                                                    \
    do {                                                                                           \
        if (!(condition))                                                                          \
            return MX_FAIL(MXJIT_BAD_SCHEDULE, __VA_ARGS__);                                       \
    } while (0)

/* Registers are granted in steps, and addresses and counters take about this many. */
enum { REGISTER_STEP = 8, BOOKKEEPING_REGISTERS = 20 };

/* What each thread may have when `warps` warps of every resident block share the unit. */
static int equal_share(const mx_blueprint *b, int warps) {
    const mx_target *target = b->target;
    int64_t per_scheduler = mx_ceil_div((int64_t)warps * b->config.occupancy, target->schedulers);
    int64_t share = target->registers_per_scheduler_lane / per_scheduler;
    return (int)mx_min(share / REGISTER_STEP * REGISTER_STEP, target->registers_per_thread);
}

/* The least that a computing thread needs, with so many chunks packed and so many decoded. */
static int registers_needed(const mx_blueprint *b, int packed, int decoded) {
    const mx_packing *p = &b->packing;
    return b->warp_strips * b->strip_sums + packed * (p->code_words + p->scale_words) +
           decoded * MX_CHUNK_OPERANDS + BOOKKEEPING_REGISTERS;
}

static mxjit_status check_registers(const mx_blueprint *b, int needed) {
    int sums = b->warp_strips * b->strip_sums;
    REQUIRE(sums <= MX_MAX_SUMS, "a thread would hold %d sums, and the limit is %d", sums,
            MX_MAX_SUMS);
    REQUIRE(needed <= b->resources.registers,
            "a thread needs about %d registers, and %d warps at occupancy %d leave it %d", needed,
            b->config.warps, b->config.occupancy, b->resources.registers);
    return MXJIT_OK;
}

static mxjit_status configure_direct(mx_blueprint *b) {
    mx_config *c = &b->config;
    REQUIRE(b->packing.mma.multiply, "the direct loop multiplies only 16-bit operands");
    REQUIRE(c->tile_k == b->packing.chunk_k, "the direct loop needs tile_k = %d",
            b->packing.chunk_k);
    REQUIRE(c->split_k == 1, "the direct loop splits K among its warps, and needs split_k = 1");
    REQUIRE(c->loader != MX_LOADER_TMA, "the direct loop loads x with its own threads");
    REQUIRE(c->stages <= MX_MAX_DIRECT_STAGES, "the direct loop has at most %d stages",
            MX_MAX_DIRECT_STAGES);
    REQUIRE(c->tile_m <= MX_MAX_DIRECT_TOKENS, "the direct loop needs tile_m <= %d",
            MX_MAX_DIRECT_TOKENS);
    c->loader = MX_LOADER_THREADS;

    b->warp_strips = b->tile_strips;
    int sum_bytes = b->warp_strips * b->strip_sums * b->packing.lanes * 4;
    b->direct.warp_bytes =
        (int)mx_round_up(mx_max((int64_t)c->stages * b->x_chunk_bytes, sum_bytes), 1024);
    b->resources = (mx_resources){
        .threads = c->warps * b->packing.lanes,
        .shared_bytes = c->warps * b->direct.warp_bytes,
        .registers = equal_share(b, c->warps),
    };
    return check_registers(b, registers_needed(b, c->stages * b->warp_strips, 0) + b->strip_sums);
}

/* Where equal shares are tight, the producers fill a warpgroup and give most of theirs away. */
static void share_registers(mx_blueprint *b, int needed, int producer) {
    enum { COMFORT = 24, WGMMA_OVERHEAD = 30 };
    const mx_config *c = &b->config;
    bool by_threads = c->loader == MX_LOADER_THREADS;
    b->specialized.x_warps = by_threads ? MX_WARPGROUP_WARPS - 1 : 1;
    int warps = c->warps + 1 + b->specialized.x_warps;
    b->resources.registers = equal_share(b, warps);

    int all_warps = c->warps + MX_WARPGROUP_WARPS;
    int pool = equal_share(b, all_warps) * all_warps - producer * MX_WARPGROUP_WARPS;
    int consumer = (int)mx_min(pool / c->warps, b->target->registers_per_thread);
    consumer = consumer / REGISTER_STEP * REGISTER_STEP;
    /* ptxas wants each single wgmma to fit the share that the kernel starts with. */
    bool assembles = b->strip_sums + WGMMA_OVERHEAD <= equal_share(b, all_warps);
    if (needed + COMFORT > b->resources.registers && consumer > b->resources.registers &&
        assembles) {
        b->specialized.producer_registers = producer;
        b->resources.registers = consumer;
        warps = all_warps;
    }
    b->resources.threads = warps * b->packing.lanes;
}

/* Warps divide a tile's strips. If they outnumber them, they form teams that divide K as well. */
static mxjit_status form_teams(mx_blueprint *b) {
    const mx_config *c = &b->config;
    int team_warps = (int)mx_min(c->warps, b->tile_strips);
    int teams = c->warps / team_warps;
    REQUIRE(c->warps % MX_WARPGROUP_WARPS == 0, "warps must be a multiple of %d, not %d",
            MX_WARPGROUP_WARPS, c->warps);
    REQUIRE(c->tile_n % MX_PANEL_ROWS == 0, "tile_n must be a multiple of %d, not %d",
            MX_PANEL_ROWS, c->tile_n);
    REQUIRE(b->tile_strips % team_warps == 0 && c->warps % team_warps == 0,
            "with %d warps tile_n must be a multiple or a divisor of %d, not %d", c->warps,
            c->warps * b->packing.mma.rows, c->tile_n);
    REQUIRE(b->step_chunks % teams == 0, "%d teams of warps need tile_k to be a multiple of %d",
            teams, teams * b->packing.chunk_k);
    b->specialized.teams = teams;
    b->specialized.team_warps = team_warps;
    b->warp_strips = b->tile_strips / team_warps;
    return MXJIT_OK;
}

static mxjit_status configure_specialized(mx_blueprint *b) {
    mx_config *c = &b->config;
    const mx_packing *p = &b->packing;
    bool unaligned = b->problem.flags & MXJIT_PROBLEM_UNALIGNED;
    REQUIRE(b->target->has_copy_engine && b->target->has_warpgroup_mma,
            "%s cannot run the specialized loop", b->target->name);
    MX_TRY(form_teams(b));
    REQUIRE(b->step_chunks <= p->chunks, "tile_k is %d, but K is only %lld", c->tile_k,
            (long long)b->problem.k);
    REQUIRE(c->stages >= 2, "the specialized loop needs at least 2 stages");
    REQUIRE(!unaligned || c->loader != MX_LOADER_TMA, "TMA cannot read unaligned rows of x");
    REQUIRE(b->step_chunks <= MX_MAX_STEP_CHUNKS, "tile_k is at most %d",
            MX_MAX_STEP_CHUNKS * p->chunk_k);
    if (c->loader == MX_LOADER_AUTO)
        c->loader = unaligned ? MX_LOADER_THREADS : MX_LOADER_TMA;

    int needed = registers_needed(b, 2, 2);
    share_registers(b, needed, c->loader == MX_LOADER_THREADS ? 56 : 32);
    b->specialized.x_stage_bytes = b->step_chunks * b->x_chunk_bytes;
    b->specialized.weight_stage_bytes = b->step_chunks * c->tile_n / MX_PANEL_ROWS * p->chunk_bytes;
    b->specialized.weights_offset = c->stages * b->specialized.x_stage_bytes;
    b->specialized.sums_offset =
        b->specialized.weights_offset + c->stages * b->specialized.weight_stage_bytes;
    b->specialized.barriers_offset =
        b->specialized.sums_offset + (b->specialized.teams - 1) * c->tile_m * c->tile_n * 4;
    b->resources.shared_bytes = b->specialized.barriers_offset + 2 * c->stages * NV_BARRIER_BYTES;
    return check_registers(b, needed);
}

static mxjit_status configure_pipelined(mx_blueprint *b) {
    mx_config *c = &b->config;
    const mx_packing *p = &b->packing;
    REQUIRE(p->mma.multiply || p->mma.multiply_scaled, "the pipelined loop cannot multiply %s",
            p->compute->name);
    REQUIRE(c->tile_n % MX_PANEL_ROWS == 0 && b->tile_strips % c->warps == 0,
            "with %d warps tile_n must be a multiple of %d and of %d, not %d", c->warps,
            MX_PANEL_ROWS, c->warps * p->mma.rows, c->tile_n);
    REQUIRE(c->stages >= 2, "the pipelined loop needs at least 2 stages");
    REQUIRE(c->loader != MX_LOADER_TMA, "the pipelined loop loads x with its own threads");
    c->loader = MX_LOADER_THREADS;

    int threads = c->warps * p->lanes;
    int weight_bytes = b->step_chunks * c->tile_n / MX_PANEL_ROWS * p->chunk_bytes;
    int bytes_at_once = threads * MX_PIECE_BYTES;
    int x_pieces = b->step_chunks * (int)mx_ceil_div(b->x_chunk_bytes, bytes_at_once);
    int pieces = x_pieces + (int)mx_ceil_div(weight_bytes, bytes_at_once);
    REQUIRE(pieces <= MX_MAX_THREAD_PIECES,
            "a thread would copy %d pieces of each stage, and the limit is %d", pieces,
            MX_MAX_THREAD_PIECES);

    b->warp_strips = b->tile_strips / c->warps;
    b->pipelined.stage_bytes =
        (int)mx_round_up(b->step_chunks * b->x_chunk_bytes + weight_bytes, MX_X_ROW_BYTES);
    b->resources = (mx_resources){
        .threads = threads,
        .shared_bytes = c->stages * b->pipelined.stage_bytes,
        .registers = equal_share(b, c->warps),
    };
    bool unaligned = b->problem.flags & MXJIT_PROBLEM_UNALIGNED;
    bool has_whole_chunks = !unaligned && b->problem.k % p->chunk_k == 0;
    b->pipelined.feeds_x =
        b->target->has_warp_copies && (p->decoder == MX_DECODE_NOTHING || has_whole_chunks);
    /* What cannot be copied straight to shared memory waits in registers. */
    bool has_thread_copies = b->target->isa->async_copy;
    int held = b->pipelined.feeds_x || (has_thread_copies && !unaligned) ? 0 : x_pieces;
    held = has_thread_copies || b->target->has_warp_copies ? held : pieces;
    return check_registers(b, registers_needed(b, 1, b->warp_strips) + held * MX_PIECE_WORDS +
                                  2 * pieces);
}

/* For the loops whose producers copy packed x and packed weights. */
static mxjit_status lay_out_packed_ring(mx_blueprint *b, int x_bytes, int weight_bytes) {
    mx_config *c = &b->config;
    REQUIRE(c->stages >= 2, "this loop needs at least 2 stages");
    REQUIRE(c->loader != MX_LOADER_THREADS, "this loop loads x with the copy engine");
    c->loader = MX_LOADER_TMA;
    b->warp_strips = b->tile_strips / c->warps;
    b->specialized.x_stage_bytes = x_bytes;
    b->specialized.weight_stage_bytes = weight_bytes;
    b->specialized.weights_offset = c->stages * x_bytes;
    b->specialized.barriers_offset = c->stages * (x_bytes + weight_bytes);
    b->resources.shared_bytes = b->specialized.barriers_offset + 2 * c->stages * NV_BARRIER_BYTES;
    return MXJIT_OK;
}

static mxjit_status configure_streamed(mx_blueprint *b) {
    const mx_config *c = &b->config;
    const mx_packing *p = &b->packing;
    REQUIRE(b->target->has_copy_engine && p->mma.multiply_scaled,
            "the streamed loop needs a copy engine, and a block-scaled product in registers");
    REQUIRE(c->warps % MX_WARPGROUP_WARPS == 0, "warps must be a multiple of %d, not %d",
            MX_WARPGROUP_WARPS, c->warps);
    REQUIRE(b->tile_strips % c->warps == 0, "with %d warps tile_n must be a multiple of %d, not %d",
            c->warps, c->warps * p->mma.rows, c->tile_n);
    REQUIRE(p->chunks % b->step_chunks == 0, "the streamed loop needs tile_k to divide %d",
            p->chunks * p->chunk_k);
    MX_TRY(lay_out_packed_ring(b, b->step_chunks * b->x_chunk_bytes,
                               b->step_chunks * c->tile_n / p->panel_rows * p->chunk_bytes));
    int needed = registers_needed(b, b->tile_strips / c->warps, 1);
    share_registers(b, needed, 40);
    return check_registers(b, needed);
}

static int scale_bytes(const mx_packing *p) {
    return p->chunk_bytes - p->scales_offset;
}

/* The swizzle repeats every 8 rows, and a stage starts where it does. */
static int staged_row_bytes(const mx_packing *p) {
    return (int)mx_round_up(p->panel_rows * MX_X_ROW_BYTES + scale_bytes(p), 8 * MX_X_ROW_BYTES);
}

/* A second accumulator, if there is room, spares the products the wait for the first to drain. */
static mxjit_status share_columns(mx_blueprint *b) {
    const mx_config *c = &b->config;
    int room = b->target->tensor_columns;
    while (room * c->occupancy > b->target->tensor_columns)
        room /= 2;
    int tiles = (scale_bytes(&b->packing) + scale_bytes(&b->x_packing)) / NV_SCALE_TILE_BYTES;
    b->tensor.stage_columns = tiles * NV_SCALE_TILE_COLUMNS;
    b->tensor.accumulator_columns = (int)mx_round_up(c->tile_m, NV_FEWEST_COLUMNS);
    int needed = b->tensor.accumulator_columns + c->stages * b->tensor.stage_columns;
    REQUIRE(needed <= room,
            "a block needs %d columns of tensor memory, and at occupancy %d the device has %d",
            needed, c->occupancy, room);
    b->tensor.accumulators = needed + b->tensor.accumulator_columns <= room ? 2 : 1;
    needed += (b->tensor.accumulators - 1) * b->tensor.accumulator_columns;
    for (b->tensor.columns = NV_FEWEST_COLUMNS; b->tensor.columns < needed;)
        b->tensor.columns *= 2;
    return MXJIT_OK;
}

/* After the warps that finish come two producers, and the one that issues the products. */
static mxjit_status configure_tensor(mx_blueprint *b) {
    const mx_config *c = &b->config;
    const mx_packing *p = &b->packing;
    REQUIRE(p->mma.order == MX_IN_ROWS,
            "the tensor loop needs a block-scaled product in tensor memory");
    REQUIRE(c->tile_n == p->panel_rows && c->tile_k == p->chunk_k,
            "the tensor loop needs tile_n = %d and tile_k = %d", p->panel_rows, p->chunk_k);
    REQUIRE(c->warps == 4 || c->warps == 8, "the tensor loop has 4 or 8 warps, not %d", c->warps);
    MX_TRY(lay_out_packed_ring(b, staged_row_bytes(&b->x_packing), staged_row_bytes(p)));
    MX_TRY(share_columns(b));
    b->tensor.barriers_offset = b->resources.shared_bytes;
    b->tensor.address_offset =
        b->tensor.barriers_offset + 2 * b->tensor.accumulators * NV_BARRIER_BYTES;
    b->resources = (mx_resources){
        .threads = (c->warps + 3) * p->lanes,
        .shared_bytes = b->tensor.address_offset + 4,
        .registers = equal_share(b, c->warps + 3),
    };
    return check_registers(b, registers_needed(b, 0, 1));
}

static mxjit_status check_residency(const mx_device_facts *device, const mx_blueprint *b) {
    const mx_resources *r = &b->resources;
    int occupancy = b->config.occupancy;
    int reserved = b->target->shared_bytes_reserved;
    int room = (device->shared_bytes + reserved) / occupancy - reserved;
    REQUIRE(b->warp_strips <= MX_MAX_WARP_STRIPS, "a warp would have %d rows, and the limit is %d",
            b->warp_strips * b->packing.mma.rows, MX_MAX_WARP_STRIPS * b->packing.mma.rows);
    REQUIRE(r->threads <= 1024, "a block would have %d threads, and the limit is 1024", r->threads);
    REQUIRE(r->threads / b->packing.lanes * occupancy <= b->target->warps_per_unit,
            "%d blocks of %d threads do not fit on one compute unit", occupancy, r->threads);
    REQUIRE(r->shared_bytes <= room,
            "a block needs %d bytes of shared memory, and at occupancy %d the device has %d",
            r->shared_bytes, occupancy, room);
    return MXJIT_OK;
}

/* Every configuration that passes adds up K from end to end, with the same instruction. */
static mxjit_status check_invariance(const mx_blueprint *b, const mx_config *config) {
    bool specialized = b->target->has_warpgroup_mma;
    REQUIRE(specialized ? config->loop == MX_LOOP_SPECIALIZED : config->loop != MX_LOOP_DIRECT,
            "on %s a batch-invariant problem needs %s loop", b->target->name,
            specialized ? "the specialized" : "any but the direct");
    REQUIRE(config->split_k == 1 && config->warps * b->packing.mma.rows <= config->tile_n,
            "a batch-invariant problem sums K in one order, which rules out split_k above 1, and "
            "more warps than tile_n has strips");
    return MXJIT_OK;
}

mxjit_status mx_blueprint_start(const mx_device_facts *device, const mxjit_problem *problem,
                                mx_blueprint *blueprint) {
    *blueprint = (mx_blueprint){.problem = *problem};
    MX_TRY(mx_target_find(device->target, &blueprint->target));
    if (!problem->weights)
        return MXJIT_OK;
    return mx_packing_plan(blueprint->target, problem, &blueprint->packing);
}

mxjit_status mx_blueprint_configure(const mx_device_facts *device, const mx_config *config,
                                    mx_blueprint *blueprint) {
    mx_blueprint *b = blueprint;
    const mx_mma *mma = &b->packing.mma;
    REQUIRE(config->tile_m % mma->tokens == 0, "tile_m must be a multiple of %d, not %d",
            mma->tokens, config->tile_m);
    REQUIRE(config->tile_n % mma->rows == 0, "tile_n must be a multiple of %d, not %d", mma->rows,
            config->tile_n);
    REQUIRE(config->tile_k % b->packing.chunk_k == 0, "tile_k must be a multiple of %d, not %d",
            b->packing.chunk_k, config->tile_k);
    REQUIRE(mx_is_power_of_two(config->swizzle), "swizzle must be 32, 64 or 128, not %d",
            config->swizzle);

    REQUIRE(config->blocks > 0 || config->split_k == 1, "split_k needs blocks of at least 1");
    if (b->problem.flags & MXJIT_PROBLEM_BATCH_INVARIANT)
        MX_TRY(check_invariance(b, config));

    b->config = *config;
    b->tile_strips = config->tile_n / mma->rows;
    b->token_groups = config->tile_m / mma->tokens;
    b->strip_sums = b->token_groups * mma->sums.elements;
    b->step_chunks = config->tile_k / b->packing.chunk_k;
    b->steps = (int)mx_ceil_div(b->packing.chunks, b->step_chunks);
    b->x_chunk_bytes = config->tile_m * MX_X_ROW_BYTES;
    if (b->packing.decoder == MX_DECODE_NOTHING) {
        b->x_packing = mx_packing_of_x(&b->packing, &b->problem, config->tile_m);
        b->x_chunk_bytes = b->x_packing.chunk_bytes;
    }
    static mxjit_status (*const configure_loop[])(mx_blueprint *) = {
        [MX_LOOP_DIRECT] = configure_direct,       [MX_LOOP_SPECIALIZED] = configure_specialized,
        [MX_LOOP_PIPELINED] = configure_pipelined, [MX_LOOP_STREAMED] = configure_streamed,
        [MX_LOOP_TENSOR] = configure_tensor,
    };
    MX_TRY(configure_loop[config->loop](b));
    return check_residency(device, b);
}

mx_abilities mx_abilities_of(const mx_device_facts *device, const mxjit_problem *problem) {
    static const mxjit_problem weight_only = {.weights = MXJIT_MXFP4, .block = 32, .x = MXJIT_BF16};
    mx_blueprint b;
    if (mx_blueprint_start(device, problem ? problem : &weight_only, &b) != MXJIT_OK)
        return (mx_abilities){0};
    return (mx_abilities){.has_warpgroup_mma = b.target->has_warpgroup_mma,
                          .has_async_copies = b.target->isa->async_copy != NULL,
                          .has_warp_copies = b.target->has_warp_copies,
                          .has_copy_engine = b.target->has_copy_engine,
                          .has_tensor_memory = b.target->tensor_columns > 0,
                          .multiplies_codes = b.packing.decoder == MX_DECODE_NOTHING,
                          .tile_m_step = b.packing.mma.tokens,
                          .tile_n_step = b.packing.mma.rows,
                          .tile_k_step = b.packing.chunk_k};
}

mxjit_status mx_check_config(const mx_device_facts *device, const mxjit_problem *problem,
                             const mx_config *config, mx_resources *resources) {
    mx_blueprint blueprint;
    MX_TRY(mx_blueprint_start(device, problem, &blueprint));
    MX_TRY(mx_blueprint_configure(device, config, &blueprint));
    *resources = blueprint.resources;
    return MXJIT_OK;
}
