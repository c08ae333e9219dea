/* A call of one layer of a checkpoint, on the user's x. */
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "cli/common/data.h"
#include "cli/common/tensors.h"
#include "cli/run/call.h"

static mxjit_status note_matrix(void *context, const mxjit_stored_matrix *matrix) {
    *(mxjit_stored_matrix *)context = *matrix;
    return MXJIT_OK;
}

/* AWQ divides the columns of the weights by a scale, so x must be multiplied by it. */
static void scale_input(cli_call *call) {
    mxjit_stored_matrix matrix;
    cli_must(mxjit_checkpoint_matrices(call->checkpoint, call->layer, note_matrix, &matrix));
    if (!matrix.input_scale)
        return;
    mxjit_type type = call->problem.x;
    size_t k = (size_t)call->problem.k, count = (size_t)call->m * k;
    float *values = cli_allocate(count + k, sizeof *values), *scale = values + count;
    cli_must(mxjit_host_convert(values, MXJIT_F32, call->x, type, count));
    cli_must(mxjit_host_convert(scale, MXJIT_F32, matrix.input_scale, matrix.input_scale_type, k));
    for (size_t i = 0; i < count; i++)
        values[i] *= scale[i % k];
    void *scaled = cli_call_own(call, cli_allocate(count, (size_t)mxjit_type_bits(type) / 8));
    cli_must(mxjit_host_convert(scaled, type, values, MXJIT_F32, count));
    call->x = scaled;
    free(values);
}

cli_call cli_call_from_model(const cli_model_settings *model, const cli_problem_settings *settings,
                             const char *path) {
    cli_input input = {.path = path};
    cli_must(mxjit_safetensors_open(path, &input.file));
    mxjit_tensor x = cli_take_tensor(&input, "x", CLI_LIST("BF16", "F16"));
    cli_model_settings typed = *model;
    typed.x = cli_type_of(&x);
    if (model->x && model->x != typed.x)
        cli_refuse_tensor(&input, &x, "--dtype says otherwise");
    cli_call call = {.problem.size = sizeof call.problem,
                     .x = x.data,
                     .file = input.file,
                     .checkpoint = cli_open_model(&typed, settings),
                     .layer = model->layer};
    cli_must(mxjit_checkpoint_problem(call.checkpoint, call.layer, &call.problem));
    if (settings->op && settings->op != call.problem.op)
        cli_bad_usage("--op is %s, and %s is not", cli_op_name(settings->op), call.layer);
    bool batched = call.problem.op == MXJIT_BMM;
    if (batched &&
        (x.rank != 3 || x.shape[0] != call.problem.groups || x.shape[2] != call.problem.k))
        cli_refuse_tensor(&input, &x, "%s takes [%d, M, %" PRId64 "]", call.layer,
                          call.problem.groups, call.problem.k);
    if (!batched && (x.rank != 2 || x.shape[1] != call.problem.k))
        cli_refuse_tensor(&input, &x, "%s takes [M, %" PRId64 "]", call.layer, call.problem.k);
    call.m = x.shape[batched];
    if (call.problem.op == MXJIT_GEMM)
        scale_input(&call);
    cli_serve_only(&call.problem, call.m);
    bool routed = call.problem.op == MXJIT_MOE;
    if (routed) {
        mxjit_tensor ids, weights;
        cli_take_routing(&input, call.m, &ids, &weights);
        call.problem.top_k = (int32_t)ids.shape[1];
        call.topk_ids = ids.data;
        call.topk_weights = weights.data;
    }
    cli_note_unused(&input, routed ? CLI_LIST("x", "topk_ids", "topk_weights") : CLI_LIST("x"));
    return call;
}

static void copy_rows(const void *to, int64_t first, const void *from, int64_t stride, int64_t rows,
                      int64_t width) {
    for (int64_t row = 0; row < rows; row++)
        memcpy((char *)to + (first + row) * width, (const char *)from + row * stride,
               (size_t)width);
}

static mxjit_status place_matrix(void *context, const mxjit_stored_matrix *matrix) {
    const cli_call *call = context;
    const mxjit_problem *problem = &call->problem;
    const cli_weights *to = &call->products[matrix->product];
    int64_t rows_each = cli_extents_of(problem, matrix->product).rows / problem->groups;
    int64_t first = matrix->expert * rows_each + matrix->row;
    copy_rows(to->codes, first, matrix->codes, matrix->codes_stride, matrix->rows,
              (int64_t)cli_bytes(problem->weights, matrix->columns));
    copy_rows(to->scales, first, matrix->scales, matrix->scales_stride, matrix->rows,
              matrix->columns / problem->block);
    bool own_terms = problem->op != MXJIT_BMM; /* the matrices of a batch share theirs */
    if (to->global_scale)
        copy_rows(to->global_scale, own_terms ? first : 0, &matrix->global_scale, 0, matrix->rows,
                  sizeof(float));
    if (to->x_global_scale) {
        float *shared = (float *)to->x_global_scale + (own_terms ? matrix->expert : 0);
        *shared = fmaxf(*shared, matrix->x_global_scale);
    }
    if (!matrix->bias)
        return MXJIT_OK;
    return mxjit_host_convert((float *)to->bias + first, MXJIT_F32, matrix->bias, matrix->bias_type,
                              (size_t)matrix->rows);
}

static void *zeros(cli_call *call, size_t bytes) {
    return bytes ? cli_call_own(call, cli_allocate(bytes, 1)) : NULL;
}

/* Each row gets its own matrix's global scale, so the check does not trust how loading fused them.
 */
void cli_call_gather(cli_call *call) {
    mxjit_problem *problem = &call->problem;
    if (problem->global_scale)
        problem->global_scale = MXJIT_GLOBAL_SCALE_COLUMN;
    for (int i = 0; i < cli_product_count(problem); i++) {
        cli_extents extents = cli_extents_of(problem, i);
        cli_weights *weights = &call->products[i];
        weights->codes = zeros(call, cli_bytes(problem->weights, extents.rows * extents.k));
        weights->scales = zeros(call, (size_t)(extents.rows * extents.k / problem->block));
        weights->global_scale = zeros(call, cli_bytes(MXJIT_F32, extents.global_scales));
        weights->bias = zeros(call, cli_bytes(MXJIT_F32, extents.biases));
        weights->x_global_scale = zeros(call, cli_bytes(MXJIT_F32, extents.x_global_scales));
    }
    cli_must(mxjit_checkpoint_matrices(call->checkpoint, call->layer, place_matrix, call));
}
