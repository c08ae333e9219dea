/* A call of one layer of a checkpoint, on the user's x. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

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
    mxjit_operand *x = cli_find_operand(call->operands, "x");
    mxjit_type type = call->problem.x;
    size_t k = (size_t)call->problem.k, count = (size_t)call->m * k;
    float *values = cli_allocate(count + k, sizeof *values), *scale = values + count;
    cli_must(mxjit_host_convert(values, MXJIT_F32, x->data, type, count));
    cli_must(mxjit_host_convert(scale, MXJIT_F32, matrix.input_scale, matrix.input_scale_type, k));
    for (size_t i = 0; i < count; i++)
        values[i] *= scale[i % k];
    cli_must(mxjit_host_convert(cli_call_allocate(call, x), type, values, MXJIT_F32, count));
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
                     .input = input,
                     .checkpoint = cli_open_model(&typed, settings),
                     .layer = model->layer};
    cli_must(mxjit_checkpoint_problem(call.checkpoint, call.layer, &call.problem));
    if (settings->op && settings->op != call.problem.op)
        cli_bad_usage("--op is %s, and %s is not", cli_op_name(settings->op), call.layer);
    if (settings->activation && call.problem.op != MXJIT_MOE)
        cli_bad_usage("with a model, --activation is that of experts, and %s has none", call.layer);
    call.m = x.rank > 1 ? x.shape[x.rank - 2] : 1;
    cli_serve_only(&call.problem, call.m);
    if (call.problem.op == MXJIT_MOE)
        call.problem.top_k = (int32_t)cli_take_ids(&input).shape[1];
    cli_call_read(&call, MXJIT_ROLE_INPUT);
    if (call.problem.op == MXJIT_GEMM)
        scale_input(&call);
    return call;
}

static void copy_rows(const void *to, int64_t first, const void *from, int64_t stride, int64_t rows,
                      int64_t width) {
    for (int64_t row = 0; row < rows; row++)
        memcpy((char *)to + (first + row) * width, (const char *)from + row * stride,
               (size_t)width);
}

static void *data_of(cli_call *call, const mxjit_stored_matrix *matrix, const char *name) {
    char full[32];
    snprintf(full, sizeof full, "%s%s", matrix->product ? "w2_" : "", name);
    const mxjit_operand *operand = cli_find_operand(call->operands, full);
    return operand ? operand->data : NULL;
}

static mxjit_status place_matrix(void *context, const mxjit_stored_matrix *matrix) {
    cli_call *call = context;
    const mxjit_problem *problem = &call->problem;
    const mxjit_operand *codes =
        cli_find_operand(call->operands, matrix->product ? "w2_codes" : "codes");
    int64_t first = matrix->expert * codes->shape[codes->rank - 2] + matrix->row;
    copy_rows(codes->data, first, matrix->codes, matrix->codes_stride, matrix->rows,
              codes->shape[codes->rank - 1]);
    copy_rows(data_of(call, matrix, "scales"), first, matrix->scales, matrix->scales_stride,
              matrix->rows, matrix->columns / problem->block);
    bool own_terms = problem->op != MXJIT_BMM; /* the matrices of a batch share theirs */
    float *global_scale = data_of(call, matrix, "global_scale"),
          *bias = data_of(call, matrix, "bias");
    float *x_global_scale = data_of(call, matrix, "x_global_scale");
    if (global_scale)
        copy_rows(global_scale, own_terms ? first : 0, &matrix->global_scale, 0, matrix->rows,
                  sizeof(float));
    if (x_global_scale) {
        float *shared = x_global_scale + (own_terms ? matrix->expert : 0);
        *shared = fmaxf(*shared, matrix->x_global_scale);
    }
    if (!matrix->bias)
        return MXJIT_OK;
    return mxjit_host_convert(bias + first, MXJIT_F32, matrix->bias, matrix->bias_type,
                              (size_t)matrix->rows);
}

/* Each row gets its own matrix's global scale, so the check does not trust how loading fused
 * them. */
void cli_call_gather(cli_call *call) {
    if (call->problem.global_scale)
        call->problem.global_scale = MXJIT_GLOBAL_SCALE_COLUMN;
    mxjit_operand restated[MXJIT_MAX_OPERANDS];
    cli_must(mxjit_problem_operands(&call->problem, call->m, restated));
    for (int i = 0; restated[i].name; i++)
        if (restated[i].role & (MXJIT_ROLE_MATRIX | MXJIT_ROLE_TERM)) {
            call->operands[i] = restated[i];
            cli_call_allocate(call, &call->operands[i]);
        }
    cli_must(mxjit_checkpoint_matrices(call->checkpoint, call->layer, place_matrix, call));
}
