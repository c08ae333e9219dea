#include "compiler/planning/rules.h"

#include "compiler/planning/blueprint.h"
#include "compiler/targets/nvidia_tensor_memory.h"
#include "runtime/base/arithmetic.h"
#include "runtime/base/status.h"
#include "runtime/problem/acts.h"
#include "runtime/problem/groups.h"

#define MX_REQUIRE(condition, ...)                                                                 \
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
    return b->warp_strips * b->strip_accs + packed * (p->code_words + p->scale_words) +
           decoded * MX_CHUNK_OPERANDS + BOOKKEEPING_REGISTERS;
}

static mxjit_status check_registers(const mx_blueprint *b, int needed) {
    enum { MOST_ORDINARY_ACCS = 192 };
    int acc = b->warp_strips * b->strip_accs;
    MX_REQUIRE(acc <= MOST_ORDINARY_ACCS,
               "a thread would hold %d accumulators, and the limit is %d", acc, MOST_ORDINARY_ACCS);
    MX_REQUIRE(needed <= b->resources.registers,
               "a thread needs about %d registers, and %d warps at occupancy %d leave it %d",
               needed, b->config.warps, b->config.occupancy, b->resources.registers);
    return MXJIT_OK;
}

static bool is_unaligned(const mx_blueprint *b) {
    return b->problem.flags & MXJIT_PROBLEM_UNALIGNED;
}

static int step_weight_bytes(const mx_blueprint *b) {
    return b->step_chunks * b->config.tile_n / b->packing.panel_rows * b->packing.chunk_bytes;
}

/* ---- The direct loop ------------------------------------------------------------------------- */

static mxjit_status configure_direct(mx_blueprint *b) {
    mx_config *c = &b->config;
    MX_REQUIRE(b->packing.mma.multiply, "the direct loop multiplies only 16-bit operands");
    MX_REQUIRE(c->tile_k == b->packing.chunk_k, "the direct loop needs tile_k = %d",
               b->packing.chunk_k);
    MX_REQUIRE(c->split_k == 1, "the direct loop splits K among its warps, and needs split_k = 1");
    MX_REQUIRE(c->loader != MX_LOADER_TMA, "the direct loop loads x with its own threads");
    MX_REQUIRE(c->stages <= MX_MAX_DIRECT_STAGES, "the direct loop has at most %d stages",
               MX_MAX_DIRECT_STAGES);
    MX_REQUIRE(c->tile_m <= MX_MAX_DIRECT_TOKENS, "the direct loop needs tile_m <= %d",
               MX_MAX_DIRECT_TOKENS);
    c->loader = MX_LOADER_THREADS;

    b->warp_strips = b->tile_strips;
    int acc_bytes = b->warp_strips * b->strip_accs * b->packing.lanes * 4;
    b->direct.warp_bytes =
        (int)mx_round_up(mx_max((int64_t)c->stages * b->x_chunk_bytes, acc_bytes), 1024);
    b->resources = (mx_resources){
        .threads = c->warps * b->packing.lanes,
        .shared_bytes = c->warps * b->direct.warp_bytes,
        .registers = equal_share(b, c->warps),
    };
    return check_registers(b, registers_needed(b, c->stages * b->warp_strips, 0) + b->strip_accs);
}

/* A MoE layer's second product, which has no activation, gives each of a token's experts its own
 * warps. */
static mxjit_status check_unsorted(const mx_blueprint *b) {
    const mx_config *c = &b->config;
    const mxjit_problem *p = &b->problem;
    MX_REQUIRE(p->op == MXJIT_MOE && c->loop == MX_LOOP_DIRECT && c->blocks == 0,
               "sort = 0 is for a MoE layer, with the direct loop and blocks = 0");
    MX_REQUIRE(p->activation || c->warps % p->top_k == 0,
               "with sort = 0 the second product needs warps to be a multiple of top_k, %d",
               p->top_k);
    return MXJIT_OK;
}

/* ---- The pipelined loop ---------------------------------------------------------------------- */

/* What one thread copies of a stage. */
static int x_pieces(const mx_blueprint *b) {
    int bytes_at_once = b->config.warps * b->packing.lanes * MX_PIECE_BYTES;
    return b->step_chunks * (int)mx_ceil_div(b->x_chunk_bytes, bytes_at_once);
}

