/* Activations in kernels: each function, random expressions, dense products and the command. */
#include <float.h>
#include <math.h>
#include <string.h>

#include "runtime/problem/groups.h"
#include "tests/ops/cli_shell.h"
#include "tests/ops/product.h"
#include "tests/support/formulas.h"

/* ---- Exact operands ------------------------------------------------------------------------- */

static const float extremes[] = {0,  1e-42F, FLT_MIN, 1e-20F, 0.25F,    1,       7,        87.5F,
                                 89, 104,    1e4F,    2e19F,  0x1p127F, FLT_MAX, INFINITY, NAN};

enum { EXTREMES = 2 * MX_COUNT(extremes), EXTREME_PAIRS = EXTREMES * EXTREMES };

static float extreme(int index) {
    return index % 2 ? -extremes[index / 2] : extremes[index / 2];
}

static bool reads_up(const char *text) {
    return strstr(text, "up") || !strstr(text, "gate");
}

/* With x = 0, gate and up are the bias: every pair of extremes, and then ordinary numbers. */
static product run_on_bias(const char *text, int ordinary) {
    int pairs = EXTREME_PAIRS + ordinary;
    product_spec spec = {
        .problem = {.size = sizeof(mxjit_problem),
                    .weights = MXJIT_MXFP4,
                    .y = MXJIT_F32,
                    .bias = MXJIT_F32,
                    .gate = reads_up(text) ? MXJIT_GATE_INTERLEAVED : MXJIT_GATE_NONE,
                    .n = reads_up(text) ? pairs : 2 * pairs,
                    .k = 32},
        .m = 1,
        .config = "{loop='direct', tile_m=8, tile_n=64, warps=1, stages=2}"};
    ASSERT_OK(mxjit_problem_set_activation(&spec.problem, text));
    product p = product_open(spec);
    memset(p.x.host, 0, spec.problem.k * 2);
    float *bias = (float *)p.bias.host;
    for (int i = 0; i < pairs; i++) {
        bias[2 * i] = i < EXTREME_PAIRS ? extreme(i / EXTREMES) : draw_operand(&p.dice);
        bias[2 * i + 1] = i < EXTREME_PAIRS ? extreme(i % EXTREMES) : draw_operand(&p.dice);
    }
    product_run(&p, 1);
    return p;
}

/* Running checks the extremes against the reference. */
LOOP_TEST(each_function_has_the_accuracy_of_the_manual, formula_count) {
    product p = run_on_bias(formula_texts[_i], test_options.full ? 1 << 15 : 1024);
    int columns_per_pair = reads_up(formula_texts[_i]) ? 1 : 2;
    for (int i = EXTREME_PAIRS; i < p.spec.problem.n / columns_per_pair; i++) {
        const float *pair = (const float *)p.bias.host + 2 * i;
        real allowed, expected = formula_value(_i, pair[0], pair[1], &allowed);
        float got = product_y(&p, 0, i * columns_per_pair);
        if (isnan(expected) ? !isnan(got)
                            : isfinite((float)expected) && !(fabsl(got - expected) <= allowed))
            ck_abort_msg("%s of %.9g and %.9g is %.9g, and not %.9Lg", formula_texts[_i], pair[0],
                         pair[1], got, expected);
    }
    product_close(&p);
}

LOOP_TEST(kernels_keep_to_the_reference_of_any_expression, test_options.full ? 200 : 12) {
    product p = run_on_bias(draw_term(&(dice){test_seed()}, 4, false, 0, 0).text, 512);
    product_close(&p);
}

/* ---- Dense products ------------------------------------------------------------------------- */

enum { WEIGHT_ONLY, WITH_ACTS, WITH_FP8, PATHS };

