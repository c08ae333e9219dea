/* One GEMM on host tensors: where they come from, and what becomes of them. */
#ifndef CLI_GEMM_H
#define CLI_GEMM_H

#include "cli/problem.h"
#include "mxjit_files.h"
#include "mxjit_host.h"

typedef struct {
    mxjit_problem problem;
    int64_t m;
    const void *x;
    const void *codes;
    const void *scales;
    const float *global_scale; /* NULL if the problem has none; so are the next two */
    const float *x_global_scale;
    const void *bias;
    void *y;
    mxjit_safetensors *file; /* if set, it owns the inputs */
} cli_gemm;

/* Both state the problem. The second finds the inputs too; the first leaves them to
 * cli_gemm_generate, so that planning can refuse a problem before it takes any memory. */
cli_gemm cli_gemm_from_settings(const cli_problem_settings *settings);
cli_gemm cli_gemm_from_file(const cli_problem_settings *settings, const char *path);

void cli_gemm_generate(cli_gemm *gemm, int64_t seed);

/* Uploads, repacks, multiplies, and downloads y. */
void cli_gemm_compute(cli_gemm *gemm, mxjit_device *device, const mxjit_plan *plan);

mxjit_status cli_gemm_check(const cli_gemm *gemm, mxjit_check_report *report);
void cli_gemm_save(const cli_gemm *gemm, const char *path);
void cli_gemm_free(cli_gemm *gemm);

/* Repacks the problem's weights from the host into `packed`, and waits. */
mxjit_weights cli_repack(mxjit_device *device, const mxjit_plan *plan, const mxjit_problem *problem,
                         const void *codes, const void *scales, void *packed);

#endif