static int weight_pieces(const mx_blueprint *b) {
    int bytes_at_once = b->config.warps * b->packing.lanes * MX_PIECE_BYTES;
    return (int)mx_ceil_div(step_weight_bytes(b), bytes_at_once);
}

static mxjit_status lay_out_pipeline(mx_blueprint *b) {
    mx_config *c = &b->config;
    const mx_packing *p = &b->packing;
    MX_REQUIRE(c->stages >= 2, "this loop needs at least 2 stages");
    MX_REQUIRE(c->loader != MX_LOADER_TMA, "this loop loads x with its own threads");
    c->loader = MX_LOADER_THREADS;

    int pieces = x_pieces(b) + weight_pieces(b);
    MX_REQUIRE(pieces <= MX_MAX_THREAD_PIECES,
               "a thread would copy %d pieces of each stage, and the limit is %d", pieces,
               MX_MAX_THREAD_PIECES);

    b->warp_strips = b->tile_strips / c->warps;
    b->pipelined.stage_bytes =
        (int)mx_round_up(b->step_chunks * b->x_chunk_bytes + step_weight_bytes(b), MX_X_ROW_BYTES);
    b->resources = (mx_resources){
        .threads = c->warps * p->lanes,
        .shared_bytes = c->stages * b->pipelined.stage_bytes,
        .registers = equal_share(b, c->warps),
    };
    bool has_whole_chunks = !is_unaligned(b) && b->problem.k % p->chunk_k == 0;
    b->pipelined.lds_loads_x =
        b->target->has_warp_copies && (p->decoder == MX_DECODE_NOTHING || has_whole_chunks);
    return MXJIT_OK;
}

static mxjit_status configure_pipelined(mx_blueprint *b) {
    const mx_config *c = &b->config;
    const mx_packing *p = &b->packing;
    MX_REQUIRE(p->mma.multiply || p->mma.multiply_scaled, "the pipelined loop cannot multiply %s",
               p->compute->name);
    MX_REQUIRE(c->tile_n % MX_PANEL_ROWS == 0 && b->tile_strips % c->warps == 0,
               "with %d warps tile_n must be a multiple of %d and of %d, not %d", c->warps,
               MX_PANEL_ROWS, c->warps * p->mma.rows, c->tile_n);
    MX_TRY(lay_out_pipeline(b));
    /* What cannot be copied straight to shared memory waits in registers. */
    bool has_thread_copies = b->target->isa->async_copy;
    bool holds_x = !b->pipelined.lds_loads_x && (!has_thread_copies || is_unaligned(b));
    bool holds_weights = !has_thread_copies && !b->target->has_warp_copies;
    int held = holds_x * x_pieces(b) + holds_weights * weight_pieces(b);
    return check_registers(b, registers_needed(b, 1, b->warp_strips) + held * MX_PIECE_WORDS +
                                  2 * (x_pieces(b) + weight_pieces(b)));
}

/* ---- The interleaved loop -------------------------------------------------------------------- */

/* A scheduler's one warp has a file of registers for its sums, and ample others for the rest. */
static mxjit_status configure_interleaved(mx_blueprint *b) {
    const mx_config *c = &b->config;
    const mx_packing *p = &b->packing;
    MX_REQUIRE(p->mma.multiply_scaled && p->mma.order == MX_IN_LANES,
               "the interleaved loop needs a product on the scaled MFMA");
    int warps = b->target->schedulers;
    MX_REQUIRE(c->warps == warps && c->occupancy == 1 && b->tile_strips == MX_QUAD * warps &&
                   b->step_chunks == 1,
               "the interleaved loop needs warps = %d, occupancy = 1, tile_n = %d and tile_k = %d",
               warps, MX_QUAD * warps * p->mma.rows, p->chunk_k);
    MX_REQUIRE(b->token_groups % MX_QUAD == 0,
               "the interleaved loop needs tile_m to be a multiple of %d, not %d",
               MX_QUAD * p->mma.tokens, c->tile_m);
    b->accumulator_registers = MX_QUAD * b->strip_accs;
    return lay_out_pipeline(b);
}

/* ---- Producers and their ring ---------------------------------------------------------------- */

