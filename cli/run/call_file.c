/* The tensors of an op in safetensors files. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "cli/common/data.h"
#include "cli/common/tensors.h"
#include "cli/run/call.h"

#define FLOATS CLI_LIST("BF16", "F16", "F32")

/* The file, what has been learnt of the problem so far, and where its tensors go. */
typedef struct {
    cli_input input;
    cli_problem_settings stated;
    cli_call call;
} reader;

static bool has(const reader *r, const char *name) {
    return mxjit_safetensors_contains(r->input.file, name);
}

/* Learns a size from a tensor, unless the command line has said otherwise. */
static void learn(const reader *r, const mxjit_tensor *tensor, const char *option, int64_t *size,
                  int64_t found) {
    if (*size != CLI_UNSET && *size != found)
        cli_refuse_tensor(&r->input, tensor, "%s is %" PRId64, option, *size);
    *size = found;
}

static void take_x(reader *r) {
    cli_problem_settings *stated = &r->stated;
    bool batched = stated->op == MXJIT_BMM;
    mxjit_tensor x = cli_take_tensor(&r->input, "x", CLI_LIST("BF16", "F16"));
    if (x.rank != 2 + batched)
        cli_refuse_tensor(&r->input, &x, "its shape must be [%sM, K]", batched ? "B, " : "");
    if (batched)
        learn(r, &x, "--batch", &stated->groups, x.shape[0]);
    learn(r, &x, "--m", &stated->m, x.shape[batched]);
    learn(r, &x, "--k", &stated->k, x.shape[batched + 1]);
    if (!stated->block)
        stated->block = mxjit_type_block(stated->weights);
    if (stated->k == 0 || stated->k % stated->block != 0)
        cli_refuse_tensor(&r->input, &x, "K must be a positive multiple of the block, %d",
                          stated->block);
    stated->x = cli_type_of(&x);
    r->call.x = x.data;
}

/* Takes codes and their scales, with a matrix for each group if the op has groups. */
static mxjit_tensor take_matrices(reader *r, const char *name, const char *scales_name, int64_t k,
                                  cli_weights *weights) {
    cli_problem_settings *stated = &r->stated;
    int rows = stated->op != MXJIT_GEMM; /* which dimension they are */
    mxjit_tensor w = cli_take_tensor(&r->input, name, CLI_LIST("U8"));
    int64_t row_bytes = (int64_t)cli_bytes(stated->weights, k);
    if (w.rank != rows + 2 || w.bytes == 0 || w.shape[rows + 1] != row_bytes)
        cli_refuse_tensor(&r->input, &w, "%s with K = %" PRId64 " needs [%sN, %" PRId64 "], N > 0",
                          mxjit_type_name(stated->weights), k, rows ? "groups, " : "", row_bytes);
    if (rows)
        learn(r, &w, "the number of groups", &stated->groups, w.shape[0]);
    weights->codes = w.data;

    const char *own_dtype = cli_has_float_scales(stated->weights) ? "F8_E4M3" : "F8_E8M0";
    mxjit_tensor scales = cli_take_tensor(&r->input, scales_name, CLI_LIST("U8", own_dtype));
    int64_t blocks = k / stated->block;
    if (scales.rank != w.rank || scales.shape[0] != w.shape[0] ||
        scales.shape[rows] != w.shape[rows] || scales.shape[rows + 1] != blocks)
        cli_refuse_tensor(&r->input, &scales,
                          "blocks of %d (--block) need [%s%" PRId64 ", %" PRId64 "]", stated->block,
                          rows ? "groups, " : "", w.shape[rows], blocks);
    weights->scales = scales.data;
    return w;
}

/* The rows of weights that make one column of the result. */
static int rows_per_column(const reader *r) {
    mxjit_problem problem = cli_problem(&r->stated);
    return mx_is_gated(&problem) ? 2 : 1;
}

/* ---- A product, or a batch of them ---- */

static void take_global_scale(reader *r, int64_t rows) {
    cli_problem_settings *stated = &r->stated;
    int given = stated->global_scale;
    stated->global_scale = MXJIT_GLOBAL_SCALE_NONE;
    bool asked = given != CLI_UNSET && given != MXJIT_GLOBAL_SCALE_NONE;
    if (!asked && !has(r, "w_global_scale"))
        return;
    mxjit_tensor scale = cli_take_tensor(&r->input, "w_global_scale", CLI_LIST("F32"));
    int64_t count = scale.rank == 0 ? 1 : scale.shape[0];
    bool is_half =
        count == 2 && rows_per_column(r) == 2 && (rows > 2 || given == MXJIT_GLOBAL_SCALE_HALF);
    if (scale.rank > 1 || (count != 1 && count != rows && !is_half))
        cli_refuse_tensor(&r->input, &scale, "its shape must be [1] or [%" PRId64 "]", rows);
    stated->global_scale = count == 1 ? MXJIT_GLOBAL_SCALE_TENSOR
                           : is_half  ? MXJIT_GLOBAL_SCALE_HALF
                                      : MXJIT_GLOBAL_SCALE_COLUMN;
    if (given != CLI_UNSET && given != stated->global_scale && !(asked && rows == 1))
        cli_refuse_tensor(&r->input, &scale, "--global-scale says otherwise");
    r->call.products[0].global_scale = scale.data;
}

