/* The command line's batches and MoE layers. */
#include <math.h>
#include <string.h>

#include "runtime/base/arithmetic.h"
#include "tests/ops/cli_shell.h"
#include "tests/ops/quantized.h"

static const char *const commands[][2] = {
    {"run --op bmm --batch 3 --weights nvfp4 --bias --m 3 --n 40 --k 64 --check", "0 of 360"},
    {"run --op moe --weights mxfp4 --acts mxfp4 --m 3 --n 32 --k 64 --check", "0 of 192"},
    {"bench --op moe --experts 5 --skew 1 --weights mxfp4 --shapes 32x64 --m 3 --check-only",
     "moe,mxjit_g5_top4_skew1,mxfp4,3,32,64,"},
};

LOOP_TEST(random_data_is_checked, MX_COUNT(commands)) {
    outcome result = on_device(commands[_i][0]);
    ASSERT_EXIT(result, 0);
    ASSERT_CONTAINS(result.out, commands[_i][1]);
}

/* `names` has pairs: a tensor of the vectors, and what the input file calls it. */
static void write_input(const char *file, int count, const char *const names[][2]) {
    mxjit_tensor tensors[12];
    for (int i = 0; i < count; i++) {
        tensors[i] = vector_of(file, names[i][0]);
        tensors[i].name = names[i][1];
    }
    ASSERT_OK(mxjit_safetensors_write(test_scratch_path("in"), tensors, count));
}

TEST(a_file_gives_a_layer) {
    static const char *const names[][2] = {
        {"a", "x"},
        {"w13_q", "w13"},
        {"w13_scale", "w13_scale"},
        {"w13_bias", "w13_bias"},
        {"w2_q", "w2"},
        {"w2_scale", "w2_scale"},
        {"w2_bias", "w2_bias"},
        {"topk_ids", "topk_ids"},
        {"topk_weights", "topk_weights"},
    };
    write_input("moe", MX_COUNT(names), names);
    const char *command = "run --op moe --weights mxfp4 --out f32 --input in --output out --check";
    outcome result = on_device(test_format("%s --activation swigluoai", command));
    ASSERT_EXIT(result, 0);

    mxjit_safetensors *file;
    mxjit_tensor y = {.size = sizeof y}, expected = vector_of("moe", "y_swigluoai_bias");
    ASSERT_OK(mxjit_safetensors_open(test_scratch_path("out"), &file));
    ASSERT_OK(mxjit_safetensors_find(file, "y", &y));
    ck_assert(y.rank == 2 && y.shape[0] == expected.shape[0] && y.bytes == expected.bytes);
    double error = 0, size = 0;
    for (size_t i = 0; i < y.bytes / sizeof(float); i++) {
        error = hypot(error, ((const float *)y.data)[i] - ((const float *)expected.data)[i]);
        size = hypot(size, ((const float *)expected.data)[i]);
    }
    ck_assert_double_lt(error, 0.004 * size);
    mxjit_safetensors_close(file);

    result = on_device(test_format("%s --top-k 3", command));
    ASSERT_EXIT(result, 1);
    ASSERT_CONTAINS(result.err, "'topk_ids' is I32 [13, 2], but --top-k is 3");
}

static const struct {
    const char *options;
    const char *extra; /* a tensor with `value` for the second expert */
    float value;
    int status;
    const char *message;
} doubtful_layers[] = {
    {"--acts nvfp4", "x_global_scale", 0, 1, "'x_global_scale' is F32 [2], but each must be"},
    {"--acts nvfp4", "h_global_scale", -1, 1, "'h_global_scale' is F32 [2], but each must be"},
    {"", "h_global_scale", 1, 0, "tensor 'h_global_scale' is not used"},
    {"--bias", "other", 1, 1, "no tensor 'w13_bias'"},
    {"--global-scale tensor", "other", 1, 1, "no tensor 'w13_global_scale'"},
    {"--global-scale none", "w2_global_scale", 1, 1, "--global-scale says otherwise"},
    {"--global-scale half", "w13_global_scale", 1, 1, "--global-scale says otherwise"},
    {"--global-scale tensor", "w13_global_scale", 1, 0, ""},
};

LOOP_TEST(no_term_of_a_layer_is_passed_over_in_silence, MX_COUNT(doubtful_layers)) {
    enum { E = 2, K = 32 };
    static const float zeros[E * K * K];
    const float extra[E] = {1, doubtful_layers[_i].value};
    const mxjit_tensor tensors[] = {
        tensor_of("x", "BF16", 1, K, zeros, sizeof(uint16_t[K])),
        {sizeof(mxjit_tensor), "w13", "U8", 3, {E, 2 * K, K / 2}, zeros, sizeof(char[E][K][K])},
        {sizeof(mxjit_tensor), "w13_scale", "U8", 3, {E, 2 * K, 1}, zeros, sizeof(char[E][2 * K])},
        {sizeof(mxjit_tensor), "w2", "U8", 3, {E, K, K / 2}, zeros, sizeof(char[E][K][K / 2])},
        {sizeof(mxjit_tensor), "w2_scale", "U8", 3, {E, K, 1}, zeros, sizeof(char[E][K])},
        tensor_of("topk_ids", "I32", 1, 1, zeros, sizeof(int32_t)),
        tensor_of("topk_weights", "F32", 1, 1, zeros, sizeof(float)),
        tensor_of(doubtful_layers[_i].extra, "F32", E, 0, extra, sizeof extra),
    };
    ASSERT_OK(mxjit_safetensors_write(test_scratch_path("in"), tensors, MX_COUNT(tensors)));
    outcome result = on_device(test_format("run --op moe --weights mxfp4 --input in --check %s",
                                           doubtful_layers[_i].options));
    ASSERT_EXIT(result, doubtful_layers[_i].status);
    ASSERT_CONTAINS(result.err, doubtful_layers[_i].message);
}

/* Element i of x's matrix b is b + 1, and every weight is 1. */
TEST(a_file_gives_a_batch) {
    enum { B = 2, N = 3, K = 32 };
    static uint16_t x[B][K];
    static uint8_t w[B][N][K / 2], scales[B][N];
    for (int k = 0; k < K; k++)
        x[0][k] = 0x3F80, x[1][k] = 0x4000;
    memset(w, 0x22, sizeof w);
    memset(scales, 127, sizeof scales);
    const mxjit_tensor tensors[] = {
        {sizeof(mxjit_tensor), "x", "BF16", 3, {B, 1, K}, x, sizeof x},
        {sizeof(mxjit_tensor), "w", "U8", 3, {B, N, K / 2}, w, sizeof w},
        {sizeof(mxjit_tensor), "w_scale", "U8", 3, {B, N, 1}, scales, sizeof scales},
    };
    ASSERT_OK(mxjit_safetensors_write(test_scratch_path("in"), tensors, MX_COUNT(tensors)));
    outcome result = on_device("run --op bmm --weights mxfp4 --out f32 --input in --output out");
    ASSERT_EXIT(result, 0);

    mxjit_safetensors *file;
    mxjit_tensor y = {.size = sizeof y};
    ASSERT_OK(mxjit_safetensors_open(test_scratch_path("out"), &file));
    ASSERT_OK(mxjit_safetensors_find(file, "y", &y));
    ck_assert(y.rank == 3 && y.shape[0] == B && y.shape[1] == 1 && y.shape[2] == N);
    const float expected[B][N] = {{K, K, K}, {2 * K, 2 * K, 2 * K}};
    ck_assert_mem_eq(y.data, expected, sizeof expected);
    mxjit_safetensors_close(file);
}
