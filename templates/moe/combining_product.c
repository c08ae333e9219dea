/* A MoE layer's second product and its combine in one kernel, for a few unsorted tokens.
 *
 * A block computes some columns of one token's y. Each of the token's experts has its own warps,
 * which run the direct loop's pipeline on that pair's row of h and apply the router's weight. The
 * block then adds up their results in a fixed order. All that comes before h is fetched while the
 * first product still runs. */
#include "templates/common/templates.h"
#include "templates/gemm/epilogue.h"
#include "templates/gemm/exact.h"
#include "templates/gemm/warp_pipeline.h"

static value result_address(const context *c, value warp, value column) {
    return add(warp_memory(c, warp), mul(column, 4));
}

/* Leaves the warp's share of a strip's columns. Of an expert's warps, the first adds the bias. */
static void leave_strip(const warp_pipeline *p, value strip, strip_terms terms, value weight,
                        const value acc[]) {
    const context *c = p->c;
    const mx_fragment *fragment = &c->mma->acc;
    value first_column = add(mul(strip, c->mma->rows), mx_fragment_row(fragment, c->lane));
    IF (eq(mx_fragment_column(fragment, c->lane), 0)) {
        for (int row = 0; row < mx_fragment_rows(fragment); row++) {
            if (c->blueprint->problem.bias)
                terms.bias[row] = pick(eq(p->turn, 0), terms.bias[row], 0);
            value result =
                epilogue_scale(c, &terms, row, acc[mx_fragment_element(fragment, row, 0)]);
            store(result_address(c, c->warp, add(first_column, row)), mul(result, weight));
        }
    }
}

/* The exact path covers all of K, so the first of an expert's warps speaks for them all. */
static void redo_exact_strips(const warp_pipeline *p, value weight) {
    const context *c = p->c;
    FOR (c->ir, strip, 0, c->blueprint->tile_strips, 1) {
        strip_terms terms = epilogue_load(c, p->t, strip);
        IF (strip_needs_exact(c, &terms)) {
            value acc[MX_MAX_FRAGMENT];
            exact_fragment(c, p->t, strip, VALUE(0), acc);
            for (int i = 0; i < c->mma->acc.elements; i++)
                acc[i] = pick(eq(p->turn, 0), acc[i], 0);
            leave_strip(p, strip, terms, weight, acc);
        }
    }
}

static void multiply_pair(const context *c, const tile *t, int turns) {
    warp_pipeline p = {.c = c, .t = t, .turn = rem(c->warp, turns), .turns = turns};
    pipeline_fetch_weights(&p);
    strip_terms terms[MX_MAX_WARP_STRIPS];
    for (int strip = 0; strip < c->blueprint->tile_strips; strip++)
        terms[strip] = epilogue_load(c, t, VALUE(strip));
    value weights = argument(c, MX_IN_TOPK_WEIGHTS, IR_GLOBAL);
    value weight = load_atomic(add(weights, mul(t->x.first_token, 4)), IR_F32);
    pdl_wait(c);
    pipeline_fetch_x(&p);
    pipeline_multiply(&p);

    value any_exact = VALUE(false);
    for (int strip = 0; strip < c->blueprint->tile_strips; strip++) {
        value acc[MX_MAX_FRAGMENT];
        for (int i = 0; i < c->mma->acc.elements; i++)
            acc[i] = get(p.acc[strip * c->blueprint->strip_accs + i]);
        leave_strip(&p, VALUE(strip), terms[strip], weight, acc);
        any_exact = bor(strip_needs_exact(c, &terms[strip]), any_exact);
    }
    IF (any_exact)
        redo_exact_strips(&p, weight);
}

static void add_up_warps(const context *c, value token, value across) {
    const mxjit_problem *problem = &c->blueprint->problem;
    value y = argument(c, MX_IN_Y, IR_GLOBAL);
    value row = row_address(y, token, argument(c, MX_IN_Y_STRIDE, IR_I64));
    FOR (c->ir, column, c->thread, c->config->tile_n, c->blueprint->resources.threads) {
        value sum = ir_constant(c->ir, IR_F32, 0);
        for (int warp = 0; warp < c->config->warps; warp++)
            sum = add(sum, load(result_address(c, VALUE(warp), column), IR_F32));
        value y_column = add(mul(across, c->config->tile_n), column);
        value rounded = convert(sum, float_type(problem->y));
        IF (within(y_column, problem->n, c->config->tile_n))
            store(add(row, mul(y_column, type_bytes(problem->y))), rounded);
    }
}

/* Tokens vary fastest, so that those which share an expert find its weights in L2. */
void mx_emit_combining_product(mx_ir *ir, const mx_blueprint *blueprint) {
    context c = context_open(ir, blueprint);
    int top_k = blueprint->problem.top_k;
    int turns = c.config->warps / top_k;
    value tokens = argument(&c, MX_IN_M, IR_I32);
    value across = quot(c.block, tokens);
    value token = sub(c.block, mul(across, tokens));
    pdl_begin(&c);
    tile t = {0};
    tile_place(&c, find_token_tile(&c, add(mul(token, top_k), quot(c.warp, turns))), across, &t);

    ir_scope is_routed = ir_if(ne(c.isa->broadcast(t.x.tokens), 0));
    multiply_pair(&c, &t, turns);
    ir_else(&is_routed);
    FOR (ir, column, c.lane, c.config->tile_n, c.isa->lanes)
        store(result_address(&c, c.warp, column), ir_constant(ir, IR_F32, 0));
    pdl_wait(&c);
    ir_end(&is_routed);

    c.isa->sync_block(ir);
    add_up_warps(&c, token, across);
    set_launch(ir, &(ir_launch){.blocks = mul(launch_input(ir, MX_IN_M), row_tiles(&c)),
                                .threads = blueprint->resources.threads,
                                .shared_bytes = blueprint->resources.shared_bytes,
                                .occupancy = c.config->occupancy,
                                .overlaps = blueprint->target->has_pdl});
}
