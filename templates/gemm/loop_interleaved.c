/* The interleaved main loop, for large block-scaled products on a GPU with warp copies.
 *
 * It has the pipelined loop's ring, but a tile so large that a scheduler holds one warp alone. No
 * other warp then hides that one's loads, so each has a fixed place between the products.
 *
 * A warp has four strips, and takes the tile's groups of tokens four at a time: a quad. The four
 * scales of either share a word. A slot multiplies one strip by the quad in the registers, and
 * meanwhile reads one group of the next quad and starts a copy. So the products run a quad behind
 * the reads, and go on across the step's barrier. */
#include "runtime/base/arithmetic.h"
#include "templates/common/templates.h"
#include "templates/gemm/loop_pipelined.h"
#include "templates/quantize/packed_x.h"
#include "templates/weights/scaled_layout.h"

enum { FRAGMENT = 4 }; /* a lane's sums of one instruction */

/* Four strips, or four groups of tokens, in registers. */
typedef struct {
    const context *c;
    variable codes[MX_QUAD][MX_MAX_CODE_WORDS];
    variable scales;
} quad;

typedef struct {
    const context *c;
    int quads; /* of tokens, in a tile */
    quad weights;
    quad tokens;
    /* By strip, and then by group. LLVM would carry single sums in ordinary registers. */
    variable fragments[MX_MAX_ACCS / FRAGMENT];
} interleaver;

/* Zeros, which the first step multiplies while it reads its own first operands. */
static quad declare_quad(const context *c) {
    value zero = ir_constant(c->ir, IR_I32, 0);
    quad q = {.c = c, .scales = declare(zero)};
    for (int member = 0; member < MX_QUAD; member++)
        for (int i = 0; i < c->packing->code_words; i++)
            q.codes[member][i] = declare(zero);
    return q;
}

static void get_quad(const quad *q, mx_scaled_operand members[MX_QUAD]) {
    for (int member = 0; member < MX_QUAD; member++) {
        members[member] = (mx_scaled_operand){q->c->packing->element, .scale = get(q->scales),
                                              .scale_byte = member};
        for (int i = 0; i < q->c->packing->code_words; i++)
            members[member].codes[i] = get(q->codes[member][i]);
    }
}

/* From the chunk's index-th quad. The scales come with the first member. */
static void read_member(const quad *q, value chunk, int index, int member) {
    value words[MX_MAX_CODE_WORDS];
    if (member == 0)
        set(q->scales, load_quad_scales(q->c, chunk, index));
    load_lane_codes(q->c, chunk, ir_literal(index * MX_QUAD + member), 0, words);
    for (int i = 0; i < q->c->packing->code_words; i++)
        set(q->codes[member][i], words[i]);
}

/* Unpinned, LLVM would sink the products out of their slots, and would take apart a vector that
 * enters the loop as a constant. */
static value pinned_fragment(const context *c, const value sums[FRAGMENT]) {
    value fragment = vector_of(FRAGMENT, sums);
    fragment.type = IR_F32X4;
    return c->isa->pin_sums(fragment);
}

static void multiply_strip(const interleaver *v, const mx_scaled_operand *weights,
                           const mx_scaled_operand tokens[MX_QUAD], int strip, int index) {
    const variable *fragments = &v->fragments[(strip * v->quads + index) * MX_QUAD];
    for (int member = 0; member < MX_QUAD; member++) {
        value sums[FRAGMENT];
        for (int i = 0; i < FRAGMENT; i++)
            sums[i] = vector_element(get(fragments[member]), IR_F32, i);
        v->c->mma->multiply_scaled(weights, &tokens[member], sums);
        set(fragments[member], pinned_fragment(v->c, sums));
    }
}