static product_spec draw_dense(dice *d, int path, int config) {
    mxjit_problem p = {.size = sizeof p, .n = dice_between(d, 1, 150)};
    p.weights = path == WITH_FP8 ? MXJIT_MXFP4 : weight_formats[dice_between(d, 0, 5)];
    p.acts = path == WITH_FP8 ? MXJIT_MXFP8_E4M3 : path == WITH_ACTS ? p.weights : MXJIT_NONE;
    p.flags = path == WITH_FP8 ? MXJIT_PROBLEM_FP8 : 0;
    p.k = 32 * (int64_t)dice_between(d, 8, 12);
    p.y = DICE_PICK(d, MXJIT_BF16, MXJIT_F32);
    p.bias = DICE_PICK(d, MXJIT_NONE, MXJIT_BF16);
    const char *text = draw_term(d, 3, true, 0, 0).text;
    p.gate = reads_up(text) ? dice_between(d, 0, MXJIT_GATE_INTERLEAVED) : MXJIT_GATE_NONE;
    ASSERT_OK(mxjit_problem_set_activation(&p, text));
    p.global_scale = dice_between(d, 0, MXJIT_GLOBAL_SCALE_COLUMN + mx_is_gated(&p));
    product_spec spec = {.problem = p, .m = dice_between(d, 1, 70), .compute_units = 3};
    spec.config = config < CONFIG_COUNT && path != WITH_FP8 ? configs[config] : NULL;
    return spec;
}

LOOP_TEST(dense_products_take_any_activation,
          PATHS *(CONFIG_COUNT + 1) * (test_options.full ? 4 : 1)) {
    if (_i % PATHS == WITH_FP8 && !has_specialized_loop())
        test_skip("the target has no FP8 path");
    dice d = {~test_seed()};
    product p = product_open(draw_dense(&d, _i % PATHS, _i / PATHS % (CONFIG_COUNT + 1)));
    draw_weights(&d, &p.spec.problem, -2, &p.codes, &p.scales);
    if (dice_one_in(&d, 2)) /* a tiny scale sends its strip down the exact path */
        *buffer_at(&p.scales, 0, 1) = 1;
    product_run(&p, p.spec.m);
    product_close(&p);
}

TEST(the_check_tells_one_activation_from_a_near_one) {
    static const char *const pairs[][2] = {{"gelu", "gelu_tanh"},
                                           {"swiglu_clamp(1)", "swiglustep(1)"},
                                           {"swigluoai", "swigluoai(1.7, 7)"},
                                           {"situ", "situ(4, 26)"}};
    for (int i = 0; i < MX_COUNT(pairs); i++) {
        product_spec spec = with_defaults(usual_spec(configs[DIRECT], 4));
        spec.problem.y = MXJIT_F32;
        ASSERT_OK(mxjit_problem_set_activation(&spec.problem, pairs[i][0]));
        product p = product_open(spec);
        draw_weights(&p.dice, &spec.problem, -2, &p.codes, &p.scales);
        product_run(&p, spec.m);
        ASSERT_OK(mxjit_problem_set_activation(&spec.problem, pairs[i][1]));
        mxjit_check_args args = product_check_args(&p, spec.m);
        ASSERT_STATUS(mxjit_host_check(&spec.problem, &args, NULL), MXJIT_WRONG_RESULT);
        product_close(&p);
    }
}

TEST(elements_at_a_pole_do_not_count_as_checked) {
    product p = product_open(with_defaults(usual_spec(configs[DIRECT], 4)));
    product_run(&p, p.spec.m);
    mxjit_problem problem = p.spec.problem;
    problem.gate = MXJIT_GATE_NONE;
    mxjit_check_args args = product_check_args(&p, p.spec.m);
    mxjit_check_report report = {.size = sizeof report};
    ASSERT_OK(mxjit_problem_set_activation(&problem, "1 / relu(gate)"));
    ASSERT_STATUS(mxjit_host_check(&problem, &args, &report), MXJIT_WRONG_RESULT);
    ck_assert(report.checked > 0 && report.checked < args.m * problem.n * 3 / 4);
    ASSERT_OK(mxjit_problem_set_activation(&problem, "1 / (gate - gate)"));
    ASSERT_REFUSED(mxjit_host_check(&problem, &args, &report), MXJIT_UNSUPPORTED, "pole");
    product_close(&p);
}

