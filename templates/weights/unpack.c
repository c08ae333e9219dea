/* The repack's inverse: from the layout of compiler/planning/packing.h to a dense matrix of bf16,
 * which holds any code times its scale exactly. A block takes a strip. */
#include "templates/common/elements.h"
#include "templates/common/placement.h"
#include "templates/common/templates.h"
#include "templates/weights/decoder.h"
#include "templates/weights/scaled_layout.h"

enum { WARPS = 8, VALUE_BYTES = 2 };

typedef struct {
    value packed; /* the group's */
    value values;
    value strip;
} job;

/* Stores neighbouring values of a row, which all lie under one scale. Padding is dropped. */
static void store_values(const context *c, const job *j, value row, value k, int count,
                         const value numbers[]) {
    const mx_packing *p = c->packing;
    value words[MX_PIECE_WORDS];
    for (int i = 0; i < count / 2; i++)
        words[i] =
            reinterpret(pair_from_floats(numbers[2 * i], numbers[2 * i + 1], IR_BF16X2), IR_I32);
    value start = row_address(j->values, stored_row(c, row), ir_literal(p->k * VALUE_BYTES));
    IF (band(within(row, p->rows, p->panel_rows), within(k, p->k, p->chunk_k)))
        store_many(add(start, mul(k, VALUE_BYTES)), count / 2, words);
}

/* ---- Weights that a decoder reads ----------------------------------------------------------- */

/* The two numbers of a pair, among operands of 16 bits or of 8. */
static void widen_pair(const context *c, const value operands[], int pair, value numbers[2]) {
    const mx_encoding *compute = c->packing->compute;
    int bits = mx_encoding_bits(compute);
    for (int i = 0; i < 2; i++) {
        value code = element_unpack(bits, operands, 2 * pair + i);
        ir_type half = c->pair == IR_F16X2 ? IR_F16 : IR_BF16;
        numbers[i] = bits == 8 ? element_value(compute, code)
                               : convert(reinterpret(convert(code, IR_I16), half), IR_F32);
    }
}

/* A wide strip has its scales as they came. The decoder applies what it can, and f32 the rest. */
static void decode_wide(const context *c, const chunk *packed, value operands[], value rests[]) {
    const mx_packing *p = c->packing;
    decoder_of(c)->spread(c, packed, operands);
    for (int i = 0; i < p->lane_pairs; i++) {
        value byte = chunk_scale_byte(c, packed, mx_scale_slot(p, mx_pair_offset(p, i)));
        scale_parts scale = scale_take_apart(c, byte);
        value whole = add(scale.level, LEVEL_OF_ONE);
        scale.level = scale_share_of_decoder(c, scale.level);
        operands[i] = decoder_of(c)->apply_scale(c, operands[i], i, &scale);
        rests[i] = power_of_two(sub(whole, scale.level));
    }
}

static void unpack_chunks(const context *c, const job *j, value first_row, const value factors[],
                          bool is_wide) {
    const mx_packing *p = c->packing;
    strip_address strip = strip_locate(c, j->packed, p->chunks, j->strip);
    FOR (c->ir, index, c->warp, p->chunks, WARPS) {
        chunk packed = chunk_load(c, &strip, mul(index, p->chunk_bytes));
        value operands[MX_CHUNK_OPERANDS];
        value rests[MX_MAX_CHUNK_PAIRS];
        if (is_wide)
            decode_wide(c, &packed, operands, rests);
        else
            decoder_of(c)->decode(c, &packed, operands);
        value first_k = add(mul(index, p->chunk_k), mx_fragment_column(&c->mma->weights, c->lane));
        for (int pair = 0; pair < p->lane_pairs; pair++) {
            mx_coordinate offset = mx_pair_offset(p, pair);
            value numbers[2];
            widen_pair(c, operands, pair, numbers);
            for (int i = 0; i < 2; i++)
                numbers[i] =
                    mul(is_wide ? mul(numbers[i], rests[pair]) : numbers[i], factors[offset.row]);
            value row = add(first_row, offset.row);
            store_values(c, j, row, add(first_k, offset.column), 2, numbers);
        }
    }
}

static void unpack_decoded(const context *c, const job *j) {
    const mx_packing *p = c->packing;
    value first_row = add(mul(j->strip, c->mma->rows), mx_fragment_row(&c->mma->weights, c->lane));
    value factors[MX_MAX_FRAGMENT] = {0};
    load_many(add(add(j->packed, p->factors_offset), mul(first_row, 4)), IR_I32, p->lane_rows,
              factors);
    value is_wide = p->may_need_exact ? lt(INT32_MAX, factors[0]) : VALUE(false);
    for (int i = 0; i < p->lane_rows; i++)
        factors[i] = reinterpret(band(factors[i], MX_FACTOR_VALUE), IR_F32);
    IF (is_wide)
        unpack_chunks(c, j, first_row, factors, true);
    IF (negate(is_wide))
        unpack_chunks(c, j, first_row, factors, false);
}

/* ---- Codes that an instruction takes as they are -------------------------------------------- */

static void unpack_scaled(const context *c, const job *j) {
    enum { AT_ONCE = MX_PIECE_BYTES / VALUE_BYTES };
    const mx_packing *p = c->packing;
    int bits = mx_encoding_bits(p->element);
    int row_threads = WARPS * p->lanes / c->mma->rows;
    value row = add(mul(j->strip, c->mma->rows), quot(c->thread, row_threads));
    value first_k = mul(rem(c->thread, row_threads), SCALED_RUN);
    FOR (c->ir, k, first_k, p->k, row_threads * SCALED_RUN) {
        value words[SCALED_RUN_WORDS] = {0};
        value scales[SCALED_RUN_SPANS];
        load_run(c, j->packed, row, k, words, scales);
        for (int first = 0; first < SCALED_RUN; first += AT_ONCE) {
            value scale = element_value(p->scale, scales[first / p->scale_span]);
            value numbers[AT_ONCE];
            for (int i = 0; i < AT_ONCE; i++)
                numbers[i] =
                    mul(element_value(p->element, element_unpack(bits, words, first + i)), scale);
            store_values(c, j, row, add(k, first), AT_ONCE, numbers);
        }
    }
}

void mx_emit_unpack(mx_ir *ir, const mx_blueprint *blueprint) {
    context c = context_open(ir, blueprint);
    const mx_packing *p = c.packing;
    value group = quot(c.block, p->strips);
    job j = {.strip = rem(c.block, p->strips)};
    j.packed =
        row_address(argument(&c, MX_IN_PACKED, IR_GLOBAL), group, ir_literal(p->group_bytes));
    j.values = row_address(argument(&c, MX_IN_Y, IR_GLOBAL), group,
                           ir_literal(p->rows * p->k * VALUE_BYTES));
    if (multiplies_codes(&c))
        unpack_scaled(&c, &j);
    else
        unpack_decoded(&c, &j);
    set_launch(ir, &(ir_launch){.blocks = ir_literal((int64_t)p->strips * p->groups),
                                .threads = WARPS * p->lanes,
                                .occupancy = 2});
}