/* Where equal shares are tight, the producers fill a warpgroup and give most of theirs away. */
static void share_registers(mx_blueprint *b, int needed, int producer) {
    enum { COMFORT = 24, WGMMA_OVERHEAD = 30 };
    const mx_config *c = &b->config;
    bool by_threads = c->loader == MX_LOADER_THREADS;
    b->producers.x_warps = by_threads ? MX_WARPGROUP_WARPS - 1 : 1;
    int warps = c->warps + 1 + b->producers.x_warps;
    b->resources.registers = equal_share(b, warps);

    int all_warps = c->warps + MX_WARPGROUP_WARPS;
    int pool = equal_share(b, all_warps) * all_warps - producer * MX_WARPGROUP_WARPS;
    int consumer = (int)mx_min(pool / c->warps, b->target->registers_per_thread);
    consumer = consumer / REGISTER_STEP * REGISTER_STEP;
    /* ptxas wants each single wgmma to fit the share that the kernel starts with. */
    bool assembles = b->strip_accs + WGMMA_OVERHEAD <= equal_share(b, all_warps);
    if (needed + COMFORT > b->resources.registers && consumer > b->resources.registers &&
        assembles) {
        /* What the consumers cannot use spares the producers a spill. */
        int left = (pool - consumer * c->warps) / MX_WARPGROUP_WARPS;
        b->producers.registers = producer + left / REGISTER_STEP * REGISTER_STEP;
        b->resources.registers = consumer;
        warps = all_warps;
    }
    b->resources.threads = warps * b->packing.lanes;
}

/* The stages of x, then those of the weights, then `spare_bytes`, and then the barriers. */
static void lay_out_ring(mx_blueprint *b, int x_bytes, int weight_bytes, int spare_bytes) {
    int stages = b->config.stages;
    b->ring.x_stage_bytes = x_bytes;
    b->ring.weight_stage_bytes = weight_bytes;
    b->ring.weights_offset = stages * x_bytes;
    b->ring.barriers_offset = stages * (x_bytes + weight_bytes) + spare_bytes;
    b->resources.shared_bytes = b->ring.barriers_offset + 2 * stages * NV_MBARRIER_BYTES;
}

/* Of a loop with producers: their steps, and what loads x. */
static mxjit_status check_producers(mx_blueprint *b) {
    mx_config *c = &b->config;
    const mx_packing *p = &b->packing;
    MX_REQUIRE(c->stages >= 2, "this loop needs at least 2 stages");
    if (p->decoder == MX_DECODE_NOTHING) {
        MX_REQUIRE(p->chunks % b->step_chunks == 0, "this loop needs tile_k to divide %d",
                   p->chunks * p->chunk_k);
        MX_REQUIRE(c->loader != MX_LOADER_THREADS, "this loop loads x with TMA");
        c->loader = MX_LOADER_TMA;
        return MXJIT_OK;
    }
    MX_REQUIRE(b->step_chunks <= p->chunks, "tile_k is %d, but K is only %lld", c->tile_k,
               (long long)b->problem.k);
    MX_REQUIRE(!is_unaligned(b) || c->loader != MX_LOADER_TMA,
               "TMA cannot read unaligned rows of x");
    MX_REQUIRE(b->step_chunks <= MX_MAX_STEP_CHUNKS, "tile_k is at most %d",
               MX_MAX_STEP_CHUNKS * p->chunk_k);
    if (c->loader == MX_LOADER_AUTO)
        c->loader = is_unaligned(b) ? MX_LOADER_THREADS : MX_LOADER_TMA;
    return MXJIT_OK;
}

/* Where threads that load an aligned x note its rows. */
static int row_address_bytes(const mx_blueprint *b) {
    return b->config.loader == MX_LOADER_THREADS && !is_unaligned(b) ? b->config.tile_m * 8 : 0;
}

/* A ring with nothing to spare but those. */
static void lay_out_plain_ring(mx_blueprint *b, int x_bytes, int weight_bytes) {
    lay_out_ring(b, x_bytes, weight_bytes, row_address_bytes(b));
    b->producers.rows_offset = b->ring.barriers_offset - row_address_bytes(b);
}

/* ---- The specialized loop -------------------------------------------------------------------- */

/* Warps divide a tile's strips. If they outnumber them, they form k-slices that divide K as
 * well. */
