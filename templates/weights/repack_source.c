#include "templates/weights/repack_source.h"

#include "runtime/base/arithmetic.h"
#include "templates/common/placement.h"

enum { BANK_SKEW_BYTES = 16 };

static void open_matrix(const context *c, value group, source *s) {
    static const mx_input group_strides[] = {MX_IN_CODES_GROUP_STRIDE, MX_IN_SCALES_GROUP_STRIDE};
    const mx_format *format = c->packing->format;
    s->matrix = scaled_matrix_open(c, mx_row_inputs, format, s->unit_k,
                                   mx_codes_alignment(format, s->unit_k), VALUE(c->packing->rows),
                                   VALUE(c->packing->k));
    for (int i = 0; i < MX_PARTS; i++) {
        byte_matrix *part = &s->matrix.parts[i];
        part->data = row_address(part->data, group, argument(c, group_strides[i], IR_I64));
    }
    const byte_matrix *codes = &s->matrix.parts[MX_CODES];
    value low_bits =
        band(bor(reinterpret(codes->data, IR_I64), codes->stride), s->matrix.alignment - 1);
    s->is_aligned = eq(low_bits, 0);
}

source source_open(const context *c, int warps, value group, value strip, value shared) {
    const mx_packing *p = c->packing;
    source s = {.batch = 1,
                .unit_k = (int)mx_min(p->block, MAX_UNIT),
                .row_threads = warps * p->lanes / c->mma->rows,
                .span_k = warps * p->chunk_k};
    open_matrix(c, group, &s);
    s.row = quot(c->thread, s.row_threads);
    s.turn = rem(c->thread, s.row_threads);
    value row = add(mul(strip, c->mma->rows), s.row);
    s.row_is_real = within(row, c->packing->rows, p->panel_rows);
    s.stored_row = stored_row(c, pick(s.row_is_real, row, 0));

    s.code_pitch = s.span_k * mx_encoding_bits(p->element) / 8 + BANK_SKEW_BYTES;
    s.scale_pitch = s.span_k / s.unit_k;
    s.staged_codes = shared;
    s.staged_scales = add(shared, c->mma->rows * s.code_pitch);
    s.shared_bytes = c->mma->rows * (s.code_pitch + s.scale_pitch);
    return s;
}

value source_is_plain(const source *s) {
    value layouts = bor(s->matrix.parts[MX_CODES].layout, s->matrix.parts[MX_SCALES].layout);
    return band(s->is_aligned, eq(layouts, MXJIT_LAYOUT_LINEAR));
}

source source_as_plain(const source *s) {
    source plain = *s;
    plain.batch = MAX_BATCH;
    plain.is_aligned = ir_constant(s->row.ir, IR_BOOL, true);
    for (int i = 0; i < MX_PARTS; i++)
        plain.matrix.parts[i].layout = VALUE(MXJIT_LAYOUT_LINEAR);
    return plain;
}

static void load_codes(const context *c, const source *s, value index, value words[]) {
    variable loaded[MAX_UNIT_WORDS];
    for (int i = 0; i < s->matrix.block_words; i++)
        loaded[i] = declare(ir_constant(c->ir, IR_I32, 0));
    ir_scope if_aligned = ir_if(s->is_aligned);
    scaled_matrix matrix = s->matrix;
    for (int bytewise = 0; bytewise < 2; bytewise++) {
        if (bytewise) {
            ir_else(&if_aligned);
            matrix.alignment = 1;
        }
        scaled_matrix_load_codes(&matrix, s->stored_row, index, words);
        for (int i = 0; i < matrix.block_words; i++)
            set(loaded[i], words[i]);
    }
    ir_end(&if_aligned);
    for (int i = 0; i < matrix.block_words; i++)
        words[i] = get(loaded[i]);
}

source_unit source_read_unit(const context *c, const source *s, value index) {
    value is_real = band(within(mul(index, s->unit_k), c->packing->k, s->span_k), s->row_is_real);
    index = pick(is_real, index, 0);
    source_unit unit;
    value block = quot(index, c->packing->block / s->unit_k);
    unit.scale_byte = scaled_matrix_load_scale(&s->matrix, s->stored_row, block);
    load_codes(c, s, index, unit.words);
    unit.scale_byte = pick(is_real, unit.scale_byte, 0);
    for (int i = 0; i < s->matrix.block_words; i++)
        unit.words[i] = pick(is_real, unit.words[i], 0);
    return unit;
}

void source_stage_unit(const source *s, value index, const source_unit *unit) {
    int words = s->matrix.block_words;
    value codes = add(s->staged_codes, add(mul(s->row, s->code_pitch), mul(index, 4 * words)));
    store_words(codes, s->matrix.alignment, words, unit->words);
    value scale = add(s->staged_scales, add(mul(s->row, s->scale_pitch), index));
    store(scale, convert(unit->scale_byte, IR_I8));
}

void source_stage_span(const context *c, const source *s, value span) {
    int span_units = s->span_k / s->unit_k;
    FOR (c->ir, index, s->turn, span_units, s->row_threads) {
        source_unit unit = source_read_unit(c, s, add(mul(span, span_units), index));
        source_stage_unit(s, index, &unit);
    }
}

static value load_byte(value address) {
    return convert(load(address, IR_I8), IR_I32);
}

/* Two neighbouring codes, which start so many bits past `address`. */
static value read_pair(int bits, value address, value first_bit) {
    value two = load_byte(address);
    if (2 * bits > 8)
        two = bor(two, shl(load_byte(add(address, 1)), 8));
    two = shr(two, first_bit);
    return bor(band(two, (1 << bits) - 1), shl(band(shr(two, bits), (1 << bits) - 1), 16));
}

source_chunk source_take_chunk(const context *c, const source *s) {
    const mx_packing *p = c->packing;
    int bits = mx_encoding_bits(p->element);
    value first_row = mx_fragment_row(&c->mma->weights, c->lane);
    value first_k = add(mul(c->warp, p->chunk_k), mx_fragment_column(&c->mma->weights, c->lane));
    value codes = add(s->staged_codes, mul(first_row, s->code_pitch));
    value scales = add(s->staged_scales, mul(first_row, s->scale_pitch));

    source_chunk read = {0};
    for (int i = 0; i < p->lane_pairs; i++) {
        /* Four codes fill whole bytes, so most of an offset is known while compiling. */
        mx_coordinate offset = mx_pair_offset(p, i);
        value bit = mul(add(first_k, offset.column % 4), bits);
        int known = offset.row * s->code_pitch + offset.column / 4 * bits / 2;
        value address = add(add(codes, quot(bit, 8)), known);
        read.pairs[i] = read_pair(bits, address, 2 * bits % 8 ? rem(bit, 8) : VALUE(0));

        value *byte = &read.scale_bytes[mx_scale_slot(p, offset)];
        if (!byte->ir) {
            value unit = quot(add(first_k, offset.column), s->unit_k);
            *byte = load_byte(add(scales, add(unit, offset.row * s->scale_pitch)));
        }
    }
    return read;
}
