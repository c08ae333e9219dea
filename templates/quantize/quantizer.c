#include "templates/quantize/quantizer.h"

#include <string.h>

#include "templates/common/elements.h"

static value mix(value word) {
    word = mul(bxor(word, shr(word, 16)), MX_MIX_FIRST);
    word = mul(bxor(word, shr(word, 13)), MX_MIX_SECOND);
    return bxor(word, shr(word, 16));
}

value x_global_scale_or_one(const context *c, value index) {
    value address = argument(c, MX_IN_X_GLOBAL_SCALE, IR_GLOBAL);
    variable scale = declare(ir_float(c->ir, 1));
    IF (ne(reinterpret(address, IR_I64), 0))
        set(scale, load(add(address, mul(index, 4)), IR_F32));
    return get(scale);
}

quantizer quantizer_open(const context *c, value index) {
    const mxjit_problem *problem = &c->blueprint->problem;
    quantizer q = {
        .scaling = {.format = mx_format_of(problem->acts),
                    .rule = problem->scale_rule,
                    .plain_zeros = problem->quantize_flags & MXJIT_QUANTIZE_PLAIN_ZEROS},
        .block = problem->acts_block,
        .rounding = problem->rounding,
        .hadamard = problem->quantize_flags & MXJIT_QUANTIZE_HADAMARD,
    };
    if (mx_format_has_global_scale(q.scaling.format)) {
        q.scaling.global_scale = x_global_scale_or_one(c, index);
        q.scaling.plain_zeros = true;
        q.scaling.as_acts = problem->quantize_flags & MXJIT_QUANTIZE_AS_ACTS;
    }
    q.takes_pairs = problem->x == MXJIT_BF16 && c->blueprint->target->has_bf16_multiply &&
                    mx_format_bits(q.scaling.format) == 4 && q.rounding == MXJIT_ROUND_TIES_EVEN &&
                    !q.hadamard && !q.scaling.plain_zeros;
    if (q.hadamard)
        q.hadamard_signs = argument(c, MX_IN_HADAMARD_SIGNS, IR_I32);
    if (q.rounding == MXJIT_ROUND_STOCHASTIC) {
        value seed[2];
        load_many(argument(c, MX_IN_SEED, IR_GLOBAL), IR_I32, 2, seed);
        q.seed = mix(bxor(mix(add(seed[0], MX_NOISE_STEP)), seed[1]));
    }
    return q;
}

/* The factor that makes it orthonormal comes first, so that no sum overflows needlessly. Adding +0
 * gives a zero the sign that a matrix product would. */
static void hadamard(value signs, value values[MX_HADAMARD]) {
    value quarter = reinterpret(ir_float(signs.ir, 0.25F), IR_I32);
    for (int i = 0; i < MX_HADAMARD; i++)
        values[i] = fmadd(values[i], reinterpret(bor(quarter, shl(shr(signs, i), 31)), IR_F32),
                          ir_float(signs.ir, 0));
    for (int distance = 1; distance < MX_HADAMARD; distance *= 2) {
        for (int i = 0; i < MX_HADAMARD; i++) {
            if (i & distance)
                continue;
            value low = values[i];
            values[i] = add(low, values[i + distance]);
            values[i + distance] = sub(low, values[i + distance]);
        }
    }
}

static void draw_noise(const quantizer *q, value line, value block, value noise[]) {
    value counter = add(mix(bxor(q->seed, line)), mul(block, q->block / 2 * MX_NOISE_STEP));
    for (int i = 0; i < q->block; i += 2) {
        value both = mix(add(counter, i / 2 * MX_NOISE_STEP));
        noise[i] = band(both, 0xFFFF);
        noise[i + 1] = shr(both, 16);
    }
}

/* The values were widened from bf16, and LLVM drops both conversions. */
static block_scale quantize_pairs(const quantizer *q, const value values[], value words[]) {
    value pairs[MX_MAX_BLOCK / 2] = {0};
    for (int i = 0; i < q->block / 2; i++) {
        value halves[2];
        for (int half = 0; half < 2; half++)
            halves[half] = convert(values[i / 4 * 8 + i % 4 + 4 * half], IR_BF16);
        pairs[i] = reinterpret(vector_of(2, halves), IR_BF16X2);
    }
    value both = largest_magnitude(q->block / 2, pairs);
    both = most(both, pair_splat(both, 0));
    value largest = reinterpret(band(reinterpret(both, IR_I32), 0x7FFF0000), IR_F32);
    block_scale scale = block_scale_choose(&q->scaling, largest);
    value factor = block_scale_remove(&q->scaling, scale, 0, NULL);
    elements_round_pairs_to_nibbles(q->scaling.format->element, q->block / 2, pairs, factor, words);
    return scale;
}

block_scale quantize_to_codes(const quantizer *q, value line, value block, value values[],
                              value words[]) {
    if (q->takes_pairs)
        return quantize_pairs(q, values, words);
    const mx_encoding *element = q->scaling.format->element;
    for (int i = 0; q->hadamard && i < q->block; i += MX_HADAMARD)
        hadamard(q->hadamard_signs, values + i);
    value noise[MX_MAX_BLOCK] = {0};
    if (q->rounding == MXJIT_ROUND_STOCHASTIC)
        draw_noise(q, line, block, noise);

    block_scale scale = block_scale_choose(&q->scaling, largest_magnitude(q->block, values));
    value signs[MX_MAX_BLOCK];
    for (int i = 0; i < q->block; i++) /* adding +0 turns -0 into +0 */
        signs[i] = q->scaling.plain_zeros ? add(values[i], ir_float(line.ir, 0)) : values[i];
    value factor = block_scale_remove(&q->scaling, scale, q->block, values);
    if (mx_encoding_bits(element) == 4 && q->rounding == MXJIT_ROUND_TIES_EVEN) {
        elements_round_to_nibbles(element, q->block, values, factor, signs, words);
        return scale;
    }
    value codes[MX_MAX_BLOCK];
    for (int i = 0; i < q->block; i++) {
        value magnitude = mul(absolute(values[i]), factor);
        magnitude = element_round(element, q->rounding, magnitude, noise[i]);
        codes[i] = element_code(element, magnitude, signs[i]);
    }
    elements_pack(mx_encoding_bits(element), q->block, codes, words);
    return scale;
}

void quantize_in_place(const quantizer *q, value values[]) {
    const mx_format *format = q->scaling.format;
    scale_recipe scaling = q->scaling;
    scaling.as_acts = true;
    block_scale scale = block_scale_choose(&scaling, largest_magnitude(q->block, values));
    value factor = reinterpret(element_value(format->scale, scale.code), IR_I32);
    value numbers[MX_MAX_BLOCK];
    memcpy(numbers, values, sizeof(value) * (size_t)q->block);
    value inverse = block_scale_remove(&scaling, scale, q->block, numbers);
    for (int i = 0; i < q->block; i++) {
        value magnitude = mul(absolute(numbers[i]), inverse);
        magnitude = element_round(format->element, MXJIT_ROUND_TIES_EVEN, magnitude, VALUE(0));
        value sign = band(reinterpret(values[i], IR_I32), 0x80000000);
        values[i] = mul(magnitude, reinterpret(bor(factor, sign), IR_F32));
    }
}