static mxjit_status slice_k(mx_blueprint *b) {
    const mx_config *c = &b->config;
    int slice_warps = (int)mx_min(c->warps, b->tile_strips);
    int k_slices = c->warps / slice_warps;
    MX_REQUIRE(c->warps % MX_WARPGROUP_WARPS == 0, "warps must be a multiple of %d, not %d",
               MX_WARPGROUP_WARPS, c->warps);
    MX_REQUIRE(c->tile_n % MX_PANEL_ROWS == 0, "tile_n must be a multiple of %d, not %d",
               MX_PANEL_ROWS, c->tile_n);
    MX_REQUIRE(b->tile_strips % slice_warps == 0 && c->warps % slice_warps == 0,
               "with %d warps tile_n must be a multiple or a divisor of %d, not %d", c->warps,
               c->warps * b->packing.mma.rows, c->tile_n);
    MX_REQUIRE(b->step_chunks % k_slices == 0,
               "%d k-slices of warps need tile_k to be a multiple of %d", k_slices,
               k_slices * b->packing.chunk_k);
    b->specialized.k_slices = k_slices;
    b->specialized.slice_warps = slice_warps;
    b->warp_strips = b->tile_strips / slice_warps;
    return MXJIT_OK;
}

/* The blocks of a cluster either divide one tile's K, or take neighbouring tiles and multicast
 * x. */
static mxjit_status check_cluster(const mx_blueprint *b) {
    const mx_config *c = &b->config;
    if (c->cluster_k > 1) {
        MX_REQUIRE(mx_is_power_of_two(c->cluster_k), "cluster_k must be 1, 2 or 4, not %d",
                   c->cluster_k);
        MX_REQUIRE(c->blocks == 0 && c->cluster_n == 1,
                   "cluster_k above 1 needs blocks = 0 and cluster_n = 1");
        MX_REQUIRE(c->cluster_k <= b->steps, "cluster_k is %d, but K has only %d steps of tile_k",
                   c->cluster_k, b->steps);
    }
    MX_REQUIRE(c->cluster_n == 1 || c->loader == MX_LOADER_TMA,
               "cluster_n above 1 needs x to be loaded by TMA");
    return MXJIT_OK;
}

static mxjit_status check_heights(const mx_blueprint *b) {
    const mx_config *c = &b->config;
    MX_REQUIRE(c->m_step % b->packing.mma.tokens == 0, "m_step must be a multiple of %d, not %d",
               b->packing.mma.tokens, c->m_step);
    MX_REQUIRE(c->min_tile_m == 0 ||
                   (c->min_tile_m <= c->tile_m && (c->tile_m - c->min_tile_m) % c->m_step == 0),
               "min_tile_m must be tile_m less a multiple of m_step, not %d", c->min_tile_m);
    return MXJIT_OK;
}

/* The padding of a row spreads the four tokens that a warp writes at once over all the banks. */
static mxjit_status plan_staged_store(mx_blueprint *b) {
    const mx_config *c = &b->config;
    const mxjit_problem *p = &b->problem;
    int element_bytes = mxjit_type_bits(p->y) / 8;
    MX_REQUIRE(c->split_k == 1 && c->cluster_k == 1,
               "a staged store needs split_k and cluster_k of 1");
    MX_REQUIRE(
        !(p->flags & (MXJIT_PROBLEM_UNALIGNED | MXJIT_PROBLEM_ACCUMULATE)) &&
            p->n * element_bytes % MX_PIECE_BYTES == 0,
        "a staged store writes aligned rows of y in pieces of %d bytes, and cannot accumulate",
        MX_PIECE_BYTES);
    int columns = b->warp_strips * MX_PANEL_ROWS / mx_activation_inputs(p);
    b->staged.row_bytes = columns * element_bytes;
    b->staged.pitch = b->staged.row_bytes + MX_PIECE_BYTES;
    b->staged.tokens = (int)mx_min(b->staged.row_bytes <= 128 ? 32 : 16, c->tile_m);
    return MXJIT_OK;
}

/* Between the ring and its barriers lie the decoder's table, the buffers of a staged store, the
 * addresses of x's rows, the k-slices' partial sums, the DSMEM buffer, and its mbarrier. */
