/* Repacks weights for an instruction that takes codes and scales as they are. */
#include "templates/common/templates.h"
#include "templates/weights/repack_source.h"
#include "templates/weights/scaled_layout.h"

enum { NAN_SCALE = 0xFF };

/* The instruction would let an infinity through, where the contract has a NaN. */
static value has_special_code(const context *c, int count, const value words[]) {
    const mx_encoding *element = c->packing->element;
    value largest = VALUE(0);
    if (mx_encoding_bits(element) == 8)
        for (int i = 0; i < 4 * count; i++)
            largest = most(band(shr(words[i / 4], i % 4 * 8), 0x7F), largest);
    return lt(mx_largest_code(element), largest);
}

static void repack_run(const context *c, const source *s, value packed, value row, value first_k) {
    int unit_words = code_words(c, s->unit_k);
    int unit_spans = s->unit_k / c->packing->scale_span;
    value words[SCALED_RUN_WORDS];
    value scales[SCALED_RUN_SPANS];
    for (int i = 0; i < SCALED_RUN / s->unit_k; i++) {
        source_unit unit = source_read_unit(c, s, add(quot(first_k, s->unit_k), i));
        value scale = fold_sign(c, unit.scale_byte, unit_words, unit.words);
        scale = pick(has_special_code(c, unit_words, unit.words), NAN_SCALE, scale);
        for (int j = 0; j < unit_words; j++)
            words[i * unit_words + j] = unit.words[j];
        for (int j = 0; j < unit_spans; j++)
            scales[i * unit_spans + j] = scale;
    }
    store_run(c, packed, row, first_k, SCALED_RUN, words, scales);
}

/* A block takes a strip. */
void mx_emit_repack_scaled(mx_ir *ir, const mx_blueprint *blueprint) {
    enum { WARPS = 4 };
    context c = context_open(ir, blueprint);
    const mx_packing *p = c.packing;
    value group = quot(c.block, p->strips);
    value strip = rem(c.block, p->strips);
    source s = source_open(&c, WARPS, group, strip, shared_memory(ir));
    value packed =
        row_address(argument(&c, MX_IN_PACKED, IR_GLOBAL), group, ir_literal(p->group_bytes));
    value row = add(mul(strip, c.mma->rows), s.row);
    FOR (ir, k, mul(s.turn, SCALED_RUN), p->chunks * p->chunk_k, s.row_threads * SCALED_RUN)
        repack_run(&c, &s, packed, row, k);
    IF (eq(s.turn, 0))
        store(add(add(packed, p->factors_offset), mul(row, 4)), ir_constant(ir, IR_F32, 1));
    set_launch(ir, &(ir_launch){.blocks = ir_literal((int64_t)p->strips * p->groups),
                                .threads = WARPS * c.isa->lanes,
                                .occupancy = 2});
}
