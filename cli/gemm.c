/* Generating, computing and checking one GEMM. */
#include "cli/gemm.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "cli/console.h"
#include "cli/data.h"
#include "cli/device.h"

static int64_t global_scale_count(const mxjit_problem *problem) {
    return problem->global_scale == MXJIT_GLOBAL_SCALE_COLUMN ? problem->n : 1;
}

cli_gemm cli_gemm_from_settings(const cli_problem_settings *settings) {
    return (cli_gemm){.problem = cli_problem(settings), .m = settings->m};
}

void cli_gemm_generate(cli_gemm *gemm, int64_t seed) {
    const mxjit_problem *problem = &gemm->problem;
    void *values = cli_gaussian(MXJIT_BF16, problem->n * problem->k, seed, CLI_WEIGHTS);
    cli_quantized weights = cli_quantize(problem, values);
    free(values);
    gemm->codes = weights.codes;
    gemm->scales = weights.scales;
    gemm->x = cli_gaussian(problem->x, gemm->m * problem->k, seed, CLI_X);
    if (problem->acts && cli_has_float_scales(problem->acts)) {
        float *scale = cli_allocate(1, sizeof *scale);
        *scale = CLI_GAUSSIAN_GLOBAL_SCALE;
        gemm->x_global_scale = scale;
    }
    if (problem->bias)
        gemm->bias = cli_gaussian(problem->bias, problem->n, seed, CLI_BIAS);
    if (problem->global_scale) {
        int64_t count = global_scale_count(problem);
        float *scales = cli_gaussian(MXJIT_F32, count, seed, CLI_GLOBAL_SCALE);
        for (int64_t i = 0; i < count; i++)
            scales[i] = weights.global_scale * exp2f(scales[i] / 2);
        gemm->global_scale = scales;
    }
}

mxjit_weights cli_repack(mxjit_device *device, const mxjit_plan *plan, const mxjit_problem *problem,
                         const void *codes, const void *scales, void *packed) {
    int64_t count = problem->n * problem->k;
    void *device_codes = cli_upload(device, codes, cli_bytes(problem->weights, count));
    void *device_scales = cli_upload(device, scales, (size_t)(count / problem->block));
    mxjit_repack_args args = {.size = sizeof args,
                              .codes = device_codes,
                              .scales = device_scales,
                              .packed = packed,
                              .packed_bytes = mxjit_packed_bytes(plan)};
    mxjit_weights weights;
    cli_must(mxjit_repack(plan, &args, &weights));
    cli_must(mxjit_synchronize(device, NULL));
    mxjit_free(device, device_codes);
    mxjit_free(device, device_scales);
    return weights;
}

void cli_gemm_compute(cli_gemm *gemm, mxjit_device *device, const mxjit_plan *plan) {
    const mxjit_problem *problem = &gemm->problem;
    size_t y_bytes = cli_bytes(problem->y, gemm->m * problem->n);
    gemm->y = cli_allocate(y_bytes, 1);
    memset(gemm->y, 0xFF, y_bytes); /* NaN, so that no check passes what was never written */

    void *packed;
    cli_must(mxjit_alloc(device, mxjit_packed_bytes(plan), &packed));
    mxjit_gemm_args args = {.size = sizeof args, .m = gemm->m};
    args.weights = cli_repack(device, plan, problem, gemm->codes, gemm->scales, packed);
    args.x = cli_upload(device, gemm->x, cli_bytes(problem->x, gemm->m * problem->k));
    args.y = cli_upload(device, gemm->y, y_bytes);
    args.bias = cli_upload(device, gemm->bias, cli_bytes(problem->bias, problem->n));
    args.global_scale =
        cli_upload(device, gemm->global_scale, cli_bytes(MXJIT_F32, global_scale_count(problem)));
    args.x_global_scale = cli_upload(device, gemm->x_global_scale, sizeof(float));
    args.workspace_bytes = mxjit_workspace_bytes(plan, gemm->m);
    if (args.workspace_bytes > 0)
        cli_must(mxjit_alloc(device, args.workspace_bytes, &args.workspace));

    cli_must(mxjit_gemm(plan, &args));
    cli_must(mxjit_synchronize(device, NULL));
    if (y_bytes > 0)
        cli_must(mxjit_download(device, gemm->y, args.y, y_bytes));

    const void *buffers[] = {
        packed, args.x, args.y, args.bias, args.global_scale, args.x_global_scale, args.workspace};
    for (size_t i = 0; i < sizeof buffers / sizeof *buffers; i++)
        mxjit_free(device, (void *)buffers[i]);
}

mxjit_status cli_gemm_check(const cli_gemm *gemm, mxjit_check_report *report) {
    mxjit_check_args args = {.size = sizeof args,
                             .m = gemm->m,
                             .x = gemm->x,
                             .codes = gemm->codes,
                             .scales = gemm->scales,
                             .global_scale = gemm->global_scale,
                             .bias = gemm->bias,
                             .y = gemm->y,
                             .x_global_scale = gemm->x_global_scale};
    return mxjit_host_check(&gemm->problem, &args, report);
}

void cli_gemm_free(cli_gemm *gemm) {
    const void *inputs[] = {
        gemm->x, gemm->codes, gemm->scales, gemm->global_scale, gemm->x_global_scale, gemm->bias};
    for (size_t i = 0; !gemm->file && i < sizeof inputs / sizeof *inputs; i++)
        free((void *)inputs[i]);
    mxjit_safetensors_close(gemm->file);
    free(gemm->y);
}