static void lay_out_specialized(mx_blueprint *b) {
    const mx_config *c = &b->config;
    int warpgroups = b->specialized.slice_warps / MX_WARPGROUP_WARPS;
    int table_bytes = mx_decoder_bytes(&b->problem);
    int staged_bytes = 2 * warpgroups * b->staged.tokens * b->staged.pitch;
    int address_bytes = row_address_bytes(b);
    int tile_bytes = c->tile_m * c->tile_n * 4;
    int slice_bytes = (b->specialized.k_slices - 1) * tile_bytes;
    b->specialized.dsmem_bytes = tile_bytes / c->cluster_k * (c->cluster_k - 1);
    int spare_bytes = table_bytes + staged_bytes + address_bytes + slice_bytes +
                      b->specialized.dsmem_bytes + (c->cluster_k > 1 ? NV_MBARRIER_BYTES : 0);
    lay_out_ring(b, b->step_chunks * b->x_chunk_bytes, step_weight_bytes(b), spare_bytes);
    b->specialized.table_offset = b->ring.barriers_offset - spare_bytes;
    b->staged.offset = b->specialized.table_offset + table_bytes;
    b->producers.rows_offset = b->staged.offset + staged_bytes;
    b->specialized.partials_offset = b->producers.rows_offset + address_bytes;
    b->specialized.dsmem_offset = b->specialized.partials_offset + slice_bytes;
}

static mxjit_status configure_specialized(mx_blueprint *b) {
    const mx_config *c = &b->config;
    MX_REQUIRE(b->target->has_tma && b->target->has_warpgroup_mma,
               "%s cannot run the specialized loop", b->target->name);
    MX_TRY(slice_k(b));
    MX_TRY(check_producers(b));
    MX_TRY(check_cluster(b));
    MX_TRY(check_heights(b));
    if (c->store == MX_STORE_STAGED)
        MX_TRY(plan_staged_store(b));

    /* A unit is decoded while another multiplies, so a step needs two. */
    b->specialized.turns = b->step_chunks / b->specialized.k_slices * b->warp_strips;
    bool has_one_turn = b->specialized.turns == 1;
    b->specialized.turn_units = has_one_turn ? 2 : 1;
    int needed = registers_needed(b, 2, has_one_turn ? 1 : 2);
    share_registers(b, needed, is_unaligned(b) ? 56 : c->loader == MX_LOADER_THREADS ? 40 : 32);
    lay_out_specialized(b);
    return check_registers(b, needed);
}

/* ---- The streamed loop ----------------------------------------------------------------------- */

static mxjit_status configure_streamed(mx_blueprint *b) {
    const mx_config *c = &b->config;
    const mx_packing *p = &b->packing;
    MX_REQUIRE(b->target->has_tma && (p->mma.multiply || p->mma.multiply_scaled),
               "the streamed loop needs TMA, and a product in registers");
    MX_REQUIRE(c->warps % MX_WARPGROUP_WARPS == 0, "warps must be a multiple of %d, not %d",
               MX_WARPGROUP_WARPS, c->warps);
    MX_REQUIRE(b->tile_strips % c->warps == 0,
               "with %d warps tile_n must be a multiple of %d, not %d", c->warps,
               c->warps * p->mma.rows, c->tile_n);
    MX_TRY(check_producers(b));
    b->warp_strips = b->tile_strips / c->warps;
    lay_out_plain_ring(b, b->step_chunks * b->x_chunk_bytes, step_weight_bytes(b));
    int needed = p->decoder == MX_DECODE_NOTHING ? registers_needed(b, b->warp_strips, 1)
                                                 : registers_needed(b, 1, b->warp_strips + 1);
    share_registers(b, needed, c->loader == MX_LOADER_THREADS && is_unaligned(b) ? 56 : 40);
    return check_registers(b, needed);
}

/* ---- The tensor loop ------------------------------------------------------------------------- */

/* The swizzle repeats every 8 rows, and a stage starts where it does. */
static int staged_row_bytes(const mx_packing *p) {
    return (int)mx_round_up(p->panel_rows * MX_X_ROW_BYTES + p->scale_bytes, 8 * MX_X_ROW_BYTES);
}

