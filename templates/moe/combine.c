/* The last step of a MoE layer: each token's weighted sum of its experts' rows, in the order in
 * which the caller named them. Those rows are bound to x. */
#include "runtime/base/arithmetic.h"
#include "runtime/problem/groups.h"
#include "templates/common/templates.h"
#include "templates/common/vectors.h"

enum { THREADS = 128, BATCH_BYTES = 256 /* that a thread has in flight */ };

typedef struct {
    value is_routed;
    value weight;
    value address;
} summand;

/* The previous kernel did not write the routing; placement.c says why the loads are atomic. */
static summand find_summand(const context *c, value pair) {
    value offset = mul(pair, 4);
    value row = load_atomic(add(argument(c, MX_IN_PAIR_ROWS, IR_GLOBAL), offset), IR_I32);
    summand s = {.is_routed = ne(row, -1), .weight = ir_constant(c->ir, IR_F32, 1)};
    if (!(c->blueprint->problem.flags & MXJIT_PROBLEM_WEIGHT_ON_INPUT))
        s.weight = load_atomic(add(argument(c, MX_IN_TOPK_WEIGHTS, IR_GLOBAL), offset), IR_F32);
    value rows = argument(c, MX_IN_X, IR_GLOBAL);
    value stride = argument(c, MX_IN_X_STRIDE, IR_I64);
    s.address = row_address(rows, pick(s.is_routed, row, 0), stride);
    return s;
}

/* The rows are in f32 or bf16, and stay so while they wait in registers. */
static value element_of(mxjit_type type, const value words[], int index) {
    return type == MXJIT_F32 ? reinterpret(words[index], IR_F32)
                             : widen_bf16(words[index / 2], index % 2);
}

static void add_rows(const context *c, mxjit_type type, const summand summands[], int count,
                     value column, value sums[]) {
    value words[MX_MAX_TOP_K][VECTOR_ELEMENTS] = {0};
    for (int j = 0; j < count; j++) {
        value first = add(summands[j].address, mul(column, type_bytes(type)));
        for (int byte = 0; byte < VECTOR_ELEMENTS * type_bytes(type); byte += MX_PIECE_BYTES)
            c->isa->load_once(add(first, byte), MX_PIECE_WORDS, &words[j][byte / 4]);
    }
    /* Else ptxas saves registers, and awaits each load before it issues the next. */
    c->isa->sync_block(c->ir);
    for (int j = 0; j < count; j++) {
        const summand *s = &summands[j];
        for (int i = 0; i < VECTOR_ELEMENTS; i++) {
            value sum = fmadd(element_of(type, words[j], i), s->weight, sums[i]);
            sums[i] = pick(s->is_routed, sum, sums[i]);
        }
    }
}

static void combine(const context *c, value token, value column) {
    const mxjit_problem *problem = &c->blueprint->problem;
    mxjit_type row_type = mx_product_of(problem, 1).y;
    summand summands[MX_MAX_TOP_K];
    for (int j = 0; j < problem->top_k; j++)
        summands[j] = find_summand(c, add(mul(token, problem->top_k), j));
    pdl_wait(c);

    value sums[VECTOR_ELEMENTS];
    for (int i = 0; i < VECTOR_ELEMENTS; i++)
        sums[i] = ir_constant(c->ir, IR_F32, 0);
    value read = least(column, problem->k - VECTOR_ELEMENTS);
    int batch = BATCH_BYTES / (VECTOR_ELEMENTS * type_bytes(row_type));
    for (int j = 0; j < problem->top_k; j += batch)
        add_rows(c, row_type, &summands[j], (int)mx_min(batch, problem->top_k - j), read, sums);
    value y = argument(c, MX_IN_Y, IR_GLOBAL);
    value row = row_address(y, token, argument(c, MX_IN_Y_STRIDE, IR_I64));
    IF (lt(column, problem->k))
        vector_store(row, column, problem->y, !(problem->flags & MXJIT_PROBLEM_UNALIGNED), sums);
}

void mx_emit_combine(mx_ir *ir, const mx_blueprint *blueprint) {
    context c = context_open(ir, blueprint);
    int64_t width = blueprint->problem.k;
    int64_t row_blocks = mx_ceil_div(width, THREADS * VECTOR_ELEMENTS);
    value column = mul(add(mul(rem(c.block, row_blocks), THREADS), c.thread), VECTOR_ELEMENTS);
    combine(&c, quot(c.block, row_blocks), column);
    /* With few rows in flight, a unit has the registers for twice the blocks. */
    int element_bytes = type_bytes(mx_product_of(&blueprint->problem, 1).y);
    bool is_light = blueprint->problem.top_k * VECTOR_ELEMENTS * element_bytes <= BATCH_BYTES / 2;
    set_launch(ir, &(ir_launch){.blocks = mul(launch_input(ir, MX_IN_M), row_blocks),
                                .threads = THREADS,
                                .occupancy = is_light ? 8 : 4,
                                .overlaps = blueprint->target->has_pdl});
}
