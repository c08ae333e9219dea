/* mxjit quantize, and mxjit run with quantized activations. */
#include <string.h>

#include "tests/ops/cli_shell.h"
#include "tests/ops/quantized.h"

static mxjit_tensor find(const mxjit_safetensors *file, const char *name) {
    mxjit_tensor tensor = {.size = sizeof tensor};
    ASSERT_OK(mxjit_safetensors_find(file, name, &tensor));
    return tensor;
}

static mxjit_safetensors *run_on(const char *command, const mxjit_tensor inputs[], size_t count) {
    ASSERT_OK(mxjit_safetensors_write(test_scratch_path("in"), inputs, count));
    outcome result = on_device(test_format("%s --input in --output out", command));
    ASSERT_EXIT(result, 0);
    mxjit_safetensors *file;
    ASSERT_OK(mxjit_safetensors_open(test_scratch_path("out"), &file));
    return file;
}

static void assert_same(mxjit_tensor got, const char *file, const char *name) {
    mxjit_tensor expected = vector_of(file, name);
    ck_assert_int_eq(got.shape[0], expected.rank ? expected.shape[0] : 1);
    ck_assert_uint_eq(got.bytes, expected.bytes);
    ck_assert_msg(memcmp(got.data, expected.data, got.bytes) == 0, "%s differs", name);
}

LOOP_TEST(quantize_writes_both_halves, 2) {
    static const char *const cases[][3] = {
        {"--hadamard 16", "hadamard_rne", ""},
        {"--rounding away --plain-zeros --scale-layout aiter --code-layout aiter", "plain",
         "_shuffled"},
    };
    static const char *const names[][2] = {
        {"q", "row.q"}, {"scale", "row.scale"}, {"q_col", "col.q"}, {"scale_col", "col.scale"}};
    mxjit_tensor x = vector_of("te_mxfp4", "x");
    mxjit_safetensors *out =
        run_on(test_format("quantize --format mxfp4 --columnwise %s", cases[_i][0]), &x, 1);
    for (int i = 0; i < MX_COUNT(names); i++)
        assert_same(find(out, names[i][0]), "te_mxfp4",
                    test_format("%s.x.%s%s", cases[_i][1], names[i][1], cases[_i][2]));
    mxjit_safetensors_close(out);
}

TEST(quantize_fits_a_global_scale) {
    mxjit_tensor x = vector_of("nvfp4", "rand.x");
    x.name = "x";
    mxjit_safetensors *out = run_on("quantize --format nvfp4", &x, 1);
    assert_same(find(out, "global_scale"), "nvfp4", "rand.modelopt.weight_scale_2");
    assert_same(find(out, "scale"), "nvfp4", "rand.modelopt.weight_scale");
    assert_same(find(out, "q"), "nvfp4", "rand.modelopt.weight");
    mxjit_safetensors_close(out);
}

/* The transform gathers sixteen ones into one 4. */
TEST(quantize_fits_the_global_scale_to_the_transformed_x) {
    float ones[16];
    for (int i = 0; i < MX_COUNT(ones); i++)
        ones[i] = 1;
    mxjit_tensor x = tensor_of("x", "F32", 1, MX_COUNT(ones), ones, sizeof ones);
    mxjit_safetensors *out = run_on("quantize --format nvfp4 --hadamard 16", &x, 1);
    ck_assert_float_eq(*(const float *)find(out, "global_scale").data, 4.0F / (6 * 448));
    mxjit_safetensors_close(out);
}

TEST(quantize_refuses_a_row_that_cuts_a_block) {
    static const float values[2][48];
    mxjit_tensor x = tensor_of("x", "F32", 2, 48, values, sizeof values);
    ASSERT_OK(mxjit_safetensors_write(test_scratch_path("in"), &x, 1));
    outcome result = on_device("quantize --format mxfp4 --input in --output out");
    ASSERT_EXIT(result, 1);
    ASSERT_CONTAINS(result.err, "whole blocks of 32");
}

TEST(run_matches_vllms_nvfp4_w4a4) {
    static const char *const names[][2] = {
        {"linear.a", "x"},
        {"rand.ct.weight_packed", "w"},
        {"rand.ct.weight_scale", "w_scale"},
        {"rand.ct.weight_global_scale", "w_global_scale"},
        {"linear.input_global_scale", "x_global_scale"},
    };
    mxjit_tensor inputs[MX_COUNT(names)];
    float multipliers[MX_COUNT(names)];
    for (int i = 0; i < MX_COUNT(names); i++) {
        inputs[i] = vector_of("nvfp4", names[i][0]);
        inputs[i].name = names[i][1];
        if (inputs[i].bytes == sizeof(float)) { /* stored as a divisor */
            multipliers[i] = 1 / *(const float *)inputs[i].data;
            inputs[i].data = &multipliers[i];
        }
    }
    mxjit_safetensors *out =
        run_on("run --weights nvfp4 --acts nvfp4 --out f32 --check", inputs, MX_COUNT(inputs));
    mxjit_tensor expected = vector_of("nvfp4", "linear.y");
    const float *y = find(out, "y").data;
    for (size_t i = 0; i < expected.bytes / sizeof *y; i++)
        ck_assert_float_eq_tol(y[i], ((const float *)expected.data)[i], 1e-4F);
    mxjit_safetensors_close(out);
}

TEST(bench_checks_every_quantize_kernel) {
    outcome result = on_device("bench --quantize --weights mxfp4 --shapes 256x256 --check-only");
    ASSERT_EXIT(result, 0);
    ck_assert_int_eq(occurrences(result.out, ",mxfp4,256,256,"), 7);
}