/* A second accumulator, if there is room, spares the products the wait for the first to drain. */
static mxjit_status share_columns(mx_blueprint *b) {
    const mx_config *c = &b->config;
    int room = b->target->tensor_columns;
    while (room * c->occupancy > b->target->tensor_columns)
        room /= 2;
    b->tensor.accumulator_columns = (int)mx_round_up(c->tile_m, NV_FEWEST_COLUMNS);
    int needed = b->tensor.accumulator_columns + c->stages * b->tensor.stage_columns;
    MX_REQUIRE(needed <= room,
               "a block needs %d columns of tensor memory, and at occupancy %d the device has %d",
               needed, c->occupancy, room);
    b->tensor.accumulators = needed + b->tensor.accumulator_columns <= room ? 2 : 1;
    needed += (b->tensor.accumulators - 1) * b->tensor.accumulator_columns;
    for (b->tensor.columns = NV_FEWEST_COLUMNS; b->tensor.columns < needed;)
        b->tensor.columns *= 2;
    return MXJIT_OK;
}

/* After the warps that finish come two producers, and the one that issues the products. */
static mxjit_status plan_scaled_roles(mx_blueprint *b) {
    const mx_config *c = &b->config;
    const mx_packing *p = &b->packing;
    MX_REQUIRE(c->tile_k == p->chunk_k, "the tensor loop needs tile_k = %d", p->chunk_k);
    lay_out_plain_ring(b, staged_row_bytes(&b->x_packing), staged_row_bytes(p));
    int tiles = (p->scale_bytes + b->x_packing.scale_bytes) / NV_SCALE_TILE_BYTES;
    b->tensor.stage_columns = tiles * NV_SCALE_TILE_COLUMNS;
    b->producers.x_warps = 1;
    b->resources.threads = (c->warps + 3) * p->lanes;
    b->resources.registers = equal_share(b, c->warps + 3);
    return MXJIT_OK;
}

/* Of four warpgroups, one produces and issues. Those that do not finish decode, so a low tile,
 * whose products are quick, gets the more decoders. All give registers to those that finish. */
static mxjit_status plan_decoding_roles(mx_blueprint *b) {
    enum { WARPS = 4 * MX_WARPGROUP_WARPS, PRODUCER_REGISTERS = 64, DECODER_REGISTERS = 80 };
    const mx_config *c = &b->config;
    MX_REQUIRE(c->tile_m % NV_TENSOR_TOKENS == 0 && c->occupancy == 1,
               "to decode, the tensor loop needs occupancy = 1 and tile_m to be a multiple of %d",
               NV_TENSOR_TOKENS);
    lay_out_plain_ring(b, b->step_chunks * b->x_chunk_bytes, step_weight_bytes(b));
    b->tensor.stage_columns = c->tile_k / b->packing.mma.depth * NV_OPERAND_COLUMNS;
    b->tensor.decoders = WARPS - MX_WARPGROUP_WARPS - c->warps;
    b->tensor.decoder_registers = DECODER_REGISTERS;
    b->producers.x_warps = c->loader == MX_LOADER_THREADS ? 2 : 1;
    b->producers.registers = PRODUCER_REGISTERS;
    int pool = equal_share(b, WARPS) * WARPS - MX_WARPGROUP_WARPS * PRODUCER_REGISTERS -
               b->tensor.decoders * DECODER_REGISTERS;
    int share = (int)mx_min(pool / c->warps, b->target->registers_per_thread);
    b->resources.threads = WARPS * b->packing.lanes;
    b->resources.registers = share / REGISTER_STEP * REGISTER_STEP;
    return MXJIT_OK;
}

static mxjit_status configure_tensor(mx_blueprint *b) {
    const mx_config *c = &b->config;
    MX_REQUIRE(b->target->tensor_columns, "%s has no tensor memory", b->target->name);
    MX_REQUIRE(c->tile_n == NV_TENSOR_LANES, "the tensor loop needs tile_n = %d", NV_TENSOR_LANES);
    MX_REQUIRE(c->warps == 4 || c->warps == 8, "the tensor loop has 4 or 8 warps, not %d",
               c->warps);
    MX_TRY(check_producers(b));
    b->warp_strips = b->tile_strips / c->warps;
    bool decodes = b->packing.decoder != MX_DECODE_NOTHING;
    MX_TRY(decodes ? plan_decoding_roles(b) : plan_scaled_roles(b));
    MX_TRY(share_columns(b));
    int barriers = 2 * b->tensor.accumulators + (decodes ? c->stages : 0);
    b->tensor.barriers_offset = b->resources.shared_bytes;
    b->tensor.address_offset = b->tensor.barriers_offset + barriers * NV_MBARRIER_BYTES;
    b->resources.shared_bytes = b->tensor.address_offset + 4;
    return check_registers(b, registers_needed(b, 0, 1));
}

