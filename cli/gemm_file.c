/* The tensors of a GEMM in safetensors files. */
#include <inttypes.h>

#include "cli/data.h"
#include "cli/gemm.h"
#include "cli/tensors.h"

static void agree(const cli_input *input, const mxjit_tensor *tensor, const char *option,
                  int64_t given, int64_t found) {
    if (given != CLI_UNSET && given != found)
        cli_refuse_tensor(input, tensor, "%s is %" PRId64, option, given);
}

static void take_x(const cli_input *input, cli_problem_settings *stated, cli_gemm *gemm) {
    mxjit_tensor x = cli_take_tensor(input, "x", CLI_LIST("BF16", "F16"));
    if (x.rank != 2)
        cli_refuse_tensor(input, &x, "its shape must be [M, K]");
    agree(input, &x, "--m", stated->m, x.shape[0]);
    agree(input, &x, "--k", stated->k, x.shape[1]);
    int block = stated->block ? stated->block : mxjit_type_block(stated->weights);
    if (x.shape[1] == 0 || x.shape[1] % block != 0)
        cli_refuse_tensor(input, &x, "K must be a positive multiple of the block, %d", block);
    stated->x = cli_type_of(&x);
    stated->block = block;
    stated->m = x.shape[0];
    stated->k = x.shape[1];
    gemm->x = x.data;
}

static void take_weights(const cli_input *input, cli_problem_settings *stated, cli_gemm *gemm) {
    mxjit_tensor w = cli_take_tensor(input, "w", CLI_LIST("U8"));
    int64_t row_bytes = (int64_t)cli_bytes(stated->weights, stated->k);
    if (w.rank != 2 || w.shape[0] == 0 || w.shape[1] != row_bytes)
        cli_refuse_tensor(input, &w, "%s with K = %" PRId64 " needs [N, %" PRId64 "], N > 0",
                          mxjit_type_name(stated->weights), stated->k, row_bytes);
    agree(input, &w, "--n", stated->n, w.shape[0]);
    stated->n = w.shape[0];
    gemm->codes = w.data;

    const char *own_dtype = cli_has_float_scales(stated->weights) ? "F8_E4M3" : "F8_E8M0";
    mxjit_tensor scales = cli_take_tensor(input, "w_scale", CLI_LIST("U8", own_dtype));
    int64_t blocks = stated->k / stated->block;
    if (scales.rank != 2 || scales.shape[0] != stated->n || scales.shape[1] != blocks)
        cli_refuse_tensor(input, &scales, "blocks of %d (--block) need [%" PRId64 ", %" PRId64 "]",
                          stated->block, stated->n, blocks);
    gemm->scales = scales.data;
}

static void take_global_scale(const cli_input *input, cli_problem_settings *stated,
                              cli_gemm *gemm) {
    int given = stated->global_scale;
    stated->global_scale = MXJIT_GLOBAL_SCALE_NONE;
    bool asked = given != CLI_UNSET && given != MXJIT_GLOBAL_SCALE_NONE;
    if (!asked && !mxjit_safetensors_contains(input->file, "w_global_scale"))
        return;
    mxjit_tensor scale = cli_take_tensor(input, "w_global_scale", CLI_LIST("F32"));
    int64_t count = scale.rank == 0 ? 1 : scale.shape[0];
    if (scale.rank > 1 || (count != 1 && count != stated->n))
        cli_refuse_tensor(input, &scale, "its shape must be [1] or [%" PRId64 "]", stated->n);
    stated->global_scale = count == 1 ? MXJIT_GLOBAL_SCALE_TENSOR : MXJIT_GLOBAL_SCALE_COLUMN;
    if (given != CLI_UNSET && given != stated->global_scale && !(asked && stated->n == 1))
        cli_refuse_tensor(input, &scale, "--global-scale says otherwise");
    gemm->global_scale = scale.data;
}

static void take_bias(const cli_input *input, cli_gemm *gemm) {
    mxjit_tensor bias = cli_take_tensor(input, "bias", CLI_LIST("BF16", "F16", "F32"));
    if (bias.rank != 1 || bias.shape[0] != gemm->problem.n)
        cli_refuse_tensor(input, &bias, "its shape must be [%" PRId64 "]", gemm->problem.n);
    gemm->problem.bias = cli_type_of(&bias);
    gemm->bias = bias.data;
}

cli_gemm cli_gemm_from_file(const cli_problem_settings *settings, const char *path) {
    cli_input input = {.path = path};
    cli_must(mxjit_safetensors_open(path, &input.file));
    cli_gemm gemm = {.file = input.file};
    cli_problem_settings stated = *settings;
    take_x(&input, &stated, &gemm);
    take_weights(&input, &stated, &gemm);
    take_global_scale(&input, &stated, &gemm);
    gemm.problem = cli_problem(&stated);
    gemm.m = stated.m;
    if (stated.bias || mxjit_safetensors_contains(input.file, "bias"))
        take_bias(&input, &gemm);
    bool has_x_scale = gemm.problem.acts && cli_has_float_scales(gemm.problem.acts);
    if (has_x_scale) {
        static const float one = 1;
        const float *given = cli_take_x_global_scale(&input);
        gemm.x_global_scale = given ? given : &one;
    }
    cli_note_unused(&input, CLI_LIST("x", "w", "w_scale", "w_global_scale", "bias",
                                     has_x_scale ? "x_global_scale" : NULL));
    return gemm;
}

void cli_gemm_save(const cli_gemm *gemm, const char *path) {
    mxjit_tensor y = {.size = sizeof y,
                      .name = "y",
                      .dtype = cli_dtype_of(gemm->problem.y),
                      .rank = 2,
                      .shape = {gemm->m, gemm->problem.n},
                      .data = gemm->y,
                      .bytes = cli_bytes(gemm->problem.y, gemm->m * gemm->problem.n)};
    cli_must(mxjit_safetensors_write(path, &y, 1));
}
