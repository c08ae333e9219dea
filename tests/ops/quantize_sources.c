/* Casts that make their matrix as they read: gathered rows, an activation, and its gradient.
 * python/tests/test_training_casts.py holds every function's derivative against autograd. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "tests/ops/quantized.h"

enum { GATHER = MXJIT_PROBLEM_GATHER, BACKWARD = MXJIT_PROBLEM_BACKWARD };
enum { ROWS = 133, N = 96, BLOCK = 32 }; /* ragged against a tile both ways */

static const char *const targets[] = {"sm_90a", "gfx950"};

static buffer matrix_on(mxjit_device *device, int bytes, int64_t rows, int64_t width, int gap) {
    buffer b = buffer_create(device, bytes, (buffer_shape){rows, width, gap, .before = gap % 16});
    buffer_upload(&b);
    return b;
}

static buffer normal_on(mxjit_device *device, dice *d, mxjit_type type, int64_t rows, int64_t width,
                        int gap) {
    buffer b = matrix_on(device, mxjit_type_bits(type) / 8, rows, width, gap);
    for (int64_t i = 0; i < rows * width; i++) {
        float number = dice_normal(d);
        ASSERT_OK(
            mxjit_host_convert(buffer_at(&b, i / width, i % width), type, &number, MXJIT_F32, 1));
    }
    buffer_upload(&b);
    return b;
}

static double number_at(const buffer *b, mxjit_type type, int64_t row, int64_t column) {
    float number;
    ASSERT_OK(mxjit_host_convert(&number, MXJIT_F32, buffer_at(b, row, column), type, 1));
    return number;
}

typedef struct {
    mxjit_type type;
    uint32_t flags;
    int gap;
} silu_case;

static const silu_case silu_cases[] = {
    {MXJIT_BF16, GATHER, 16},
    {MXJIT_BF16, GATHER | BACKWARD, 16},
    {MXJIT_F16, MXJIT_PROBLEM_UNALIGNED, 1},
    {MXJIT_F32, MXJIT_PROBLEM_UNALIGNED | BACKWARD, 3},
};

enum { VALUES = RESULT_COUNT, GRADIENT, INDICES, WEIGHTS, SHARES, BUFFER_COUNT };

/* An element of the matrix, in fp64. With `share`, it adds its part of the weight's gradient. */
static double silu_element(const silu_case *c, const buffer b[], int row, int column,
                           double *share) {
    int64_t from = c->flags & GATHER ? ((const int32_t *)b[INDICES].host)[row] : row;
    if (from < 0 || from >= b[VALUES].rows)
        return 0;
    double gate = number_at(&b[VALUES], c->type, from, column % N);
    double up = number_at(&b[VALUES], c->type, from, N + column % N);
    double weight = number_at(&b[WEIGHTS], MXJIT_F32, 0, row), sigmoid = 1 / (1 + exp(-gate));
    if (!(c->flags & BACKWARD))
        return gate * sigmoid * up * weight;
    double gradient = number_at(&b[GRADIENT], c->type, from, column % N);
    if (share)
        *share += gradient * gate * sigmoid * up;
    return gradient * weight * sigmoid * (column < N ? up * (1 + gate * (1 - sigmoid)) : gate);
}

static double e4m3_value(int code) {
    int field = code >> 3 & 15;
    return ldexp((code & 7) + (field ? 8 : 0), (int)mx_max(field, 1) - 10) * (code >> 7 ? -1 : 1);
}

/* Within half a step of E4M3, after a rounding to 16 bits; and under a scale that is not too large
 * for its block. */
static void assert_nearest(const silu_case *c, const buffer b[], int codes) {
    for (int row = 0; row < b[codes].rows; row++) {
        for (int block = 0; block < b[codes + 1].width; block++) {
            double scale = ldexp(1, *buffer_at(&b[codes + 1], row, block) - 127), largest = 0;
            for (int i = block * BLOCK; i < (block + 1) * BLOCK; i++) {
                double wanted = codes == CODES ? silu_element(c, b, row, i, NULL)
                                : i < ROWS     ? silu_element(c, b, i, row, NULL)
                                               : 0;
                double got = e4m3_value(*buffer_at(&b[codes], row, i)) * scale;
                double step = wanted == 0 ? 0 : fmax(ldexp(1, ilogb(wanted) - 3), scale * 0x1p-9);
                if (!(fabs(got - wanted) <= step / 2 + fabs(wanted) * 0x1p-8 + step * 0x1p-3))
                    ck_abort_msg("result %d has %g at %d, %d, not %g", codes, got, row, i, wanted);
                largest = fmax(largest, fabs(wanted));
            }
            ck_assert(largest == 0 || largest > 200 * scale);
        }
    }
}