static void take_product(reader *r) {
    cli_call *call = &r->call;
    mxjit_tensor w = take_matrices(r, "w", "w_scale", r->stated.k, call->products);
    int64_t rows = w.shape[w.rank - 2];
    if (rows % rows_per_column(r) != 0)
        cli_refuse_tensor(&r->input, &w, "with a gate it needs an even number of rows");
    learn(r, &w, "--n", &r->stated.n, rows / rows_per_column(r));
    take_global_scale(r, rows);
    call->problem = cli_problem(&r->stated);
    if (r->stated.bias || has(r, "bias")) {
        mxjit_tensor bias = cli_take_tensor(&r->input, "bias", FLOATS);
        if (bias.rank != 1 || bias.shape[0] != rows)
            cli_refuse_tensor(&r->input, &bias, "its shape must be [%" PRId64 "]", rows);
        call->problem.bias = cli_type_of(&bias);
        call->products[0].bias = bias.data;
    }
    static const float one = 1;
    bool has_x_scale = cli_extents_of(&call->problem, 0).x_global_scales;
    if (has_x_scale)
        call->products[0].x_global_scale = cli_take_x_global_scale(&r->input) ?: &one;
    cli_note_unused(&r->input, CLI_LIST("x", "w", "w_scale", "w_global_scale", "bias",
                                        has_x_scale ? "x_global_scale" : NULL));
}

/* ---- A layer of experts ---- */

/* `count` floats as f32, from a tensor with a row for each expert. If it is missing they are all
 * `otherwise`. */
static const float *take_terms(reader *r, const char *name, int64_t count, float otherwise) {
    if (count == 0)
        return NULL;
    float *terms = cli_call_own(&r->call, cli_allocate((size_t)count, sizeof *terms));
    for (int64_t i = 0; i < count; i++)
        terms[i] = otherwise;
    if (!has(r, name))
        return terms;
    mxjit_tensor tensor = cli_take_tensor(&r->input, name, FLOATS);
    mxjit_type type = cli_type_of(&tensor);
    int64_t experts = r->stated.groups;
    if (tensor.rank < 1 || tensor.shape[0] != experts || tensor.bytes != cli_bytes(type, count))
        cli_refuse_tensor(&r->input, &tensor, "its shape must be [%" PRId64 ", %" PRId64 "]",
                          experts, count / experts);
    cli_must(mxjit_host_convert(terms, MXJIT_F32, tensor.data, type, (size_t)count));
    return terms;
}

/* A kernel cannot refuse these. */
static const float *take_x_scales(reader *r, const char *name, int64_t count) {
    const float *scales = take_terms(r, name, count, 1);
    for (int64_t i = 0; i < count; i++) {
        if (isnormal(scales[i]) && scales[i] > 0)
            continue;
        mxjit_tensor tensor = cli_take_tensor(&r->input, name, FLOATS);
        cli_refuse_tensor(&r->input, &tensor, "each must be a positive, normal number");
    }
    return scales;
}

static void take_experts(reader *r) {
    cli_problem_settings *stated = &r->stated;
    mxjit_tensor w13 = take_matrices(r, "w13", "w13_scale", stated->k, &r->call.products[0]);
    mxjit_tensor w2 = cli_take_tensor(&r->input, "w2", CLI_LIST("U8"));
    int64_t rows = w13.shape[1];
    if (stated->gate == CLI_UNSET && w2.shape[2] == (int64_t)cli_bytes(stated->weights, rows))
        stated->gate = MXJIT_GATE_NONE;
    int halves = rows_per_column(r);
    if (rows % ((int64_t)halves * stated->block) != 0)
        cli_refuse_tensor(&r->input, &w13, "an expert's rows must be a multiple of %d",
                          halves * stated->block);
    learn(r, &w13, "--n", &stated->n, rows / halves);
    take_matrices(r, "w2", "w2_scale", stated->n, &r->call.products[1]);
    if (w2.shape[1] != stated->k)
        cli_refuse_tensor(&r->input, &w2, "x needs %" PRId64 " rows in each expert", stated->k);
}

