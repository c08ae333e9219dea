/* The programs in examples/. */
#include "tests/ops/cli_shell.h"
#include "tests/support/dice.h"

static outcome example(const char *command) {
    bool simulated = test_options.backend == MXJIT_BACKEND_SIM;
    return shell_in("", test_format("%s %s", command, simulated ? "--sim" : ""));
}

TEST(minimal_computes_its_product) {
    outcome result = example("minimal");
    ASSERT_EXIT(result, 0);
    ASSERT_CONTAINS(result.out, "y[0][0] = 573,");
}

TEST(bmm_heads_computes_both_products) {
    outcome result = example("bmm_heads");
    ASSERT_EXIT(result, 0);
    ASSERT_CONTAINS(result.out, "out[2][1][0] = 1024,");
}

TEST(moe_layer_weighs_its_experts) {
    outcome result = example("moe_layer");
    ASSERT_EXIT(result, 0);
    ASSERT_CONTAINS(result.out, "y[t][0] = 1792, 896, 0;");
}

LOOP_TEST(linear_layer_checks_a_matrix_from_a_file, 2) {
    enum { ROWS = 64, COLUMNS = 96 };
    static float weights[ROWS * COLUMNS];
    dice d = {test_seed()};
    for (int i = 0; i < ROWS * COLUMNS; i++)
        weights[i] = dice_normal(&d) / 50;
    mxjit_tensor tensor = tensor_of("fc", "F32", ROWS, COLUMNS, weights, sizeof weights);
    ASSERT_OK(mxjit_safetensors_write(test_scratch_path("model"), &tensor, 1));
    outcome result =
        example(_i ? "linear_layer model fc --transposed nvfp4" : "linear_layer model fc");
    ASSERT_EXIT(result, 0);
    ASSERT_CONTAINS(result.out,
                    _i ? "nvfp4, M=16 N=96 K=64: all 1536" : "mxfp4, M=16 N=64 K=96: all 1024");

    result = example("linear_layer model absent");
    ASSERT_EXIT(result, 1);
    ASSERT_CONTAINS(result.err, "model has no tensor 'absent'");
}

LOOP_TEST(linear_layer_checks_a_layer_of_gpt2, 2) {
    outcome result = example(test_format("linear_layer '%s' h.0.mlp.c_fc.weight --transposed %s",
                                         test_model_path(), _i ? "nvfp4" : "mxfp4"));
    ASSERT_EXIT(result, 0);
    ASSERT_CONTAINS(result.out, "N=3072 K=768: all 49152 elements agree");
}
