/* Running layers of made-up checkpoints: fusions, the shares of ranks, and experts stored apart. */
#include <math.h>
#include <string.h>

#include "mxjit_host.h"
#include "tests/ops/model_folder.h"
#include "tests/ops/product.h"

enum { M = 6, HIDDEN = 64, EXPERTS = 3, TOP_K = 2, INTERMEDIATE = 128 };

typedef struct {
    float x[M * HIDDEN];
    int32_t ids[M * TOP_K];
    float weights[M * TOP_K];
} inputs;

/* Rounds to bf16, and gives the bits too. */
static void *round_to_bf16(float *values, size_t count) {
    void *bits = lasting(count, 2);
    ASSERT_OK(mxjit_host_convert(bits, MXJIT_BF16, values, MXJIT_F32, count));
    ASSERT_OK(mxjit_host_convert(values, MXJIT_F32, bits, MXJIT_BF16, count));
    return bits;
}

static void write_inputs(const inputs *in, int first_column, int columns) {
    float x[M * HIDDEN];
    for (int i = 0; i < M * columns; i++)
        x[i] = in->x[i / columns * HIDDEN + first_column + i % columns];
    size_t count = M * (size_t)columns;
    mxjit_tensor tensors[] = {
        tensor_of("x", "BF16", M, columns, round_to_bf16(x, count), count * 2),
        tensor_of("topk_ids", "I32", M, TOP_K, in->ids, sizeof in->ids),
        tensor_of("topk_weights", "F32", M, TOP_K, in->weights, sizeof in->weights)};
    ASSERT_OK(mxjit_safetensors_write(test_scratch_path("in"), tensors, MX_COUNT(tensors)));
}

static inputs draw_inputs(dice *d) {
    inputs in;
    for (int i = 0; i < M * HIDDEN; i++)
        in.x[i] = dice_normal(d);
    for (int i = 0; i < M * TOP_K; i++) {
        in.ids[i] = (i / TOP_K + i % TOP_K) % EXPERTS;
        in.weights[i] = (float)dice_between(d, 20, 80) / 100;
    }
    round_to_bf16(in.x, M * HIDDEN);
    write_inputs(&in, 0, HIDDEN);
    return in;
}

static outcome try_layer(const char *layer_and_options) {
    const char *run = "run --model . --input in --output out --out f32 --check";
    return on_device(test_format("%s --layer " BLOCK "%s", run, layer_and_options));
}

static float *run_layer(const char *layer_and_options, int n) {
    outcome result = try_layer(layer_and_options);
    ASSERT_EXIT(result, 0);
    return read_floats(test_scratch_path("out"), "y", M * n);
}

/* One output of a matrix, with x rounded to `acts` first unless that is none. */
static double output(const stored_matrix *w, int row, const float *x, mxjit_type acts) {
    float rounded[INTERMEDIATE];
    uint8_t codes[INTERMEDIATE], scales[INTERMEDIATE];
    if (acts) {
        const float *global = acts == MXJIT_NVFP4 ? &w->spec.x_global_scale : NULL;
        mxjit_quantize_args to = {.size = sizeof to,
                                  .flags = MXJIT_QUANTIZE_AS_ACTS,
                                  .format = acts,
                                  .values_type = MXJIT_F32,
                                  .rows = 1,
                                  .columns = w->spec.columns,
                                  .values = x,
                                  .global_scale = global,
                                  .codes = codes,
                                  .scales = scales};
        mxjit_dequantize_args back = {.size = sizeof back,
                                      .format = acts,
                                      .rows = 1,
                                      .columns = to.columns,
                                      .codes = codes,
                                      .scales = scales,
                                      .global_scale = global,
                                      .values_type = MXJIT_F32,
                                      .values = rounded};
        ck_assert(!mxjit_host_quantize(&to) && !mxjit_host_dequantize(&back));
        x = rounded;
    }
    double sum = w->bias ? w->bias[row] : 0;
    for (int k = 0; k < w->spec.columns; k++)
        sum += (double)x[k] * w->values[row * w->spec.columns + k];
    return sum;
}