static void assert_shares(const silu_case *c, const buffer b[]) {
    for (int i = 0; i < ROWS * N / BLOCK; i++) {
        double share = 0;
        for (int j = i * BLOCK; j < (i + 1) * BLOCK; j++)
            silu_element(c, b, j / N, j % N, &share);
        ck_assert_double_eq_tol(number_at(&b[SHARES], MXJIT_F32, 0, i), share, 1e-4);
    }
}

static void create_operands(mxjit_device *device, const silu_case *c, buffer b[BUFFER_COUNT]) {
    dice d = {test_seed()};
    int64_t columns = c->flags & BACKWARD ? 2 * N : N, blocks = mx_ceil_div(ROWS, BLOCK);
    int source_rows = c->flags & GATHER ? 20 : ROWS;
    b[CODES] = matrix_on(device, 1, ROWS, columns, c->gap);
    b[SCALES] = matrix_on(device, 1, ROWS, columns / BLOCK, c->gap);
    b[COLUMN_CODES] = matrix_on(device, 1, columns, blocks * BLOCK, c->gap);
    b[COLUMN_SCALES] = matrix_on(device, 1, columns, blocks, c->gap);
    b[VALUES] = normal_on(device, &d, c->type, source_rows, 2 * (int64_t)N, c->gap);
    b[GRADIENT] = normal_on(device, &d, c->type, source_rows, N, 2 * c->gap);
    b[WEIGHTS] = normal_on(device, &d, MXJIT_F32, 1, ROWS, 0);
    b[SHARES] = matrix_on(device, 4, 1, ROWS * N / BLOCK, 0);
    b[INDICES] = matrix_on(device, 4, 1, ROWS, 0);
    int32_t indices[ROWS] = {INT32_MIN, INT32_MAX, -1, source_rows};
    for (int i = 4; i < ROWS; i++)
        indices[i] = dice_between(&d, 0, source_rows - 1);
    buffer_set(&b[INDICES], indices);
    buffer_upload(&b[INDICES]);
}

#define STRIDED(name, b) .name = (b).device, .name##_stride = (b).stride

static mxjit_quantize_args args_for(const silu_case *c, const buffer b[BUFFER_COUNT]) {
    mxjit_quantize_args args = {.size = sizeof args,
                                .format = MXJIT_MXFP8_E4M3,
                                .scale_rule = MXJIT_SCALE_RCEIL,
                                .values_type = c->type,
                                .flags = MXJIT_QUANTIZE_COLUMNWISE,
                                .rows = ROWS,
                                .columns = b[CODES].width,
                                .row_weights = (const float *)b[WEIGHTS].device,
                                STRIDED(values, b[VALUES]),
                                STRIDED(codes, b[CODES]),
                                STRIDED(scales, b[SCALES]),
                                STRIDED(column_codes, b[COLUMN_CODES]),
                                STRIDED(column_scales, b[COLUMN_SCALES])};
    if (c->flags & GATHER) {
        args.row_indices = (const int32_t *)b[INDICES].device;
        args.values_rows = b[VALUES].rows;
    }
    if (c->flags & BACKWARD) {
        args.gradient = b[GRADIENT].device;
        args.gradient_stride = b[GRADIENT].stride;
        args.row_weight_gradients = (float *)b[SHARES].device;
    }
    return args;
}

static mxjit_plan *plan_for(mxjit_device *device, const mxjit_quantize_args *args, uint32_t flags,
                            mxjit_activation activation) {
    mxjit_problem problem = {.size = sizeof problem};
    ASSERT_OK(mxjit_quantize_problem(args, &problem));
    problem.flags = flags;
    problem.activation = activation;
    mxjit_plan *plan;
    ASSERT_OK(mxjit_plan_create(device, &problem, NULL, &plan));
    return plan;
}

