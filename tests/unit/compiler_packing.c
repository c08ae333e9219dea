/* The arithmetic behind the packed weights. The op tests check that kernels agree with it. */
#include "compiler/planning/packing.h"

#include "runtime/base/arithmetic.h"
#include "tests/support/harness.h"

/* The bits of a code in bf16 and in f16, for each element type. */
static const uint16_t fields[] = {0x81C0, 0x81F0, 0x83E0, 0x87F0, 0x8FE0,
                                  0x8E00, 0x8F80, 0x9F00, 0xBF80, 0xFF00};

LOOP_TEST(bit_moves_use_every_stored_bit_once_and_fill_every_pair, MX_COUNT(fields)) {
    mx_bit_moves found = mx_bit_moves_find(fields[_i]);
    uint32_t taken[3] = {0};
    uint32_t filled[8] = {0};
    for (const mx_bit_move *m = found.moves; m < found.moves + found.count; m++) {
        uint32_t source = m->mask >> m->rotation | m->mask << (32 - m->rotation) % 32;
        ck_assert_uint_eq(taken[m->word] & source, 0);
        ck_assert_uint_eq(filled[m->pair] & m->mask, 0);
        taken[m->word] |= source;
        filled[m->pair] |= m->mask;
    }
    for (int word = 0; word < found.words; word++)
        ck_assert_uint_eq(taken[word], UINT32_MAX);
    for (int pair = 0; pair < found.pairs; pair++)
        ck_assert_uint_eq(filled[pair], fields[_i] * 0x10001U);
}

TEST(fp4_reaches_bf16_in_five_masks_and_four_rotations) {
    mx_bit_moves found = mx_bit_moves_find(0x81C0);
    int rotations = 0;
    for (int i = 0; i < found.count; i++)
        rotations += found.moves[i].rotation != 0;
    ck_assert_int_eq(found.count, 5);
    ck_assert_int_eq(rotations, 4);
}

static mx_packing packing_on(const char *name, mxjit_type weights, mxjit_type x) {
    const mx_target *target = NULL;
    ASSERT_OK(mx_target_find(name, &target));
    mxjit_problem problem = {
        .weights = weights, .block = mxjit_type_block(weights), .x = x, .n = 4096, .k = 4096};
    mx_packing packing;
    ASSERT_OK(mx_packing_plan(target, &problem, &packing));
    return packing;
}

static mx_packing packing_of(mxjit_type weights, mxjit_type x) {
    return packing_on("sm_90a", weights, x);
}

/* docs/numerics.md states these. */
static const struct {
    mxjit_type weights;
    mx_exponents bf16;
    int f16_binades;
    int on_blackwell;
} spreads[] = {
    {MXJIT_MXFP4, {-132, 1}, 24, 27},      {MXJIT_MXFP6_E2M3, {-130, 1}, 22, 22},
    {MXJIT_MXFP6_E3M2, {-129, 3}, 23, 23}, {MXJIT_MXFP8_E4M3, {-124, 7}, 22, 21},
    {MXJIT_MXFP8_E5M2, {-117, 15}, 8, 8},
};

LOOP_TEST(the_fast_decoder_covers_the_documented_spread, MX_COUNT(spreads)) {
    mx_exponents bf16 = packing_of(spreads[_i].weights, MXJIT_BF16).window;
    mx_exponents f16 = packing_of(spreads[_i].weights, MXJIT_F16).window;
    ck_assert_int_eq(bf16.lowest, spreads[_i].bf16.lowest);
    ck_assert_int_eq(bf16.highest, spreads[_i].bf16.highest);
    ck_assert_int_eq(f16.highest - f16.lowest, spreads[_i].f16_binades);
    f16 = packing_on("sm_120a", spreads[_i].weights, MXJIT_F16).window;
    ck_assert_int_eq(f16.highest - f16.lowest, spreads[_i].on_blackwell);
}

LOOP_TEST(so_do_the_conversions, 4) {
    static const struct {
        const char *target;
        mxjit_type weights;
        mx_exponents bf16;
        int f16_binades;
    } converted[] = {
        {"sm_100a", MXJIT_MXFP4, {-125, -1}, 27},
        {"gfx950", MXJIT_MXFP4, {-125, 125}, 26},
        {"gfx950", MXJIT_MXFP6_E2M3, {-126, 125}, 27},
        {"gfx950", MXJIT_MXFP6_E3M2, {-126, 123}, 25},
    };
    mx_exponents bf16 = packing_on(converted[_i].target, converted[_i].weights, MXJIT_BF16).window;
    mx_exponents f16 = packing_on(converted[_i].target, converted[_i].weights, MXJIT_F16).window;
    ck_assert_int_eq(bf16.lowest, converted[_i].bf16.lowest);
    ck_assert_int_eq(bf16.highest, converted[_i].bf16.highest);
    ck_assert_int_eq(f16.highest - f16.lowest, converted[_i].f16_binades);
}

TEST(nvfp4_never_needs_the_exact_path) {
    ck_assert(!packing_of(MXJIT_NVFP4, MXJIT_BF16).may_need_exact);
    ck_assert(!packing_of(MXJIT_NVFP4, MXJIT_F16).may_need_exact);
    ck_assert(!packing_on("sm_120a", MXJIT_NVFP4, MXJIT_BF16).may_need_exact);
    ck_assert(!packing_on("sm_120a", MXJIT_NVFP4, MXJIT_F16).may_need_exact);
}

TEST(six_bit_weights_take_six_bits) {
    int64_t stored = 4096 * (4096 * 6 / 8 + 4096 / 32);
    ck_assert_int_eq(packing_of(MXJIT_MXFP6_E2M3, MXJIT_BF16).bytes, stored + 4096 * 4);
}