static void take_routing(reader *r) {
    mxjit_tensor ids, weights;
    cli_take_routing(&r->input, r->stated.m, &ids, &weights);
    learn(r, &ids, "--top-k", &r->stated.top_k, ids.shape[1]);
    r->call.topk_ids = ids.data;
    r->call.topk_weights = weights.data;
    if (!has(r, "expert_map"))
        return;
    mxjit_tensor map = cli_take_tensor(&r->input, "expert_map", CLI_LIST("I32"));
    if (map.rank != 1 || map.shape[0] == 0)
        cli_refuse_tensor(&r->input, &map, "its shape must be [experts of all ranks]");
    r->call.expert_map = map.data;
    r->call.expert_map_count = map.shape[0];
}

/* w13's global scale tells the kind. Without it, w2's is one for each expert. */
static void learn_kind_of_global_scale(reader *r) {
    int given = r->stated.global_scale;
    bool of_w13 = has(r, "w13_global_scale"), of_w2 = has(r, "w2_global_scale");
    mxjit_global_scale kind = MXJIT_GLOBAL_SCALE_NONE;
    if (of_w13 || of_w2 || (given != CLI_UNSET && given != MXJIT_GLOBAL_SCALE_NONE)) {
        const char *name = of_w2 && !of_w13 ? "w2_global_scale" : "w13_global_scale";
        mxjit_tensor scale = cli_take_tensor(&r->input, name, FLOATS);
        int64_t each = of_w13 && scale.rank >= 2 ? scale.shape[1] : 1;
        kind = each == 1   ? MXJIT_GLOBAL_SCALE_TENSOR
               : each == 2 ? MXJIT_GLOBAL_SCALE_HALF
                           : MXJIT_GLOBAL_SCALE_COLUMN;
        if (given != CLI_UNSET && given != (int)kind)
            cli_refuse_tensor(&r->input, &scale, "--global-scale says otherwise");
    }
    r->stated.global_scale = (int)kind;
}

static void take_layer(reader *r) {
    static const char *const names[][3] = {{"w13_bias", "w13_global_scale", "x_global_scale"},
                                           {"w2_bias", "w2_global_scale", "h_global_scale"}};
    take_experts(r);
    take_routing(r);
    learn_kind_of_global_scale(r);
    mxjit_problem *problem = &r->call.problem;
    *problem = cli_problem(&r->stated);
    problem->bias = has(r, "w13_bias") || has(r, "w2_bias") ? MXJIT_F32 : MXJIT_NONE;
    if (r->stated.bias && !problem->bias)
        cli_fail("%s has no tensor 'w13_bias' or 'w2_bias' for --bias", r->input.path);
    for (int i = 0; i < MX_MAX_PRODUCTS; i++) {
        cli_extents extents = cli_extents_of(problem, i);
        cli_weights *weights = &r->call.products[i];
        weights->bias = take_terms(r, names[i][0], extents.biases, 0);
        weights->global_scale = take_terms(r, names[i][1], extents.global_scales, 1);
        weights->x_global_scale = take_x_scales(r, names[i][2], extents.x_global_scales);
    }
    bool has_x_scales = r->call.products[0].x_global_scale != NULL;
    cli_note_unused(&r->input,
                    CLI_LIST("x", "w13", "w13_scale", "w2", "w2_scale", "topk_ids", "topk_weights",
                             "expert_map", names[0][0], names[0][1], names[1][0], names[1][1],
                             has_x_scales ? names[0][2] : NULL, names[1][2]));
}

cli_call cli_call_from_file(const cli_problem_settings *settings, const char *path) {
    reader r = {.input.path = path, .stated = *settings};
    cli_must(mxjit_safetensors_open(path, &r.input.file));
    take_x(&r);
    (settings->op == MXJIT_MOE ? take_layer : take_product)(&r);
    r.call.file = r.input.file;
    r.call.m = r.stated.m;
    return r.call;
}

void cli_call_save(const cli_call *call, const char *path) {
    const mxjit_problem *problem = &call->problem;
    bool batched = problem->op == MXJIT_BMM;
    int64_t shape[] = {batched ? problem->groups : 1, call->m, mx_y_columns(problem)};
    mxjit_tensor y = {.size = sizeof y,
                      .name = "y",
                      .dtype = cli_dtype_of(problem->y),
                      .rank = 2 + batched,
                      .data = call->y,
                      .bytes = cli_bytes(problem->y, shape[0] * shape[1] * shape[2])};
    memcpy(y.shape, &shape[!batched], (size_t)y.rank * sizeof *shape);
    cli_must(mxjit_safetensors_write(path, &y, 1));
}