LOOP_TEST(silu_and_its_gradients_are_the_nearest_codes, 2 * MX_COUNT(silu_cases)) {
    mxjit_device *device = device_for(targets[_i % 2]);
    const silu_case *c = &silu_cases[_i / 2];
    buffer b[BUFFER_COUNT];
    create_operands(device, c, b);
    mxjit_quantize_args args = args_for(c, b);
    mxjit_plan *plan = plan_for(device, &args, c->flags, MXJIT_ACTIVATION_SILU);
    ASSERT_OK(mxjit_quantize(plan, &args));
    ASSERT_OK(mxjit_synchronize(device, NULL));
    for (int i = 0; i < BUFFER_COUNT; i++) {
        buffer_download(&b[i]);
        ck_assert(buffer_is_poison_outside(&b[i], b[i].rows));
    }
    assert_nearest(c, b, CODES);
    assert_nearest(c, b, COLUMN_CODES);
    if (c->flags & BACKWARD)
        assert_shares(c, b);
    for (int i = 0; i < BUFFER_COUNT; i++)
        buffer_destroy(&b[i]);
    mxjit_plan_destroy(plan);
}

static const struct {
    const char *activation;
    mxjit_gate gate;
} activations[] = {
    {"none", MXJIT_GATE_FIRST},
    {"gelu", MXJIT_GATE_SECOND},
    {"swigluoai(1.702, 1)", MXJIT_GATE_INTERLEAVED},
    {"relu2", MXJIT_GATE_NONE},
    {"tanh(10 * gate) * sqrt(max(up, 0))", MXJIT_GATE_FIRST},
    {"sqrt(gate)", MXJIT_GATE_NONE}, /* whose NaNs must agree too */
};

/* The first check holds each against the host's quantizer, on a matrix made in fp64. */
LOOP_TEST(any_options_pass_the_first_check, (test_options.full ? 24 : 2) * MX_COUNT(activations)) {
    dice d = {test_seed()};
    mxjit_problem problem = {
        .size = sizeof problem,
        .op = MXJIT_QUANTIZE,
        .x = DICE_PICK(&d, MXJIT_BF16, MXJIT_BF16, MXJIT_F16, MXJIT_F32),
        .acts = weight_formats[dice_one_in(&d, 3) ? 0 : dice_between(&d, 0, 5)],
        .acts_block = DICE_PICK(&d, 16, 32),
        .rounding = DICE_PICK(&d, MXJIT_ROUND_TIES_EVEN, MXJIT_ROUND_STOCHASTIC),
        .gate = activations[_i / 2 % MX_COUNT(activations)].gate};
    ASSERT_OK(mxjit_problem_set_activation(&problem,
                                           activations[_i / 2 % MX_COUNT(activations)].activation));
    problem.quantize_flags = DICE_PICK(&d, 0, MXJIT_QUANTIZE_COLUMNWISE);
    problem.quantize_flags |= DICE_PICK(&d, 0, MXJIT_QUANTIZE_HADAMARD);
    problem.flags = !problem.activation || dice_one_in(&d, 2) ? GATHER : 0;
    problem.flags |= problem.activation && _i % 2 ? BACKWARD : 0;
    if (!problem.activation)
        problem.acts_block <<= dice_between(&d, 0, 2);
    mxjit_device_options options = {.size = sizeof options,
                                    .backend = test_options.backend,
                                    .target = test_options.target,
                                    .flags = MXJIT_DEVICE_CHECK_KERNELS};
    mxjit_device *device;
    mxjit_plan *plan;
    ASSERT_OK(mxjit_device_open(&options, &device));
    ASSERT_OK(mxjit_plan_create(device, &problem, NULL, &plan));
    mxjit_plan_destroy(plan);
    mxjit_device_close(device);
}

TEST(the_kernel_with_the_most_parameters_compiles) {
    mxjit_problem problem = {.size = sizeof problem,
                             .op = MXJIT_QUANTIZE,
                             .x = MXJIT_F32,
                             .acts = MXJIT_NVFP4,
                             .rounding = MXJIT_ROUND_STOCHASTIC,
                             .activation = MXJIT_ACTIVATION_SILU,
                             .flags = GATHER | BACKWARD,
                             .quantize_flags = MXJIT_QUANTIZE_COLUMNWISE | MXJIT_QUANTIZE_HADAMARD};
    mxjit_plan *plan;
    ASSERT_OK(mxjit_plan_create(shared_device(0), &problem, NULL, &plan));
    mxjit_plan_destroy(plan);
}

