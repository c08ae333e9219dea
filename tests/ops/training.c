/* The MXFP4 training recipe: three fused quantizations, and the three products of their results. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "tests/ops/quantized.h"

enum { X, W, DY, TENSORS };

static const char *const tensor_names[] = {"x", "w", "dy"};

/* Each is left . right^T, where CODES means rowwise and COLUMN_CODES columnwise. */
static const struct pass {
    const char *name;
    int left, left_half, right, right_half;
} passes[] = {
    {"fprop", X, CODES, W, CODES},
    {"dgrad", DY, CODES, W, COLUMN_CODES},
    {"wgrad", DY, COLUMN_CODES, X, COLUMN_CODES},
};

static int64_t rows_of(const quantized *q, int half) {
    return half == CODES ? q->args.rows : q->args.columns;
}

static int64_t depth_of(const quantized *q, int half) {
    return half == CODES ? q->args.columns : mx_round_up(q->args.rows, q->args.block);
}

/* y is f32, and accumulates onto ones. */
static buffer multiply(const quantized tensors[TENSORS], const struct pass *pass) {
    const quantized *left = &tensors[pass->left];
    const quantized *right = &tensors[pass->right];
    product p = product_open((product_spec){.problem = {.weights = MXJIT_MXFP4,
                                                        .x = MXJIT_MXFP4,
                                                        .y = MXJIT_F32,
                                                        .flags = MXJIT_PROBLEM_ACCUMULATE,
                                                        .n = rows_of(right, pass->right_half),
                                                        .k = depth_of(right, pass->right_half)},
                                            .m = rows_of(left, pass->left_half)});
    for (int64_t i = 0; i < p.y.rows * p.y.width; i++)
        ((float *)p.y.host)[i] = 1;
    buffer_upload(&p.y);

    mxjit_gemm_args stored;
    quantized_as_x(right, pass->right_half, &stored);
    mxjit_repack_args repack = product_repack_args(&p);
    repack.codes = stored.x;
    repack.codes_layout = stored.x_layout;
    repack.scales = stored.x_scales;
    repack.scales_layout = stored.x_scales_layout;
    ASSERT_OK(mxjit_repack(p.plan, &repack, &p.weights));
    mxjit_gemm_args args = product_gemm_args(&p, p.spec.m);
    quantized_as_x(left, pass->left_half, &args);
    ASSERT_OK(mxjit_gemm(p.plan, &args));
    ASSERT_OK(mxjit_synchronize(p.device, NULL));
    buffer y = p.y;
    buffer_download(&y);
    p.y = (buffer){0};
    product_close(&p);
    return y;
}

static void shuffle_everything(mxjit_quantize_args *args) {
    args->codes_layout = args->column_codes_layout = MXJIT_LAYOUT_AITER_CODES;
    args->scales_layout = args->column_scales_layout = MXJIT_LAYOUT_AITER_SCALES;
}

static void assert_halves_match(const quantized *q, const char *prefix, const char *suffix) {
    static const char *const names[] = {"row.q", "row.scale", "col.q", "col.scale"};
    for (int i = 0; i < RESULT_COUNT; i++)
        assert_matches_vector(&q->results[i], vector_of("te_mxfp4", test_format("%s.%s%s", prefix,
                                                                                names[i], suffix)));
}

static mxjit_quantize_args recipe_for(int tensor, bool hadamard) {
    mxjit_quantize_args args =
        args_for_vector(vector_of("te_mxfp4", tensor_names[tensor]), MXJIT_MXFP4);
    args.flags = MXJIT_QUANTIZE_COLUMNWISE | (hadamard ? MXJIT_QUANTIZE_HADAMARD : 0);
    return args;
}

