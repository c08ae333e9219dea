#include "templates/scaled_operands.h"

#include "templates/cast.h"
#include "templates/chunk.h"
#include "templates/repack_source.h"
#include "templates/templates.h"
#include "templates/warp_tile.h"

enum { NAN_SCALE = 0xFF };

/* The context in which chunk.h speaks of x. */
static context of_x(const context *c) {
    context x = *c;
    x.packing = &c->plan->x_packing;
    return x;
}

/* ---- Multiplying ---------------------------------------------------------------------------- */

value tile_x_panel_address(const context *c, const tile *t, value panel) {
    const mx_packing *p = &c->plan->x_packing;
    value token = add(t->x.first_token, least(mul(panel, p->panel_rows), sub(t->x.tokens, 1)));
    value x = argument(c, MX_IN_X, IR_GLOBAL);
    return row_address(x, quot(token, p->panel_rows),
                       ir_literal((int64_t)p->chunks * p->chunk_bytes));
}

/* Of its row's scales, a lane gives the one of the block that its column lies in. */
static mx_scaled_operand load_operand(const context *c, value panels, value strip, int index) {
    const mx_packing *p = c->packing;
    strip_address at = strip_locate(c, panels, c->plan->step_chunks, strip);
    chunk packed = chunk_load(c, &at, ir_literal((int64_t)index * p->chunk_bytes));
    value block = quot(mx_fragment_column(&c->mma->weights, c->lane), p->scale_span);
    mx_scaled_operand operand = {p->element, .scale = shr(packed.scales[0], mul(block, 8))};
    for (int i = 0; i < p->code_words; i++)
        operand.codes[i] = packed.codes[i];
    return operand;
}

void multiply_scaled_chunk(const context *c, value weights, value x, int index,
                           const variable sums[]) {
    const mx_blueprint *plan = c->plan;
    int elements = c->mma->sums.elements;
    context x_context = of_x(c);
    mx_scaled_operand strips[MX_MAX_WARP_STRIPS];
    for (int strip = 0; strip < plan->warp_strips; strip++)
        strips[strip] = load_operand(c, weights, own_strip(c, strip), index);
    for (int group = 0; group < plan->token_groups; group++) {
        mx_scaled_operand tokens = load_operand(&x_context, x, ir_literal(group), index);
        for (int strip = 0; strip < plan->warp_strips; strip++) {
            const variable *own = &sums[strip * plan->strip_sums + group * elements];
            value values[MX_MAX_FRAGMENT];
            for (int i = 0; i < elements; i++)
                values[i] = get(own[i]);
            c->mma->multiply_scaled(&strips[strip], &tokens, values);
            for (int i = 0; i < elements; i++)
                set(own[i], values[i]);
        }
    }
}

/* ---- Packing -------------------------------------------------------------------------------- */

/* Stores the codes under one of the instruction's scales. They fill one lane, or if they are wide
 * enough to make whole pieces in two lanes, a piece of each: the pieces then go round the lanes. */
static void store_span(const context *c, value panels, value row, value span, const value words[],
                       value scale) {
    const mx_packing *p = c->packing;
    int rows = c->mma->rows;
    int spans = p->chunk_k / p->scale_span;
    int parts = p->code_words == 2 * MX_PIECE_WORDS ? 2 : 1;
    value offset = mul(quot(span, spans), p->chunk_bytes);
    strip_address at = {0};
    for (int part = 0; part < parts; part++) {
        value slot = add(mul(rem(span, spans), parts), part);
        context holder = *c;
        holder.lane = add(rem(row, rows), mul(rem(slot, spans), rows));
        at = strip_locate(&holder, panels, p->chunks, quot(row, rows));
        value first =
            add(add(at.parts[0], offset), mul(quot(slot, spans), p->lanes * MX_PIECE_BYTES));
        store_many(first, MX_PIECE_WORDS, &words[part * MX_PIECE_WORDS]);
    }
    int left = p->code_words - parts * MX_PIECE_WORDS;
    if (left)
        store_many(add(at.parts[1], offset), left, &words[MX_PIECE_WORDS]);
    value byte = add(mul(rem(row, rows), spans), rem(span, spans));
    store(add(add(at.all_scales, offset), byte), convert(scale, IR_I8));
}

/* The instruction would let an infinity through, where the contract has a NaN. */
static value has_special_code(const context *c, const value words[]) {
    const mx_encoding *element = c->packing->element;
    value largest = VALUE(0);
    if (mx_encoding_bits(element) == 8)
        for (int i = 0; i < 4 * c->packing->code_words; i++)
            largest = most(band(shr(words[i / 4], i % 4 * 8), 0x7F), largest);
    return lt(mx_largest_code(element), largest);
}

/* A block takes a strip. The source's units are the instruction's spans. */
void mx_emit_repack_scaled(mx_ir *ir, const mx_blueprint *blueprint) {
    enum { WARPS = 4 };
    context c = context_open(ir, blueprint);
    const mx_packing *p = c.packing;
    source s = source_open(&c, WARPS, VALUE(0), c.block, shared_memory(ir));
    value packed = argument(&c, MX_IN_PACKED, IR_GLOBAL);
    value row = add(mul(c.block, c.mma->rows), s.row);
    FOR (ir, span, s.turn, p->chunks * (p->chunk_k / p->scale_span), s.row_threads) {
        source_unit unit = source_read_unit(&c, &s, span);
        value scale = pick(has_special_code(&c, unit.words), NAN_SCALE, unit.scale_byte);
        store_span(&c, packed, row, span, unit.words, scale);
    }
    IF (eq(s.turn, 0))
        store(add(add(packed, p->factors_offset), mul(row, 4)), ir_constant(ir, IR_F32, 1));
    set_launch(ir, &(ir_launch){.blocks = ir_literal(p->strips),
                                .threads = WARPS * c.isa->lanes,
                                .occupancy = 2});
}

/* The tokens past M in the last strip are left as they are: they reach no sum that is stored. */
void mx_emit_pack_x(mx_ir *ir, const mx_blueprint *blueprint) {
    cast k = cast_open(ir, blueprint);
    context c = of_x(&k.c);
    int spans = k.block / c.packing->scale_span;
    int64_t blocks = blueprint->problem.k / k.block;
    spot at = cast_take_own_block(&k, MX_IN_M, MX_IN_SPAN_COLUMNS);
    IF (lt(at.row, k.rows)) {
        value is_real = lt(at.block, blocks);
        value words[MX_MAX_BLOCK / 4];
        value scale = cast_read_codes(&k, (spot){at.row, least(at.block, blocks - 1)}, words);
        scale = pick(is_real, scale, 0);
        for (int i = 0; i < spans * c.packing->code_words; i++)
            words[i] = pick(is_real, words[i], 0);
        value packed = argument(&c, MX_IN_Y, IR_GLOBAL);
        for (int i = 0; i < spans; i++)
            store_span(&c, packed, at.row, add(mul(at.block, spans), i),
                       &words[i * c.packing->code_words], scale);
    }
}