/* y holds the given rows of each matrix, side by side. */
static void assert_products(const float *y, const inputs *in, const stored_matrix *matrices,
                            int count, int rank, int ranks, mxjit_type acts) {
    float *wanted = lasting(M * 2 * INTERMEDIATE, sizeof *wanted), *at = wanted;
    for (int m = 0; m < M; m++) {
        for (const stored_matrix *w = matrices; w < matrices + count; w++)
            for (int row = 0, rows = w->spec.rows / ranks; row < rows; row++)
                *at++ = (float)output(w, rank * rows + row, in->x + m * HIDDEN, acts);
    }
    assert_near(y, wanted, at - wanted, 1e-5);
}

LOOP_TEST(a_fusion_with_unequal_global_scales_equals_the_separate_products, 2) {
    model_folder folder = folder_begin(_i ? CT_NVFP4 : MODELOPT_NVFP4, "");
    stored_matrix mlp[] = {folder_add(&folder, BLOCK "mlp.gate_proj",
                                      (matrix_spec){48, HIDDEN, .global_scale = 3.85e-5F}),
                           folder_add(&folder, BLOCK "mlp.up_proj",
                                      (matrix_spec){48, HIDDEN, .global_scale = 4.83e-5F})};
    folder_write(&folder, 3);
    inputs in = draw_inputs(&folder.dice);
    assert_products(run_layer(_i ? "mlp.gate_up_proj --weight-only" : "mlp.gate_up_proj", 96), &in,
                    mlp, 2, 0, 1, _i ? MXJIT_NONE : MXJIT_NVFP4);
}

TEST(unequal_x_scales_are_fused_only_on_request) {
    model_folder folder = folder_begin(CT_NVFP4, "");
    stored_matrix qkv[] = {folder_add(&folder, BLOCK "self_attn.q_proj",
                                      (matrix_spec){64, HIDDEN, 1e-4F, 0x3p-10F, true}),
                           folder_add(&folder, BLOCK "self_attn.k_proj",
                                      (matrix_spec){32, HIDDEN, 2e-4F, 0x1p-8F, false}),
                           folder_add(&folder, BLOCK "self_attn.v_proj",
                                      (matrix_spec){32, HIDDEN, 3e-4F, 0x3p-10F, true})};
    folder_write(&folder, 1);
    inputs in = draw_inputs(&folder.dice);
    outcome result = try_layer("self_attn.qkv_proj --tp 2 --rank 1");
    ASSERT_EXIT(result, 1);
    ASSERT_CONTAINS(result.err,
                    "qkv_proj' round x with unequal global scales (0.00292969 and 0.00390625)");
    qkv[0].spec.x_global_scale = qkv[2].spec.x_global_scale = qkv[1].spec.x_global_scale;
    assert_products(run_layer("self_attn.qkv_proj --tp 2 --rank 1 --share-x-scale", 64), &in, qkv,
                    3, 1, 2, MXJIT_NVFP4);
}

static void add_to(float *sums, const float *terms, int count) {
    for (int i = 0; i < count; i++)
        sums[i] += terms[i];
}

TEST(the_shares_of_k_add_up_with_one_bias) {
    model_folder folder = folder_begin(QUARK_MXFP6, "");
    stored_matrix o =
        folder_add(&folder, BLOCK "self_attn.o_proj", (matrix_spec){40, HIDDEN, .bias = true});
    folder_write(&folder, 1);
    inputs in = draw_inputs(&folder.dice);
    float y[M * 40] = {0};
    for (int rank = 0; rank < 2; rank++) {
        write_inputs(&in, rank * HIDDEN / 2, HIDDEN / 2);
        add_to(y, run_layer(test_format("self_attn.o_proj --acts bf16 --tp 2 --rank %d", rank), 40),
               M * 40);
    }
    assert_products(y, &in, &o, 1, 0, 1, MXJIT_NONE);
    outcome result = try_layer("self_attn.o_proj");
    ASSERT_EXIT(result, 1);
    ASSERT_CONTAINS(result.err, "tensor 'x' is BF16 [6, 32], but its shape must be [6, 64]");
}

static const char *target_name(void) {
    mxjit_device_info info = {.size = sizeof info};
    ASSERT_OK(mxjit_device_describe(shared_device(0), &info));
    return info.target;
}