/* Settles the loader, and fills in the warps' strips, the resources and the loop's own part. */
static mxjit_status apply_loop_rules(mx_blueprint *b) {
    static mxjit_status (*const configure_loop[])(mx_blueprint *) = {
        [MX_LOOP_DIRECT] = configure_direct,       [MX_LOOP_SPECIALIZED] = configure_specialized,
        [MX_LOOP_PIPELINED] = configure_pipelined, [MX_LOOP_STREAMED] = configure_streamed,
        [MX_LOOP_TENSOR] = configure_tensor,       [MX_LOOP_INTERLEAVED] = configure_interleaved,
    };
    const mx_config *c = &b->config;
    MX_REQUIRE(b->cluster_blocks == 1 || c->loop == MX_LOOP_SPECIALIZED,
               "only the specialized loop takes cluster_k or cluster_n above 1");
    MX_REQUIRE(c->lookahead == 0 || c->loop == MX_LOOP_SPECIALIZED || c->loop == MX_LOOP_STREAMED ||
                   c->loop == MX_LOOP_TENSOR,
               "only the loops with producers take a lookahead");
    MX_REQUIRE((c->min_tile_m == 0 && c->store == MX_STORE_DIRECT) ||
                   c->loop == MX_LOOP_SPECIALIZED,
               "only the specialized loop takes a min_tile_m or a staged store");
    if (!c->sort)
        MX_TRY(check_unsorted(b));
    return configure_loop[c->loop](b);
}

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
    MX_REQUIRE(config->loop != MX_LOOP_TENSOR || b->packing.decoder == MX_DECODE_NOTHING,
               "a batch-invariant problem multiplies decoded weights with one instruction, which "
               "rules out the tensor loop");
    MX_REQUIRE(config->split_k == 1 && config->cluster_k == 1 &&
                   config->warps * b->packing.mma.rows <= config->tile_n,
               "a batch-invariant problem sums K in one order, which rules out split_k or "
               "cluster_k above 1, and more warps than tile_n has strips");
    return MXJIT_OK;
}

static mxjit_status check_segments(const mx_config *config) {
    MX_REQUIRE(config->loop != MX_LOOP_DIRECT && config->split_k == 1 && config->cluster_k == 1,
               "segments rule out the direct loop, and split_k or cluster_k above 1");
    MX_REQUIRE(MXJIT_SEGMENT_STEP % config->tile_k == 0, "with segments, tile_k must divide %d",
               MXJIT_SEGMENT_STEP);
    return MXJIT_OK;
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
    if (b->problem.segments)
        MX_TRY(check_segments(config));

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
    MX_TRY(apply_loop_rules(b));
    b->thread_accs = b->warp_strips * b->strip_accs;
    return check_residency(device, b);
}

mxjit_status mx_check_config(const mx_device_facts *device, const mxjit_problem *problem,
                             const mx_config *config, mx_resources *resources) {
    mx_blueprint blueprint;
    MX_TRY(mx_blueprint_start(device, problem, &blueprint));
    MX_TRY(mx_blueprint_configure(device, config, &blueprint));
    *resources = blueprint.resources;
    return MXJIT_OK;
}

mx_abilities mx_abilities_of(const mx_device_facts *device, const mxjit_problem *problem) {
    static const mxjit_problem weight_only = {.weights = MXJIT_MXFP4, .block = 32, .x = MXJIT_BF16};
    mx_blueprint b;
    if (mx_blueprint_start(device, problem ? problem : &weight_only, &b) != MXJIT_OK)
        return (mx_abilities){0};
    return (mx_abilities){.has_warpgroup_mma = b.target->has_warpgroup_mma,
                          .has_async_copies = b.target->isa->async_copy != NULL,
                          .has_warp_copies = b.target->has_warp_copies,
                          .has_tma = b.target->has_tma,
                          .has_tensor_memory = b.target->tensor_columns > 0,
                          .multiplies_codes = b.packing.decoder == MX_DECODE_NOTHING,
                          .tile_m_step = b.packing.mma.tokens,
                          .tile_n_step = b.packing.mma.rows,
                          .tile_k_step = b.packing.chunk_k};
}