/* ---- The command ---------------------------------------------------------------------------- */

LOOP_TEST(the_key_of_the_cache_and_of_a_pack_is_the_canonical_form, 2) {
    const char *problem = test_format("--op %s --weights mxfp4 --m 3 --n 32 --k 64 --check --json "
                                      "--activation",
                                      _i ? "moe" : "gemm");
    const char *environment = "MXJIT_CACHE_DIR=cache MXJIT_MANIFEST=m.lua";
    const char *run = test_format("mxjit run --device %s%s%s %s", test_options.device,
                                  test_options.target ? " --target " : "",
                                  test_options.target ? test_options.target : "", problem);
    json_t *first = report_of(shell_in(environment, test_format("%s swiglu_clamp", run)));
    const char *again = test_format("%s 'clamp(up, -10, 1e1) * silu(min(gate, 10.0))'", run);
    const char *other = test_format("%s 'swiglu_clamp(9)'", run);
    ASSERT_CONTAINS(shell_in(environment, again).out, "\"compiled\": 0");

    const char *target = json_string_value(json_object_get(first, "target"));
    outcome packed = shell_in(
        environment, test_format("mxjit pack m.lua --target %s %s -o p", target,
                                 test_options.backend == MXJIT_BACKEND_SIM ? "--with-ir" : ""));
    ASSERT_EXIT(packed, 0);
    outcome found = shell_in("", test_format("%s --pack p --no-jit", again));
    ASSERT_EXIT(found, 0);
    outcome missed = shell_in("", test_format("%s --pack p --no-jit", other));
    ASSERT_EXIT(missed, 1);
    ASSERT_CONTAINS(missed.err, "silu(min(gate,9))*clamp(up,-9,9)");
    json_t *last = report_of(shell_in(environment, other));
    ck_assert_int_gt(json_integer_value(json_object_get(last, "compiled")), 0);
    json_decref(last);
    json_decref(first);
}

/* All codes are 1, and row i has the scale 2^i. So the sums are 32, 64, 128 and 256. */
TEST(a_file_gives_a_dense_product_with_a_gate) {
    uint16_t x[32];
    uint8_t codes[4][16], scales[] = {127, 128, 129, 130};
    float global_scales[] = {1, 0.5F}, bias[] = {1, 2, 3, 4};
    for (int i = 0; i < MX_COUNT(x); i++)
        x[i] = 0x3f80;
    memset(codes, 0x22, sizeof codes);
    mxjit_tensor tensors[] = {
        tensor_of("x", "BF16", 1, 32, x, sizeof x),
        tensor_of("w", "U8", 4, 16, codes, sizeof codes),
        tensor_of("w_scale", "U8", 4, 1, scales, sizeof scales),
        tensor_of("w_global_scale", "F32", 2, 0, global_scales, sizeof global_scales),
        tensor_of("bias", "F32", 4, 0, bias, sizeof bias)};
    ASSERT_OK(mxjit_safetensors_write(test_scratch_path("in"), tensors, MX_COUNT(tensors)));
    outcome result = on_device(
        "run --weights mxfp4 --out f32 --input in --output out --activation '1000 * gate + up'");
    ASSERT_EXIT(result, 0);

    mxjit_safetensors *file;
    mxjit_tensor y = {.size = sizeof y};
    ASSERT_OK(mxjit_safetensors_open(test_scratch_path("out"), &file));
    ASSERT_OK(mxjit_safetensors_find(file, "y", &y));
    ck_assert_int_eq(y.shape[1], 2);
    ck_assert_float_eq(((const float *)y.data)[0], 33067);
    ck_assert_float_eq(((const float *)y.data)[1], 66132);
    mxjit_safetensors_close(file);
}

TEST(a_bad_expression_is_bad_usage) {
    outcome result = on_device("run --op moe --weights mxfp4 --activation 'silu(gate) * * up'");
    ASSERT_EXIT(result, 2);
    ASSERT_CONTAINS(result.err, "at position 14: expected a number, a name or '('");
}