/* The copies take the first slots, which gives them the most time to land. */
static void multiply_step(const interleaver *v, const pipelined_stage *s, const lds_loads *f,
                          value refill, value vacant) {
    const context *c = v->c;
    int slot_copies = (int)mx_ceil_div(f->count, v->quads * MX_QUAD);
    int started = 0;
    value own_panel = add(s->weights, mul(c->warp, c->packing->chunk_bytes));
    for (int index = 0; index < v->quads; index++) {
        mx_scaled_operand weights[MX_QUAD];
        mx_scaled_operand tokens[MX_QUAD];
        get_quad(&v->weights, weights);
        get_quad(&v->tokens, tokens);
        for (int strip = 0; strip < MX_QUAD; strip++) {
            read_member(&v->tokens, s->x, index, strip);
            c->isa->keep_order(c->ir);
            multiply_strip(v, &weights[strip], tokens, strip, (index + v->quads - 1) % v->quads);
            if (index == 0) /* that was the strip's last use in the step before */
                read_member(&v->weights, own_panel, 0, strip);
            for (int i = 0; i < slot_copies && started < f->count; i++)
                lds_load_start(c, &f->items[started++], refill, vacant);
            c->isa->keep_order(c->ir);
        }
    }
}

static void multiply_last_quad(const interleaver *v) {
    mx_scaled_operand weights[MX_QUAD];
    mx_scaled_operand tokens[MX_QUAD];
    get_quad(&v->weights, weights);
    get_quad(&v->tokens, tokens);
    for (int strip = 0; strip < MX_QUAD; strip++)
        multiply_strip(v, &weights[strip], tokens, strip, v->quads - 1);
}

/* Without this last pin, LLVM would copy the sums out for the epilogue at every step. */
static void hand_over(const interleaver *v, const variable acc[]) {
    for (int first = 0; first < v->c->blueprint->thread_accs; first += FRAGMENT) {
        value fragment = v->c->isa->pin_sums(get(v->fragments[first / FRAGMENT]));
        for (int i = 0; i < FRAGMENT; i++)
            set(acc[first + i], vector_element(fragment, IR_F32, i));
    }
}

/* Past the tile's last step it fetches that one again, which keeps branches out of the loop. */
static void multiply_tile(const context *c, const tile *t, const lds_loads *f,
                          const variable acc[]) {
    int ahead = c->config->stages - 1;
    value last = sub(t->end_step, 1);
    FOR (c->ir, index, 0, ahead, 1)
        lds_loads_start(c, f, least(add(t->first_step, index), last),
                        pipelined_stage_at(c, index).x);

    context x_context = context_of_x(c, &c->blueprint->x_packing);
    interleaver v = {.c = c, .quads = c->blueprint->token_groups / MX_QUAD};
    v.weights = declare_quad(c);
    v.tokens = declare_quad(&x_context);
    value zero = ir_constant(c->ir, IR_F32, 0);
    for (int i = 0; i < c->blueprint->thread_accs / FRAGMENT; i++)
        v.fragments[i] = declare(pinned_fragment(c, (value[]){zero, zero, zero, zero}));
    variable oldest = declare(ir_constant(c->ir, IR_I32, 0));
    variable vacant = declare(ir_constant(c->ir, IR_I32, ahead));
    FOR (c->ir, step, t->first_step, t->end_step, 1) {
        value index = get(oldest);
        pipelined_stage s = pipelined_stage_at(c, index);
        value refill = least(add(step, ahead), last);
        value to = pipelined_stage_at(c, get(vacant)).x;
        lds_loads_await(c, f, ahead - 1); /* all have filled this stage, and read the one before */
        multiply_step(&v, &s, f, refill, to);
        set(vacant, index);
        set(oldest, pick(eq(index, ahead), 0, add(index, 1)));
    }
    multiply_last_quad(&v);
    hand_over(&v, acc);
}

void mx_emit_interleaved_loop(mx_ir *ir, const mx_blueprint *blueprint) {
    context c = context_open(ir, blueprint);
    emit_pipelined_tiles(&c, multiply_tile);
}
