/* Every code under every scale, in every format, with both x types and on both loops. The tests of
 * one turn share a kernel. */
#include <math.h>
#include <string.h>

#include "tests/ops/product.h"

enum { N = 256, K = 256, TURNS = MX_COUNT(weight_formats) * MX_COUNT(x_types) * LOOP_COUNT };

static mxjit_type format_of_turn(int turn) {
    return weight_formats[turn / LOOP_COUNT / MX_COUNT(x_types)];
}

static product open_turn(int turn, int64_t m) {
    return product_open((product_spec){
        .problem = {.weights = format_of_turn(turn),
                    .x = x_types[turn / LOOP_COUNT % MX_COUNT(x_types)],
                    .y = MXJIT_F32,
                    .n = N,
                    .k = K,
                    .min_m = 1,
                    .max_m = K},
        .m = m,
        .config = configs[turn % LOOP_COUNT],
    });
}

static bool is_finite(mxjit_type format, uint8_t code, uint8_t scale) {
    uint8_t codes[16] = {code};
    float values[16];
    float tiny = 0x1p-100F; /* so that no finite weight overflows */
    mxjit_dequantize_args args = {
        .size = sizeof args,
        .format = format,
        .block = 16,
        .rows = 1,
        .columns = 16,
        .codes = codes,
        .scales = &scale,
        .global_scale = &tiny,
        .values_type = MXJIT_F32,
        .values = values,
    };
    ASSERT_OK(mxjit_host_dequantize(&args));
    return isfinite(values[0]);
}

/* A value of x that brings the largest scales within the range of f32, or the smallest. */
static float extreme_x(const product *p, bool large) {
    if (p->spec.problem.x == MXJIT_F16)
        return large ? 0x1.8p15F : 0x1.8p-18F;
    return large ? 0x1.8p60F : 0x1.8p-60F;
}

/* Row n has scale n throughout, and each row of x picks out one code. */
LOOP_TEST(every_code_is_exact_under_every_scale, TURNS) {
    mxjit_type format = format_of_turn(_i);
    int count = 1 << mxjit_type_bits(format);
    int spacing = K / count;
    product p = open_turn(_i, count);
    bool finite[K] = {0};
    for (int code = 0; code < count; code++)
        finite[code] = is_finite(format, code, 1);
    for (int n = 0; n < N; n++) {
        memset(buffer_at(&p.scales, n, 0), n, p.scales.width);
        for (int k = 0; k < K; k++) {
            int code = (k / spacing + n) % count;
            product_set_code(&p, n, k, finite[code] ? code : 0);
        }
    }
    for (int large = 0; large < 2; large++) {
        memset(p.x.host, 0, (size_t)count * K * p.x.element_bytes);
        for (int m = 0; m < count; m++)
            product_set_x(&p, m, m * spacing + m % spacing, extreme_x(&p, large));
        product_run(&p, count);
    }
    product_close(&p);
}

/* Each row of x meets one block, so that a small block is not lost beside a large one. */
static void run_block_by_block(product *p) {
    int block = p->spec.problem.block;
    int blocks = K / block;
    memset(p->x.host, 0, (size_t)2 * blocks * K * p->x.element_bytes);
    for (int m = 0; m < 2 * blocks; m++)
        for (int i = 0; i < block; i++)
            product_set_x(p, m, m % blocks * block + i,
                          extreme_x(p, m < blocks) * dice_normal(&p->dice) / 4);
    product_run(p, 2 * blocks);
}

static uint8_t draw_finite_scale(product *p, int lowest, int highest) {
    for (;;) {
        uint8_t scale = dice_between(&p->dice, lowest, highest);
        if (is_finite(p->spec.problem.weights, 0, scale))
            return scale;
    }
}

/* The spreads lie on both sides of what the fast decoder covers. Each group of 16 rows has one row
 * with a spread, or all 16, and the last groups have none. */
