#include "compiler/driver/chain.h"

#include "runtime/base/arithmetic.h"
#include "runtime/problem/acts.h"
#include "runtime/problem/groups.h"
#include "templates/common/placement.h"

/* A kernel starts only once the one before it has waited. So for all but the first, the weights are
 * as good as constant; and so is the routing, unless the kernel just before has written it. */
void mx_chain_add(mx_chain *chain, mx_kernel_spec spec) {
    if (chain->count > 0 || chain->awaits_routing)
        mx_chain_bind_number(chain, MX_IN_CONSTANT_WEIGHTS, !chain->awaits_routing);
    chain->awaits_routing = false;
    spec.bindings = chain->bindings;
    chain->kernels[chain->count++] = spec;
    /* Every kernel's own workspace lies beyond all the regions, those of later steps too. */
    for (int i = 0; i < chain->count; i++)
        chain->kernels[i].bindings.reserved = chain->bindings.reserved;
}

void mx_chain_bind_number(mx_chain *chain, mx_input input, int64_t number) {
    mx_bind_number(&chain->bindings, input, (mx_amount){.fixed = number});
}

void mx_chain_unbind(mx_chain *chain, mx_input input) {
    chain->bindings.inputs[input] = (mx_binding){0};
}

/* ---- The workspace -------------------------------------------------------------------------- */

static void bind_region(mx_chain *chain, mx_input input, int64_t fixed_bytes, int64_t row_bytes) {
    mx_amount bytes = {fixed_bytes, row_bytes * mx_rows_per_m(chain->problem)};
    mx_bind(&chain->bindings, input, MX_IN_WORKSPACE, mx_reserve(&chain->bindings, bytes));
}

void mx_chain_bind_rows(mx_chain *chain, mx_input input, int64_t row_bytes) {
    bind_region(chain, input, 0, row_bytes);
}

/* Room for the smallest tiles, so that the regions lie alike under every configuration, and
 * buckets can share their kernels. */
void mx_chain_bind_tile_list(mx_chain *chain, mx_input input) {
    enum { SMALLEST_TILE = 8 };
    bind_region(chain, input, (int64_t)(chain->problem->groups + 1) * MX_LISTED_TILE_BYTES,
                MX_LISTED_TILE_BYTES / SMALLEST_TILE);
}

static void bind_dense_y(mx_chain *chain, int64_t row_bytes) {
    mx_chain_bind_rows(chain, MX_IN_Y, row_bytes);
    mx_chain_bind_number(chain, MX_IN_Y_STRIDE, row_bytes);
    mx_bind_number(&chain->bindings, MX_IN_Y_GROUP_STRIDE, (mx_amount){.per_m = row_bytes});
}

/* Each group may end in a partial tile. */
static void bind_packed_y(mx_chain *chain, const mx_blueprint *product, int tile_m) {
    mx_packing x = mx_packing_of_x(&product->packing, &product->problem, tile_m);
    int64_t tile_bytes = (int64_t)x.chunks * x.chunk_bytes;
    bind_region(chain, MX_IN_Y, tile_bytes * x.groups, mx_ceil_div(tile_bytes, tile_m));
}

/* What the last step wrote becomes x, and y is the caller's again. */
static void read_what_was_written(mx_chain *chain) {
    static const mx_input x[] = {MX_IN_X, MX_IN_X_STRIDE, MX_IN_X_GROUP_STRIDE};
    static const mx_input y[] = {MX_IN_Y, MX_IN_Y_STRIDE, MX_IN_Y_GROUP_STRIDE};
    for (int i = 0; i < MX_COUNT(x); i++) {
        chain->bindings.inputs[x[i]] = chain->bindings.inputs[y[i]];
        mx_chain_unbind(chain, y[i]);
    }
}

/* ---- Steps ---------------------------------------------------------------------------------- */

/* If this fails, so will the kernel that is added, and say why. */
static mx_blueprint start_blueprint(const mx_chain *chain, const mxjit_problem *product) {
    mx_blueprint blueprint;
    (void)mx_blueprint_start(chain->device, product, &blueprint);
    return blueprint;
}

