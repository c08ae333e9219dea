/* Products on an instruction that takes codes and scales as they are, which only gfx950 has. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "tests/ops/product.h"

static const mxjit_type mx_formats[] = {MXJIT_MXFP4, MXJIT_MXFP6_E2M3, MXJIT_MXFP6_E3M2,
                                        MXJIT_MXFP8_E4M3, MXJIT_MXFP8_E5M2};
enum { FORMATS = MX_COUNT(mx_formats), PAIRS = FORMATS * FORMATS };

static product open_on_cdna4(product_spec spec) {
    static mxjit_device *device;
    mxjit_device_options options = {.size = sizeof options,
                                    .backend = MXJIT_BACKEND_SIM,
                                    .target = "gfx950",
                                    .compute_units = 3};
    if (!device)
        ASSERT_OK(mxjit_device_open(&options, &device));
    spec.problem.y = MXJIT_F32;
    spec.exact_sizes = true;
    return product_open_on(device, spec);
}

static bool multiplies_codes(const product *p) {
    void *text;
    size_t bytes;
    ASSERT_OK(
        mxjit_emit(p->device, &p->spec.problem, NULL, p->spec.m, MXJIT_CODE_LLVM, &text, &bytes));
    bool found = strstr(text, "llvm.amdgcn.mfma.scale") != NULL;
    free(text);
    return found;
}

/* Each format on each side, or with --full every pair, on extents that are ragged throughout. */
LOOP_TEST(every_pair_agrees_with_the_reference, test_options.full ? PAIRS : FORMATS) {
    dice d = {test_seed()};
    product_spec spec = {.problem = {.weights = mx_formats[_i % FORMATS],
                                     .acts = mx_formats[(2 * _i + 1 + _i / FORMATS) % FORMATS],
                                     .bias = MXJIT_BF16,
                                     .global_scale = MXJIT_GLOBAL_SCALE_COLUMN},
                         .codes_gap = 1};
    spec.problem.block = DICE_PICK(&d, 32, 32, 64, 128);
    spec.problem.acts_block = DICE_PICK(&d, 32, 32, 64, 128);
    spec.problem.k = mx_max(spec.problem.block, spec.problem.acts_block) * dice_between(&d, 3, 9);
    spec.problem.n = dice_between(&d, 65, 300);
    spec.m = dice_between(&d, 1, _i % 2 ? 32 : 100);
    product p = open_on_cdna4(spec);
    ck_assert(multiplies_codes(&p));
    product_run(&p, spec.m);
    product_close(&p);
}

TEST(other_scales_and_shorter_blocks_are_decoded) {
    static const mxjit_problem problems[] = {
        {.weights = MXJIT_NVFP4, .acts = MXJIT_MXFP4, .n = 64, .k = 64},
        {.weights = MXJIT_MXFP4, .acts = MXJIT_MXFP4, .acts_block = 16, .n = 64, .k = 64},
    };
    for (int i = 0; i < MX_COUNT(problems); i++) {
        product p = open_on_cdna4((product_spec){.problem = problems[i], .m = 3});
        ck_assert(!multiplies_codes(&p));
        product_run(&p, 3);
        product_close(&p);
    }
}

TEST(what_is_not_finite_spoils_its_own_column_or_row) {
    enum { INFINITE_CODE = 0x7C, NAN_SCALE = 0xFF };
    product p = open_on_cdna4((product_spec){
        .problem = {.weights = MXJIT_MXFP8_E5M2, .acts = MXJIT_MXFP4, .n = 40, .k = 160}, .m = 5});
    product_set_code(&p, 7, 150, INFINITE_CODE);
    *buffer_at(&p.scales, 21, 1) = NAN_SCALE;
    *buffer_at(&p.scales, 30, 2) = 0;
    *buffer_at(&p.scales, 30, 3) = 200;
    product_set_x(&p, 2, 40, INFINITY);
    product_run(&p, 5);
    for (int row = 0; row < 5; row++)
        for (int column = 0; column < 40; column++)
            ck_assert_int_eq(!!isnan(product_y(&p, row, column)),
                             row == 2 || column == 7 || column == 21);
    product_close(&p);
}