LOOP_TEST(rows_may_mix_any_scales, TURNS) {
    static const int spreads[] = {4, 12, 21, 23, 24, 25, 27, 28, 60, 127, 128, 129, 160, 254, 254};
    product p = open_turn(_i, 32);
    for (int n = 0; n < 16 * MX_COUNT(spreads); n++) {
        int group = n / 16;
        if (group % 2 && n % 16 != group)
            continue;
        int lowest = dice_between(&p.dice, 0, 254 - spreads[group]);
        int highest = lowest + spreads[group];
        uint8_t *scales = buffer_at(&p.scales, n, 0);
        for (int i = 0; i < p.scales.width; i++)
            scales[i] = draw_finite_scale(&p, lowest, highest);
        if (is_finite(p.spec.problem.weights, 0, lowest))
            scales[n % p.scales.width] = lowest;
        if (is_finite(p.spec.problem.weights, 0, highest))
            scales[(n + 3) % p.scales.width] = highest;
    }
    product_run(&p, 3);
    run_block_by_block(&p);
    product_close(&p);
}

/* Quantizers give a block of zeros whatever scale they like. */
LOOP_TEST(a_block_of_zeros_may_have_any_scale, TURNS) {
    product p = open_turn(_i, 3);
    const mxjit_problem *problem = &p.spec.problem;
    int negative_zero = 1 << (mxjit_type_bits(problem->weights) - 1);
    for (int n = 0; n < N; n++)
        for (int i = 0; i < p.scales.width; i++) {
            if (n % 50 != 0 && !dice_one_in(&p.dice, 3))
                continue;
            *buffer_at(&p.scales, n, i) = DICE_PICK(&p.dice, 0, 0, 1, 126, 128, 254);
            for (int k = i * problem->block; k < (i + 1) * problem->block; k++)
                product_set_code(&p, n, k, dice_one_in(&p.dice, 2) ? negative_zero : 0);
        }
    product_run(&p, 3);
    product_close(&p);
}

LOOP_TEST(a_weight_that_is_not_finite_spoils_its_column_alone, TURNS) {
    product p = open_turn(_i, 3);
    const mxjit_problem *problem = &p.spec.problem;
    bool spoiled[N] = {0};
    int n = 0;
    for (int byte = 0; byte < 256; byte++) {
        if (!is_finite(problem->weights, byte, 1)) {
            spoiled[n += 19] = true;
            product_set_code(&p, n, dice_between(&p.dice, 0, K - 1), byte);
        }
        if (!is_finite(problem->weights, 0, byte)) {
            spoiled[n += 19] = true;
            *buffer_at(&p.scales, n, dice_between(&p.dice, 0, (int)p.scales.width - 1)) = byte;
            spoiled[n += 19] = true; /* even over codes that are all zero */
            memset(buffer_at(&p.codes, n, 0), 0, p.codes.width / p.scales.width);
            *buffer_at(&p.scales, n, 0) = byte;
        }
    }
    memset(buffer_at(&p.x, 1, 0), 0, (size_t)K * p.x.element_bytes); /* and against zeros */
    product_run(&p, 3);
    for (int m = 0; m < 3; m++)
        for (n = 0; n < N; n++)
            ck_assert_int_eq(isnan(product_y(&p, m, n)) != 0, spoiled[n]);
    product_close(&p);
}

/* Subnormals are used as given, and specials stay in their rows. */
LOOP_TEST(x_may_hold_any_value, TURNS) {
    product p = open_turn(_i, 8);
    bool f16 = p.spec.problem.x == MXJIT_F16;
    for (int k = 0; k < K; k++) {
        product_set_x(&p, 0, k, dice_normal(&p.dice) * (f16 ? 0x1p-20F : 0x1p-130F));
        product_set_x(&p, 1, k, dice_normal(&p.dice) * (f16 ? 0x1p14F : 0x1p100F));
    }
    product_set_x(&p, 3, 70, NAN);
    product_set_x(&p, 4, K - 1, INFINITY);
    product_set_x(&p, 6, 0, INFINITY);
    product_set_x(&p, 6, 200, -INFINITY);
    /* Large weights lift the sums of subnormals above the contract's absolute term. */
    for (int n = 0; n < 16; n++)
        memset(buffer_at(&p.scales, n, 0), 150, p.scales.width);
    product_run(&p, 8);
    product_close(&p);
}
