/* The repack for the table decoder. Training runs it before every product, so it encodes whole
 * words, and the lanes only pick theirs from shared memory. */
#include "runtime/base/arithmetic.h"
#include "templates/common/templates.h"
#include "templates/weights/decoder_table.h"
#include "templates/weights/repack_survey.h"
#include "templates/weights/scale.h"

/* A few long strips need large blocks to keep the memory busy. */
static int warps_for(const mx_packing *p) {
    enum { FEWEST_WARPS = 4, ENOUGH_IN_ALL = 4096 };
    int warps = FEWEST_WARPS;
    while (warps < MOST_WARPS && 2 * warps <= p->chunks &&
           (int64_t)warps * p->strips * p->groups < ENOUGH_IN_ALL)
        warps *= 2;
    return warps;
}

static chunk take_chunk(const context *c, const source *s) {
    const mx_packing *p = c->packing;
    value row = mx_fragment_row(&c->mma->weights, c->lane);
    value unit = mul(c->warp, p->chunk_k / s->unit_k);
    value codes = add(s->staged_codes, add(mul(row, s->code_pitch), mul(unit, MX_PIECE_BYTES)));
    codes = add(codes, mx_fragment_column(&c->mma->weights, c->lane)); /* a word for every 4 k */
    value scales = add(s->staged_scales, add(mul(row, s->scale_pitch), unit));
    chunk taken;
    value bytes[MX_MAX_SCALE_SLOTS];
    for (int word = 0; word < p->code_words; word++) {
        mx_coordinate at = table_word_offset(c, word);
        int units = at.column / s->unit_k;
        taken.codes[word] =
            load(add(codes, at.row * s->code_pitch + units * MX_PIECE_BYTES), IR_I32);
        bytes[mx_scale_slot(p, at)] =
            convert(load(add(scales, at.row * s->scale_pitch + units), IR_I8), IR_I32);
    }
    chunk_set_scale_bytes(c, bytes, &taken);
    return taken;
}

static void repack_strip(const context *c, const source *s, int warps) {
    const mx_packing *p = c->packing;
    repack_survey(c, s);
    strip_address strip = repack_destination(c);
    value shift = row_shift(c, s->row);
    value top = row_top(c, s->row);
    int span_units = s->span_k / s->unit_k, own_units = span_units / s->row_threads;
    FOR (c->ir, span, 0, mx_ceil_div(p->chunks, warps), 1) {
        source_unit units[MAX_BATCH];
        value first = add(mul(span, span_units), s->turn);
        for (int i = 0; i < own_units; i++)
            units[i] = source_read_unit(c, s, add(first, i * s->row_threads));
        for (int i = 0; i < own_units; i++) {
            value level = least(scale_take_apart(c, units[i].scale_byte).level, top);
            units[i].scale_byte =
                table_encode_block(c, level_shifted(level, shift), units[i].words);
            source_stage_unit(s, add(s->turn, i * s->row_threads), &units[i]);
        }
        c->isa->sync_block(c->ir);
        value index = add(mul(span, warps), c->warp);
        IF (within(index, p->chunks, warps)) {
            chunk taken = take_chunk(c, s);
            chunk_store(c, &strip, mul(index, p->chunk_bytes), &taken);
        }
        c->isa->sync_block(c->ir);
    }
}

void mx_emit_repack_table(mx_ir *ir, const mx_blueprint *blueprint) {
    context c = context_open(ir, blueprint);
    int warps = warps_for(c.packing);
    source any = repack_open(&c, warps);
    source plain = source_as_plain(&any);
    ir_scope if_plain = ir_if(source_is_plain(&any));
    repack_strip(&c, &plain, warps);
    ir_else(&if_plain);
    repack_strip(&c, &any, warps);
    ir_end(&if_plain);
}