void mx_chain_repack(mx_chain *chain, const mxjit_problem *product) {
    mx_decoder_kind decoder = start_blueprint(chain, product).packing.decoder;
    mx_kernel_spec spec = {
        .role = "repack", .emit = mx_emit_repack, .problem = *product, .is_repack = true};
    if (decoder == MX_DECODE_NOTHING) {
        spec.role = "repack_scaled";
        spec.emit = mx_emit_repack_scaled;
    } else if (decoder == MX_DECODE_BY_TABLE) {
        spec.emit = mx_emit_repack_table;
    }
    mx_chain_add(chain, spec);
}

void mx_chain_unpack(mx_chain *chain, const mxjit_problem *product) {
    mx_chain_add(chain, (mx_kernel_spec){.role = "unpack",
                                         .emit = mx_emit_unpack,
                                         .problem = *product,
                                         .is_repack = true});
}

bool mx_converts_x(const mxjit_problem *product) {
    return product->acts || product->flags & MXJIT_PROBLEM_FP8;
}

/* For a dense product, and for an x that comes as codes, which only the quantize kernels read.
 * Rounding x is a cast that knows nothing of the weights, so layers of every shape share its
 * kernel. */
static void stage_by_cast(mx_kernel_spec *spec, bool packs) {
    const mxjit_problem *product = &spec->problem;
    spec->role = packs ? "pack_x" : "round_x";
    spec->emit = packs ? mx_emit_pack_x : mx_emit_round_x;
    if (packs) {
        spec->problem.quantize_flags |= MXJIT_QUANTIZE_AS_ACTS;
        return;
    }
    spec->problem = (mxjit_problem){.op = MXJIT_QUANTIZE,
                                    .x = product->x,
                                    .y = product->y,
                                    .flags = product->flags & MXJIT_PROBLEM_UNALIGNED,
                                    .acts = product->acts,
                                    .acts_block = product->acts_block,
                                    .scale_rule = product->scale_rule};
}

void mx_chain_stage(mx_chain *chain, const mxjit_problem *product, mx_placement rows,
                    const mx_config *config) {
    mx_blueprint blueprint = start_blueprint(chain, product);
    bool packs = blueprint.packing.decoder == MX_DECODE_NOTHING;
    mx_kernel_spec spec = {
        .role = "stage", .emit = mx_emit_staging, .problem = *product, .placement = rows};
    spec.problem.y = mx_compute_type(product);
    if (packs)
        bind_packed_y(chain, &blueprint, config->tile_m);
    else
        bind_dense_y(chain, mx_operand_k(&blueprint.packing) *
                                mx_format_bits(mx_operand_format(product)) / 8);

    if (product->flags & MXJIT_PROBLEM_FP8) {
        spec.role = "fold_x";
        spec.emit = mx_emit_fold_x;
        /* A tile reads the factors of all its tokens, those past M too. */
        bind_region(chain, MX_IN_TOKEN_FACTORS, 4 * MX_MAX_TILE_M, 4);
    } else if (product->op == MXJIT_GEMM || mx_x_is_codes(product)) {
        stage_by_cast(&spec, packs);
    }
    mx_chain_bind_number(chain, MX_IN_COLUMNS, product->k);
    if (packs || (product->op != MXJIT_GEMM && rows != MX_PLACE_DENSE))
        mx_chain_bind_number(chain, MX_IN_TILE_TOKENS, config->tile_m);
    mx_chain_add(chain, spec);
    mx_chain_unbind(chain, MX_IN_TILE_TOKENS);
    read_what_was_written(chain);
}

void mx_chain_product(mx_chain *chain, const char *role, const mxjit_problem *product,
                      mx_placement rows, const mx_config *config, bool is_last) {
    static mx_template *const loops[] = {[MX_LOOP_DIRECT] = mx_emit_direct_loop,
                                         [MX_LOOP_SPECIALIZED] = mx_emit_specialized_loop,
                                         [MX_LOOP_PIPELINED] = mx_emit_pipelined_loop,
                                         [MX_LOOP_INTERLEAVED] = mx_emit_interleaved_loop,
                                         [MX_LOOP_STREAMED] = mx_emit_streamed_loop,
                                         [MX_LOOP_TENSOR] = mx_emit_tensor_loop};
    if (!is_last)
        bind_dense_y(chain, product->n * mxjit_type_bits(product->y) / 8);
    mx_chain_add(chain, (mx_kernel_spec){.role = role,
                                         .emit = loops[config->loop],
                                         .problem = *product,
                                         .placement = rows,
                                         .config = config});
    if (!is_last)
        read_what_was_written(chain);
}
