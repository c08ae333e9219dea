/* The first step of the FP8 path: x becomes E4M3 operands, and a factor for each token.
 *
 * A block takes one row and reads it twice, first for its largest magnitude. That is brought into
 * [2^7, 2^8), the highest binade that E4M3 has whole. */
#include "runtime/problem/acts.h"
#include "runtime/problem/quantizing.h"
#include "templates/common/scaled_matrix.h"
#include "templates/common/templates.h"
#include "templates/quantize/cast.h"
#include "templates/quantize/quantizer.h"

enum { THREADS = 128, HEADROOM = 7, F32_NAN = 0x7FC00000 };

static value largest_in_row(const cast *k, value blocks) {
    const context *c = &k->c;
    variable own = declare(ir_constant(c->ir, IR_I32, 0));
    FOR (c->ir, block, c->thread, blocks, THREADS) {
        value values[MX_MAX_BLOCK];
        cast_read_x(k, (spot){c->block, block}, values);
        set(own, most(get(own), reinterpret(largest_magnitude(k->block, values), IR_I32)));
    }
    /* Magnitudes are in the order of their bits, with the NaNs on top. */
    value largest = shared_memory(c->ir);
    IF (eq(c->thread, 0))
        store(largest, VALUE(0));
    c->isa->sync_block(c->ir);
    update_atomic(IR_MAX, largest, get(own));
    c->isa->sync_block(c->ir);
    return load(largest, IR_F32);
}

void mx_emit_fold_x(mx_ir *ir, const mx_blueprint *blueprint) {
    cast k = cast_open(ir, blueprint);
    const context *c = &k.c;
    bool rounds = !mx_x_is_codes(k.problem);
    value blocks = quot(k.columns, k.block);
    value largest = largest_in_row(&k, blocks);
    quantizer q = quantizer_open(c, VALUE(0));
    if (rounds) {
        /* Rounding keeps the order, so the largest stays the largest. */
        quantizer alone = q;
        alone.block = 1;
        quantize_in_place(&alone, &largest);
    }
    value field = band(shr(reinterpret(largest, IR_I32), MX_F32_MANTISSA_BITS), 0xFF);
    value factor_field = sub(most(field, HEADROOM + 1), HEADROOM);
    value factor = pick(eq(field, 0xFF), F32_NAN, shl(factor_field, MX_F32_MANTISSA_BITS));
    value inverse =
        reinterpret(shl(sub(2 * MX_F32_BIAS, factor_field), MX_F32_MANTISSA_BITS), IR_F32);
    IF (eq(c->thread, 0))
        store(add(argument(c, MX_IN_TOKEN_FACTORS, IR_GLOBAL), mul(c->block, 4)), factor);

    value y = argument(c, MX_IN_Y, IR_GLOBAL);
    value row = row_address(y, c->block, argument(c, MX_IN_Y_STRIDE, IR_I64));
    FOR (ir, block, c->thread, blocks, THREADS) {
        value values[MX_MAX_BLOCK];
        cast_read_x(&k, (spot){c->block, block}, values);
        if (rounds)
            quantize_in_place(&q, values);
        value words[MX_MAX_BLOCK / 4];
        for (int i = 0; i < k.block; i++)
            values[i] = mul(values[i], inverse);
        for (int i = 0; i < k.block / 4; i++)
            words[i] = c->isa->four_to_e4m3(&values[4 * i]);
        store_words(add(row, mul(block, k.block)), 16, k.block / 4, words);
    }
    set_launch(ir, &(ir_launch){.blocks = launch_input(ir, MX_IN_M),
                                .threads = THREADS,
                                .shared_bytes = 4,
                                .occupancy = k.block > 32 ? 2 : 8,
                                .overlaps = blueprint->target->has_pdl});
}