LOOP_TEST(the_recipe_matches_transformer_engine, 2) {
    const char *recipe = _i ? "hadamard" : "plain";
    quantized tensors[TENSORS];
    for (int i = 0; i < TENSORS; i++) {
        mxjit_quantize_args args = recipe_for(i, _i);
        args.rounding = MXJIT_ROUND_TIES_AWAY;
        args.flags |= MXJIT_QUANTIZE_PLAIN_ZEROS;
        const char *prefix = test_format("%s.%s", recipe, tensor_names[i]);
        tensors[i] = quantized_open(args, 0);
        assert_halves_match(&tensors[i], prefix, "");
        if (i == DY)
            continue;
        quantized_close(&tensors[i]);
        shuffle_everything(&args);
        tensors[i] = quantized_open(args, 0);
        assert_halves_match(&tensors[i], prefix, "_shuffled");
    }
    for (const struct pass *pass = passes; pass < passes + MX_COUNT(passes); pass++) {
        buffer y = multiply(tensors, pass);
        mxjit_tensor expected = vector_of("te_mxfp4", test_format("%s.%s", recipe, pass->name));
        ck_assert(y.rows == expected.shape[0] && y.width == expected.shape[1]);
        for (int64_t i = 0; i < y.rows * y.width; i++) {
            float got = ((const float *)y.host)[i] - 1;
            float wanted = ((const float *)expected.data)[i];
            if (!(fabsf(got - wanted) <= 1e-5F * (1 + fabsf(wanted))))
                ck_abort_msg("%s[%d] is %g, not %g", expected.name, (int)i, got, wanted);
        }
        buffer_destroy(&y);
    }
    for (int i = 0; i < TENSORS; i++)
        quantized_close(&tensors[i]);
}

LOOP_TEST(the_default_rounding_matches_aiter, 2) {
    for (int i = X; i <= W; i++) {
        quantized q = quantized_open(recipe_for(i, _i), 0);
        assert_halves_match(
            &q, test_format("%s_rne.%s", _i ? "hadamard" : "plain", tensor_names[i]), "");
        quantized_close(&q);
    }
}

static double stored_at(const float *matrix, int64_t columns, int half, int64_t row, int64_t k) {
    return half == CODES ? matrix[row * columns + k] : matrix[k * columns + row];
}

/* Against the unquantized product: the transform and its signs must cancel, and the tokens that
 * fill the last block must add nothing. FP4 leaves an error of about 16%. */
TEST(any_count_of_tokens_gives_the_gradients) {
    enum { M = 45, N = 96, K = 160 };
    static const int64_t shapes[TENSORS][2] = {{M, K}, {N, K}, {M, N}};
    static float values[TENSORS][N * K];
    dice d = {test_seed()};
    quantized tensors[TENSORS];
    for (int i = 0; i < TENSORS; i++) {
        for (int j = 0; j < N * K; j++)
            values[i][j] = dice_normal(&d);
        mxjit_quantize_args args = {.format = MXJIT_MXFP4,
                                    .values_type = MXJIT_F32,
                                    .rows = shapes[i][0],
                                    .columns = shapes[i][1],
                                    .values = values[i],
                                    .flags = MXJIT_QUANTIZE_COLUMNWISE | MXJIT_QUANTIZE_HADAMARD,
                                    .hadamard_signs = 0x6A35};
        shuffle_everything(&args);
        tensors[i] = quantized_open(args, 0);
    }
    for (const struct pass *p = passes; p < passes + MX_COUNT(passes); p++) {
        buffer y = multiply(tensors, p);
        double error = 0, size = 0;
        for (int64_t i = 0; i < y.rows * y.width; i++) {
            double exact = 0;
            for (int64_t k = 0; k < shapes[p->left][p->left_half == CODES]; k++)
                exact +=
                    stored_at(values[p->left], shapes[p->left][1], p->left_half, i / y.width, k) *
                    stored_at(values[p->right], shapes[p->right][1], p->right_half, i % y.width, k);
            error += pow(((const float *)y.host)[i] - 1 - exact, 2);
            size += exact * exact;
        }
        ck_assert_double_eq_tol(sqrt(error / size), 0.16, 0.025);
        buffer_destroy(&y);
    }
    for (int i = 0; i < TENSORS; i++)
        quantized_close(&tensors[i]);
}
