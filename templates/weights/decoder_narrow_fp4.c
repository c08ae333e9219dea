#include "templates/weights/decoder_narrow_fp4.h"

#include "compiler/targets/nvidia.h"
#include "runtime/problem/acts.h"
#include "runtime/problem/quantizing.h"
#include "templates/common/elements.h"

enum { ROWS = 2, ROW_LANES = 4, MAGNITUDES = 8, LINE_BYTES = MAGNITUDES };

static value line_at(const context *c, value distance) {
    value table = add(shared_memory(c->ir), c->blueprint->specialized.table_offset);
    return add(table, mul(distance, LINE_BYTES));
}

/* A scale byte is an exponent above a fraction, and so counts steps of an f32's upper bits. */
static value scale_at(const context *c, value distance) {
    int fraction_bits = c->packing->scale->mantissa_bits;
    int above_top = (MX_F32_BIAS + mx_fp8_top_exponent(c->packing->element) + 1) << fraction_bits;
    value steps = sub(above_top - 1, least(distance, above_top - 1));
    return reinterpret(shl(steps, MX_F32_MANTISSA_BITS - fraction_bits), IR_F32);
}

void fp4_fill_table(const context *c) {
    int lines = mx_decoder_bytes(&c->blueprint->problem) / LINE_BYTES;
    FOR (c->ir, distance, c->thread, lines, c->blueprint->resources.threads) {
        value entries[MAGNITUDES];
        for (int code = 0; code < MAGNITUDES; code++)
            entries[code] =
                mul(element_value(c->packing->element, ir_constant(c->ir, IR_I32, code)),
                    scale_at(c, distance));
        value words[] = {c->isa->four_to_e4m3(entries), c->isa->four_to_e4m3(entries + 4)};
        store_many(line_at(c, distance), 2, words);
    }
}

value fp4_line_of_zero(const context *c, value top_byte) {
    return line_at(c, band(top_byte, 0xFF));
}

/* Among the chunk's scale bytes, the first of the two for the lane's rows and its 16 k. */
static value own_scale_slot(const context *c) {
    int lanes_to_a_scale = c->packing->scale_span / c->mma->depth;
    return mul(quot(rem(c->lane, ROW_LANES), lanes_to_a_scale), ROWS);
}

/* For ldmatrix, lane 8i + j names row j of matrix i. That is the piece of row j's i-th lane. */
chunk fp4_load(const context *c, value panels, int panel_chunks, value strip, value offset) {
    enum { MATRIX_ROWS = 8 };
    context named = *c;
    named.lane = add(mul(rem(c->lane, MATRIX_ROWS), ROW_LANES), quot(c->lane, MATRIX_ROWS));
    value codes = strip_locate(&named, panels, panel_chunks, strip).parts[0];
    value scales = strip_locate(c, panels, panel_chunks, strip).parts[1];
    chunk packed = {
        .scales = {load(add(add(scales, band(own_scale_slot(c), -4)), offset), IR_I32)}};
    c->isa->load_matrices(add(codes, offset), packed.codes);
    return packed;
}

/* One dot product picks the scale's byte, and steps back by that many lines. That stays within the
 * table because the repack stores no byte above its row's top. */
static void load_line(const context *c, const chunk *packed, int row, value line_of_zero,
                      value line[2]) {
    value own_bit = add(mul(own_scale_slot(c), 8), c->packing->stored_bit);
    value bytes = rotl(packed->scales[0], band(sub(0, own_bit), 31));
    uint32_t strides = (uint32_t)(uint8_t)-LINE_BYTES << row * 8;
    load_many(nv_add_dot_product(line_of_zero, bytes, strides), IR_I32, 2, line);
}

static value permute(const context *c, value first, value second, uint32_t selector) {
    return c->isa->look_up_bytes(first, second, ir_constant(c->ir, IR_I32, selector));
}

/* Two words of codes make four operands. In each half of a word, bit_moves.c leaves
 *
 *     high byte   C d d d A b B c        a, b, c, d: the magnitudes of pairs 0 to 3
 *     low byte    c c D a a a b b        A, B, C, D: their signs, but D is the other half's
 *
 * Pairs 0 and 2 are the first row's, and pairs 1 and 3 the second's. So the nibbles that index the
 * lines are 0ccc 0aaa and 0ddd 0bbb, in narrow_order. */
void fp4_look_up(const context *c, const chunk *packed, const value lines_of_zero[],
                 value operands[]) {
    const uint32_t each_byte = 0x01010101;
    value lines[ROWS][2];
    for (int row = 0; row < ROWS; row++)
        load_line(c, packed, row, lines_of_zero[row], lines[row]);
    for (int first = 0; first < c->packing->code_words; first += 2) {
        value low = permute(c, packed->codes[first], packed->codes[first + 1], 0x6420);
        value high = permute(c, packed->codes[first], packed->codes[first + 1], 0x7531);
        value magnitudes[ROWS] = {
            bor(band(shr(low, 2), 0x37 * each_byte), band(shl(high, 6), 0x40 * each_byte)),
            bor(band(high, 0x74 * each_byte), band(low, 0x03 * each_byte))};
        value signs[ROWS][2] = {{shl(high, 4), high}, {shl(high, 6), shl(low, 2)}};
        for (int i = 0; i < 2 * ROWS; i++) {
            int half = i / ROWS;
            int row = i % ROWS;
            value found = c->isa->look_up_bytes(lines[row][0], lines[row][1],
                                                shr(magnitudes[row], 16 * half));
            value tops =
                permute(c, signs[row][0], signs[row][1], (row ? 0x4150 : 0x5140) + half * 0x2222);
            operands[first * ROWS + i] = bor(found, band(tops, 0x80 * each_byte));
        }
    }
}