TEST(a_pack_made_from_the_config_alone_serves_the_layers) {
    if (test_options.target)
        test_skip("the command runs the device's own target");
    model_folder folder = folder_begin(QUARK_W4A6, "");
    write_config(test_format("'quantization_config': {'layer_quant_config': {'*attn*': {}, "
                             "'*down*': {}, '*gate*': {}}, %s",
                             folder.dialect->quantization + 1));
    outcome result = shell_in("", test_format("mxjit pack --model . --out f32 --max-m 8 --with-ir "
                                              "--batch-invariant --target %s -o pack",
                                              target_name()));
    ASSERT_EXIT(result, 0);
    stored_matrix up =
        folder_add(&folder, BLOCK "mlp.up_proj", (matrix_spec){.rows = 128, .columns = HIDDEN});
    folder_write(&folder, 1);
    inputs in = draw_inputs(&folder.dice);
    assert_products(run_layer("mlp.up_proj --pack pack --no-jit --no-cache --batch-invariant", 128),
                    &in, &up, 1, 0, 1, MXJIT_MXFP6_E3M2);
    result = try_layer("mlp.up_proj --pack pack --no-jit --no-cache");
    ASSERT_EXIT(result, 1);
}

TEST(a_plan_of_another_problem_is_refused) {
    model_folder folder = folder_begin(QUARK_MXFP6, "");
    folder_add(&folder, BLOCK "mlp.up_proj", (matrix_spec){.rows = 32, .columns = HIDDEN});
    folder_write(&folder, 1);
    mxjit_checkpoint *checkpoint = must_open(test_scratch_path(""), (mxjit_checkpoint_options){0});
    mxjit_problem problem = {
        .size = sizeof problem, .weights = MXJIT_MXFP6_E3M2, .n = 32, .k = HIDDEN, .max_m = 1};
    mxjit_plan *plan;
    mxjit_layer layer = {.size = sizeof layer};
    ASSERT_OK(mxjit_plan_create(shared_device(0), &problem, NULL, &plan));
    ASSERT_REFUSED(mxjit_checkpoint_load(checkpoint, BLOCK "mlp.up_proj", plan, &layer),
                   MXJIT_INVALID_ARGUMENT, "needs a plan of (gemm weights=mxfp6_e2m3");
    mxjit_plan_destroy(plan);
    mxjit_checkpoint_close(checkpoint);
}

/* ---- Experts ---- */

static const struct {
    int dialect;
    bool weight_only;
    int ranks;
    const char *members;
    const char *gate, *up, *down; /* without `up`, the gate's odd rows are up's */
} moes[] = {
    {CT_NVFP4, false, 1, "", "gate_proj", "up_proj", "down_proj"},
    {MODELOPT_NVFP4, true, 3, "", "w1", "w3", "w2"},
    {QUARK_MXFP6, false, 1, "", "w1", "w3", "w2"},
    {QUARK_W4A6, true, 3, "'model_type': 'gpt_oss', 'swiglu_limit': 1.5,", "gate_up_proj", NULL,
     "down_proj"},
    {MODELOPT_NVFP4, true, 1, "'model_type': 'nemotron_h',", NULL, "up_proj", "down_proj"},
    {CT_MXFP8, true, 1, "", "gate_proj", "up_proj", "down_proj"},
};

typedef struct {
    stored_matrix gate, up, down;
} expert;

static float hidden_value(const expert *e, int row, const float *x, mxjit_type acts) {
    if (!e->gate.values)
        return (float)pow(fmax(output(&e->up, row, x, acts), 0), 2);
    if (e->up.values) {
        double gate = output(&e->gate, row, x, acts);
        return (float)(gate / (1 + exp(-gate)) * output(&e->up, row, x, acts));
    }
    double gate = fmin(output(&e->gate, 2 * row, x, acts), 1.5);
    double up = fmax(fmin(output(&e->gate, 2 * row + 1, x, acts), 1.5), -1.5);
    return (float)(gate / (1 + exp(-1.702 * gate)) * (up + 1));
}

static float *moe_reference(const expert *experts, const inputs *in, mxjit_type acts) {
    float *y = lasting(M * HIDDEN, sizeof *y), hidden[INTERMEDIATE];
    for (int slot = 0; slot < M * TOP_K; slot++) {
        const expert *e = &experts[in->ids[slot]];
        for (int i = 0; i < INTERMEDIATE; i++)
            hidden[i] = hidden_value(e, i, in->x + slot / TOP_K * HIDDEN, acts);
        if (!acts) /* on their way to a narrow format, they stay f32 */
            round_to_bf16(hidden, INTERMEDIATE);
        for (int i = 0; i < HIDDEN; i++)
            y[slot / TOP_K * HIDDEN + i] +=
                in->weights[slot] * (float)output(&e->down, i, hidden, acts);
    }
    return y;
}