TEST(bad_arguments_are_refused_by_name) {
    mxjit_device *device = shared_device(0);
    const silu_case *c = &silu_cases[1];
    buffer b[BUFFER_COUNT];
    create_operands(device, c, b);
    const mxjit_quantize_args sound = args_for(c, b);
    mxjit_plan *plan = plan_for(device, &sound, c->flags, MXJIT_ACTIVATION_SILU);
    QUANTIZE_REFUSED(args.row_indices = NULL, "needs row_indices");
    QUANTIZE_REFUSED(args.row_weights = NULL, "needs row_weights");
    QUANTIZE_REFUSED(args.row_weight_gradients = NULL, "needs row_weight_gradients");
    QUANTIZE_REFUSED(args.gradient = NULL, "gradient is a null pointer");
    QUANTIZE_REFUSED(args.values_rows = 0, "values_rows is 0");
    QUANTIZE_REFUSED(args.values_rows = -1, "values_rows is -1");
    QUANTIZE_REFUSED(args.columns = N, "the gate's 48 columns");
    QUANTIZE_REFUSED(args.values_stride = N, "values");
    QUANTIZE_REFUSED(args.gradient_stride = N + 1, "MXJIT_PROBLEM_UNALIGNED");
    QUANTIZE_REFUSED(args.row_indices = (const int32_t *)(b[INDICES].device + 1), "row_indices");
    QUANTIZE_REFUSED(args.row_weight_gradients = (float *)b[GRADIENT].device, "overlaps gradient");
    QUANTIZE_REFUSED(args.row_weights = (const float *)b[CODES].device,
                     "codes overlaps row_weights");
    mxjit_plan_destroy(plan);

    plan = plan_for(device, &sound, GATHER, MXJIT_ACTIVATION_NONE);
    QUANTIZE_REFUSED((void)args, "gradient needs MXJIT_PROBLEM_BACKWARD");
    QUANTIZE_REFUSED(args.gradient = NULL, "row_weights is given");
    QUANTIZE_REFUSED((args.gradient = args.row_weights = NULL), "row_weight_gradients is given");
    mxjit_plan_destroy(plan);
    plan = plan_for(device, &sound, 0, MXJIT_ACTIVATION_NONE);
    QUANTIZE_REFUSED((void)args, "values_rows needs MXJIT_PROBLEM_GATHER");
    QUANTIZE_REFUSED((args.values_rows = 0, args.gradient = NULL), "row_indices is given");
    mxjit_plan_destroy(plan);

    ASSERT_REFUSED(mxjit_host_quantize(&sound), MXJIT_UNSUPPORTED, "only a device");
    for (int i = 0; i < BUFFER_COUNT; i++)
        buffer_destroy(&b[i]);
}

#define QUANTIZE .op = MXJIT_QUANTIZE, .x = MXJIT_BF16, .acts = MXJIT_MXFP4
#define DEQUANTIZE .op = MXJIT_DEQUANTIZE, .x = MXJIT_MXFP4, .y = MXJIT_BF16

static const struct {
    mxjit_problem problem;
    mxjit_status status;
    const char *reason;
} refused[] = {
    {{QUANTIZE, .flags = BACKWARD}, MXJIT_INVALID_ARGUMENT, "backward needs an activation"},
    {{QUANTIZE, .gate = MXJIT_GATE_SECOND}, MXJIT_INVALID_ARGUMENT, "a gate needs an activation"},
    {{QUANTIZE, .expression = "gate +"}, MXJIT_INVALID_ARGUMENT, "position"},
    {{QUANTIZE, .activation = MXJIT_ACTIVATION_SILU, .acts_block = 64},
     MXJIT_UNSUPPORTED,
     "at most 32"},
    {{QUANTIZE, .flags = MXJIT_PROBLEM_PADDED}, MXJIT_INVALID_ARGUMENT, "means nothing"},
    {{DEQUANTIZE, .flags = GATHER}, MXJIT_INVALID_ARGUMENT, "means nothing"},
    {{DEQUANTIZE, .activation = MXJIT_ACTIVATION_SILU}, MXJIT_INVALID_ARGUMENT, "means nothing"},
    {{.weights = MXJIT_MXFP4, .n = 8, .k = 32, .flags = GATHER},
     MXJIT_INVALID_ARGUMENT,
     "does not take the flags"},
};

LOOP_TEST(bad_problems_are_refused_by_name, MX_COUNT(refused)) {
    mxjit_problem problem = refused[_i].problem;
    problem.size = sizeof problem;
    ASSERT_REFUSED(mxjit_supported(shared_device(0), &problem), refused[_i].status,
                   refused[_i].reason);
}
