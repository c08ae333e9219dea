/* mxjit run, on random data and on files. */
#include <jansson.h>
#include <string.h>
#include <unistd.h>

#include "runtime/base/arithmetic.h"
#include "tests/ops/cli_shell.h"

#define SMALL "run --m 3 --n 40 --k 128 "
#define FROM_FILE "run --weights mxfp4 --out f32 --input in --output out"

static const char *const problems[] = {
    "--weights mxfp4",
    "--weights nvfp4 --acts nvfp4",
    "--weights nvfp4 --acts f16 --bias",
    "--weights mxfp4 --block 64 --out f32 --global-scale column",
};

LOOP_TEST(a_checked_run_compiles_once_and_reports_json, MX_COUNT(problems)) {
    for (int warm = 0; warm < 2; warm++) {
        outcome result = on_device(test_format(SMALL "--check --json %s", problems[_i]));
        ASSERT_EXIT(result, 0);
        json_t *report = json_loads(result.out, 0, NULL);
        const char *device, *target;
        int compiled, passed, checked;
        ck_assert_int_eq(json_unpack(report, "{s:s, s:s, s:i, s:{s:b, s:i}}", "device", &device,
                                     "target", &target, "compiled", &compiled, "check", "passed",
                                     &passed, "checked", &checked),
                         0);
        ck_assert_str_eq(target, "sm_90a");
        ck_assert_int_eq(compiled == 0, warm);
        ck_assert(passed && checked == 3 * 40);
        json_decref(report);
    }
}

TEST(a_failed_check_exits_with_1_and_writes_no_output) {
    outcome result = sabotaged("skip 0 2", SMALL "--weights mxfp4 --check --output out");
    ASSERT_EXIT(result, 1);
    ASSERT_CONTAINS(result.out, "FAILED; 120 of 120");
    ck_assert_int_ne(access(test_scratch_path("out"), F_OK), 0);
}

TEST(the_seed_decides_the_data) {
    const char *const runs[] = {"--seed 7 -o a", "--seed 7 -o b", "--seed 8 -o c"};
    for (int i = 0; i < MX_COUNT(runs); i++) {
        outcome result = on_device(test_format(SMALL "--weights mxfp4 %s", runs[i]));
        ASSERT_EXIT(result, 0);
    }
    ck_assert_int_eq(test_shell(NULL, "cd '%s' && cmp a b && ! cmp a c", test_scratch_path("")), 0);
}

enum { M = 2, N = 3, K = 64 };
enum { X, W, SCALE, GLOBAL_SCALE, BIAS, TENSORS };

/* Row i of x is i + 1, and w is 3 (code 5) times scales of 2^j: y is (i + 1) * 3K * 2^j so far. */
static void sound_tensors(mxjit_tensor *tensors) {
    static uint16_t x[M][K];
    static uint8_t w[N][K / 2];
    static const uint8_t scales[N][K / 32] = {{127, 127}, {128, 128}, {129, 129}};
    static const float global_scale[N] = {1, 0.25F, -2}, bias[N] = {0.5F, 7, -1};
    for (int k = 0; k < K; k++) {
        x[0][k] = 0x3C00;
        x[1][k] = 0x4000;
    }
    memset(w, 0x55, sizeof w);
    tensors[X] = tensor_of("x", "F16", M, K, x, sizeof x);
    tensors[W] = tensor_of("w", "U8", N, K / 2, w, sizeof w);
    tensors[SCALE] = tensor_of("w_scale", "F8_E8M0", N, K / 32, scales, sizeof scales);
    tensors[GLOBAL_SCALE] = tensor_of("w_global_scale", "F32", N, 0, global_scale, 4 * N);
    tensors[BIAS] = tensor_of("bias", "F32", N, 0, bias, sizeof bias);
}