LOOP_TEST(experts_that_are_stored_apart_run_as_one_layer, MX_COUNT(moes)) {
    model_folder folder = folder_begin(
        moes[_i].dialect,
        test_format("'num_local_experts': 3, 'num_experts_per_tok': 1, %s", moes[_i].members));
    bool interleaved = !moes[_i].up;
    expert experts[EXPERTS] = {0};
    for (int e = 0; e < EXPERTS; e++) { /* no two matrices have the same global scale */
        const char *stem = test_format(BLOCK "mlp.experts.%d", e);
        matrix_spec spec = {INTERMEDIATE << interleaved, HIDDEN, 1e-4F * (float)(e + 2),
                            0x1p-10F * (float)(2 * e + 3), interleaved};
        if (moes[_i].gate)
            experts[e].gate = folder_add(&folder, test_format("%s.%s", stem, moes[_i].gate), spec);
        spec.global_scale *= 0.7F;
        if (moes[_i].up)
            experts[e].up = folder_add(&folder, test_format("%s.%s", stem, moes[_i].up), spec);
        spec = (matrix_spec){HIDDEN, INTERMEDIATE, spec.global_scale * 0.9F,
                             spec.x_global_scale * 11, interleaved};
        experts[e].down = folder_add(&folder, test_format("%s.%s", stem, moes[_i].down), spec);
    }
    folder_write(&folder, 2);
    inputs in = draw_inputs(&folder.dice);
    float y[M * HIDDEN] = {0};
    for (int rank = 0; rank < moes[_i].ranks; rank++)
        add_to(y,
               run_layer(test_format("mlp.experts --tp %d --rank %d %s", moes[_i].ranks, rank,
                                     moes[_i].weight_only ? "--weight-only" : ""),
                         HIDDEN),
               M * HIDDEN);
    assert_near(
        y, moe_reference(experts, &in, moes[_i].weight_only ? MXJIT_NONE : folder.dialect->acts),
        M * HIDDEN, 0.02);
}

TEST(a_plan_may_not_move_the_router_weights_of_llama_4) {
    model_folder folder = folder_begin(
        QUARK_MXFP6, "'model_type': 'llama4', 'num_local_experts': 1, 'num_experts_per_tok': 1,");
    for (int i = 1; i <= 3; i++)
        folder_add(&folder, test_format(BLOCK "mlp.experts.0.w%d", i),
                   (matrix_spec){.rows = HIDDEN, .columns = HIDDEN});
    folder_write(&folder, 1);
    mxjit_checkpoint *checkpoint = must_open(test_scratch_path(""), (mxjit_checkpoint_options){0});
    mxjit_problem problem = {.size = sizeof problem};
    ASSERT_OK(mxjit_checkpoint_problem(checkpoint, BLOCK "mlp.experts", &problem));
    problem.flags = 0;
    problem.max_m = 1;
    mxjit_plan *plan;
    mxjit_layer layer = {.size = sizeof layer};
    ASSERT_OK(mxjit_plan_create(shared_device(0), &problem, NULL, &plan));
    ASSERT_REFUSED(mxjit_checkpoint_load(checkpoint, BLOCK "mlp.experts", plan, &layer),
                   MXJIT_INVALID_ARGUMENT, "weight_on_input=true)");
    mxjit_plan_destroy(plan);
    mxjit_checkpoint_close(checkpoint);
}

TEST(the_example_runs_a_layer) {
    model_folder folder = folder_begin(QUARK_W4A6, "");
    stored_matrix up =
        folder_add(&folder, BLOCK "mlp.up_proj", (matrix_spec){32, HIDDEN, .bias = true});
    folder_write(&folder, 1);
    outcome result =
        shell_in("", test_format("checkpoint_layer . " BLOCK "mlp.up_proj %s",
                                 test_options.backend == MXJIT_BACKEND_SIM ? "--sim" : ""));
    ASSERT_EXIT(result, 0);
    float ones[HIDDEN];
    for (int i = 0; i < HIDDEN; i++)
        ones[i] = 1;
    ASSERT_CONTAINS(result.out,
                    test_format("y[0] = %g\n", (float)output(&up, 0, ones, MXJIT_NONE)));
}
