#include "templates/gemm/warp_tile.h"

#include "runtime/base/arithmetic.h"
#include "templates/gemm/exact.h"
#include "templates/gemm/staged_store.h"
#include "templates/gemm/stream_k.h"
#include "templates/gemm/x_loader.h"
#include "templates/quantize/packed_x.h"
#include "templates/weights/decoder.h"
#include "templates/weights/scaled_layout.h"

value own_strip(const context *c, int index) {
    int strips = c->blueprint->tile_strips;
    value in_slice = c->config->warps > strips ? rem(c->warp, strips) : c->warp;
    return add(mul(in_slice, c->blueprint->warp_strips), index);
}

void declare_acc(const context *c, variable acc[]) {
    for (int i = 0; i < c->blueprint->thread_accs; i++)
        acc[i] = declare(ir_constant(c->ir, IR_F32, 0));
}

void read_acc(const context *c, const variable acc[], int strip, value values[]) {
    for (int i = 0; i < c->blueprint->strip_accs; i++)
        values[i] = get(acc[strip * c->blueprint->strip_accs + i]);
}

void multiply_chunk(const context *c, const value weights[], const value x[], const variable acc[],
                    int strip, int group) {
    const mx_mma *mma = c->mma;
    const variable *own = &acc[strip * c->blueprint->strip_accs + group * mma->acc.elements];
    value values[MX_MAX_FRAGMENT];
    for (int i = 0; i < mma->acc.elements; i++)
        values[i] = get(own[i]);
    for (int step = 0; step < c->packing->chunk_k / mma->depth; step++)
        mma->multiply(c->pair, &weights[step * mma->weights.elements / 2],
                      &x[step * mma->x.elements / 2], values);
    for (int i = 0; i < mma->acc.elements; i++)
        set(own[i], values[i]);
}

void decode_staged_chunk(const context *c, value weights, value strip, int index,
                         value operands[]) {
    strip_address at = strip_locate(c, weights, c->blueprint->step_chunks, strip);
    chunk packed = chunk_load(c, &at, ir_literal((int64_t)index * c->packing->chunk_bytes));
    decoder_of(c)->decode(c, &packed, operands);
}

/* The branches also keep ptxas from loading all of x at once, and spilling to hold it. */
static void decode_and_multiply(const context *c, value weights, value x, int index, value tokens,
                                const variable acc[]) {
    enum { BATCH_GROUPS = 4 };
    const mx_blueprint *blueprint = c->blueprint;
    value strips[MX_MAX_WARP_STRIPS][MX_CHUNK_OPERANDS];
    for (int strip = 0; strip < blueprint->warp_strips; strip++)
        decode_staged_chunk(c, weights, own_strip(c, strip), index, strips[strip]);
    for (int first = 0; first < blueprint->token_groups; first += BATCH_GROUPS) {
        int end = (int)mx_min(first + BATCH_GROUPS, blueprint->token_groups);
        IF (first ? lt(first * c->mma->tokens, tokens) : VALUE(true))
            for (int group = first; group < end; group++) {
                value operands[MX_CHUNK_OPERANDS];
                x_read_group(c, add(x, index * blueprint->x_chunk_bytes), group, operands);
                for (int strip = 0; strip < blueprint->warp_strips; strip++)
                    multiply_chunk(c, strips[strip], operands, acc, strip, group);
            }
    }
}

static void multiply_scaled_chunk(const context *c, value weights, value x, int index,
                                  const variable acc[]) {
    const mx_blueprint *blueprint = c->blueprint;
    int elements = c->mma->acc.elements;
    context x_context = context_of_x(c, &blueprint->x_packing);
    mx_scaled_operand strips[MX_MAX_WARP_STRIPS][MAX_CHUNK_STEPS];
    for (int strip = 0; strip < blueprint->warp_strips; strip++)
        load_operands(c, weights, own_strip(c, strip), index, strips[strip]);
    for (int group = 0; group < blueprint->token_groups; group++) {
        mx_scaled_operand tokens[MAX_CHUNK_STEPS];
        load_operands(&x_context, x, ir_literal(group), index, tokens);
        for (int strip = 0; strip < blueprint->warp_strips; strip++) {
            const variable *own = &acc[strip * blueprint->strip_accs + group * elements];
            value values[MX_MAX_FRAGMENT];
            for (int i = 0; i < elements; i++)
                values[i] = get(own[i]);
            for (int step = 0; step < c->packing->chunk_k / c->mma->depth; step++)
                c->mma->multiply_scaled(&strips[strip][step], &tokens[step], values);
            for (int i = 0; i < elements; i++)
                set(own[i], values[i]);
        }
    }
}

void multiply_staged_chunk(const context *c, value weights, value x, int index, value tokens,
                           const variable acc[]) {
    if (multiplies_codes(c))
        multiply_scaled_chunk(c, weights, x, index, acc);
    else
        decode_and_multiply(c, weights, x, index, tokens, acc);
}

void warp_tile_load_terms(const context *c, const tile *t, strip_terms terms[]) {
    for (int strip = 0; strip < c->blueprint->warp_strips; strip++)
        terms[strip] = epilogue_load(c, t, own_strip(c, strip));
}

static void store_strips(const context *c, const tile *t, const strip_terms terms[],
                         const variable acc[]) {
    bool is_staged = c->config->store == MX_STORE_STAGED;
    if (is_staged)
        staged_store(c, t, terms, acc);
    value any_exact = VALUE(false);
    for (int strip = 0; strip < c->blueprint->warp_strips; strip++) {
        value needs_exact = strip_needs_exact(c, &terms[strip]);
        value values[MX_MAX_ACCS];
        read_acc(c, acc, strip, values);
        IF (is_staged ? VALUE(false) : negate(needs_exact))
            epilogue_store(c, t, &terms[strip], VALUE(0), c->blueprint->token_groups, values);
        any_exact = bor(needs_exact, any_exact);
    }
    int fragments = c->blueprint->warp_strips * c->blueprint->token_groups;
    value first = mul(c->warp, fragments);
    IF (any_exact)
        exact_fragments(c, t, first, add(first, fragments), 1);
}

/* On the FP8 path each token has a factor (templates/quantize/fold_x.c). */
static void apply_token_factors(const context *c, const tile *t, const variable acc[]) {
    if (!(c->blueprint->problem.flags & MXJIT_PROBLEM_FP8))
        return;
    const mx_fragment *fragment = &c->mma->acc;
    int lane_tokens = fragment->elements / mx_fragment_rows(fragment);
    value first = token_factor_address(c, &t->x, mx_fragment_column(fragment, c->lane));
    for (int group = 0; group < c->blueprint->token_groups; group++) {
        /* The array has room to spare, so tokens past M read something, which is never stored. */
        value factors[MX_MAX_FRAGMENT];
        for (int i = 0; i < lane_tokens; i++)
            factors[i] = load(add(first, (group * c->mma->tokens + i) * 4), IR_F32);
        for (int strip = 0; strip < c->blueprint->warp_strips; strip++) {
            const variable *own =
                &acc[strip * c->blueprint->strip_accs + group * fragment->elements];
            for (int i = 0; i < fragment->elements; i++)
                set(own[i], mul(get(own[i]), factors[mx_fragment_offset(fragment, i).column]));
        }
    }
}

void warp_tile_finish(const tile_scheduler *scheduler, const tile *t, const strip_terms terms[],
                      const variable acc[]) {
    apply_token_factors(scheduler->c, t, acc);
    IF (stream_k_fixup(scheduler, t, acc))
        store_strips(scheduler->c, t, terms, acc);
}