LOOP_TEST(a_file_gives_the_sizes_and_the_product, M + 1) {
    static const float expected[M][N] = {{192.5F, 103, -1537}, {384.5F, 199, -3073}};
    mxjit_tensor tensors[TENSORS];
    sound_tensors(tensors);
    tensors[X].shape[0] = _i;
    tensors[X].bytes = (size_t)_i * K * 2;
    ASSERT_OK(mxjit_safetensors_write(test_scratch_path("in"), tensors, TENSORS));
    outcome result = on_device(FROM_FILE " --check");
    ASSERT_EXIT(result, 0);

    mxjit_safetensors *file;
    mxjit_tensor y = {.size = sizeof y};
    ASSERT_OK(mxjit_safetensors_open(test_scratch_path("out"), &file));
    ASSERT_OK(mxjit_safetensors_find(file, "y", &y));
    ck_assert_str_eq(y.dtype, "F32");
    ck_assert(y.rank == 2 && y.shape[0] == _i && y.shape[1] == N);
    ck_assert_mem_eq(y.data, expected, y.bytes);
    mxjit_safetensors_close(file);
}

static const struct {
    int which;
    const char *name, *dtype;
    int rows, columns, bytes;
    const char *options, *message;
} flaws[] = {
    {X, "input", "F16", M, K, 256, "", "in has no tensor 'x'"},
    {X, "x", "F32", 1, K, 256, "", "'x' is F32 [1, 64], but its dtype must be BF16 or F16"},
    {X, "x", "F16", K, 0, 128, "", "'x' is F16 [64], but its shape must be [M, K]"},
    {X, "x", "F16", M, 48, 192, "", "multiple of the block, 32"},
    {X, "x", "F16", M, K, 256, "--m 5", "'x' is F16 [2, 64], but --m is 5"},
    {W, "w", "U8", N, 16, 48, "",
     "'w' is U8 [3, 16], but for mxfp4 in blocks of 32 (--block) its shape must be [3, 32]"},
    {SCALE, "w_scale", "U8", 2, 2, 4, "", "'w_scale' is U8 [2, 2], but for mxfp4 in blocks of 32"},
    {SCALE, "w_scale", "F8_E4M3", N, 2, 6, "", "must be U8 or F8_E8M0"},
    {GLOBAL_SCALE, "w_global_scale", "F32", 2, 0, 8, "", "must be [1] or [3]"},
    {GLOBAL_SCALE, "w_global_scale", "F32", N, 0, 12, "--global-scale none", "says otherwise"},
    {BIAS, "bias", "F32", 2, 0, 8, "", "'bias' is F32 [2], but its shape must be [3]"},
    {BIAS, "bais", "F32", N, 0, 12, "", "'bais' looks like a misspelt 'bias'"},
    {BIAS, "Bias", "F32", N, 0, 12, "", "'Bias' looks like a misspelt 'bias'"},
    {GLOBAL_SCALE, "w_global_scales", "F32", N, 0, 12, "", "a misspelt 'w_global_scale'"},
    {BIAS, "b", "F32", N, 0, 12, "--bias", "no tensor 'bias'"},
};

LOOP_TEST(a_tensor_that_does_not_fit_is_named_and_nothing_is_lost, MX_COUNT(flaws)) {
    mxjit_tensor tensors[TENSORS], *flawed = &tensors[flaws[_i].which];
    sound_tensors(tensors);
    *flawed = tensor_of(flaws[_i].name, flaws[_i].dtype, flaws[_i].rows, flaws[_i].columns,
                        flawed->data, (size_t)flaws[_i].bytes);
    ASSERT_OK(mxjit_safetensors_write(test_scratch_path("in"), tensors, TENSORS));
    write_text("out", "precious");
    outcome result = on_device(test_format(FROM_FILE " %s", flaws[_i].options));
    ASSERT_EXIT(result, 1);
    ASSERT_CONTAINS(result.err, flaws[_i].message);
    ck_assert_str_eq(read_text("out"), "precious");
}

TEST(a_tensor_that_is_not_used_is_mentioned) {
    mxjit_tensor tensors[TENSORS];
    sound_tensors(tensors);
    tensors[BIAS].name = "expected";
    ASSERT_OK(mxjit_safetensors_write(test_scratch_path("in"), tensors, TENSORS));
    outcome result = on_device(FROM_FILE);
    ASSERT_EXIT(result, 0);
    ASSERT_CONTAINS(result.err, "'expected' is not used");
}
