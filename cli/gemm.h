/* One call of an op on host tensors: where they come from, and what becomes of them. */
#ifndef CLI_GEMM_H
#define CLI_GEMM_H

#include "cli/problem.h"
#include "mxjit_files.h"
#include "mxjit_host.h"
#include "runtime/groups.h"

enum { CLI_MAX_OWNED = 16 };

/* What goes with one product. Whatever the problem lacks is NULL. */
typedef struct {
    const void *codes;
    const void *scales;
    const float *global_scale;
    const void *bias;
    const float *x_global_scale;
} cli_weights;

typedef struct {
    mxjit_problem problem;
    int64_t m;
    const void *x;
    cli_weights products[MX_MAX_PRODUCTS];
    const int32_t *topk_ids;
    const float *topk_weights;
    const int32_t *expert_map;
    int64_t expert_map_count;
    void *y;
    mxjit_safetensors *file; /* if set, it holds the inputs that are not owned */
    void *owned[CLI_MAX_OWNED];
    int owned_count;
} cli_gemm;

/* The extents of one product's weights, and how many biases and global scales it has. */
typedef struct {
    int64_t rows; /* of all the groups */
    int64_t k;
    int64_t biases;
    int64_t global_scales;
    int64_t x_global_scales;
} cli_extents;

cli_extents cli_extents_of(const mxjit_problem *problem, int product);

/* Both state the problem. The second finds the inputs too; the first leaves them to
 * cli_gemm_generate, so that planning can refuse a problem before it takes any memory. */
cli_gemm cli_gemm_from_settings(const cli_problem_settings *settings);
cli_gemm cli_gemm_from_file(const cli_problem_settings *settings, const char *path);

void cli_gemm_generate(cli_gemm *gemm, int64_t seed);

/* Memory from malloc, which cli_gemm_free will free. */
void *cli_gemm_own(cli_gemm *gemm, void *memory);

/* Uploads, repacks, multiplies, and downloads y. */
void cli_gemm_compute(cli_gemm *gemm, mxjit_device *device, const mxjit_plan *plan);

mxjit_status cli_gemm_check(const cli_gemm *gemm, mxjit_check_report *report);
void cli_gemm_save(const cli_gemm *gemm, const char *path);
void cli_gemm_free(cli_gemm *gemm);

/* Repacks the weights of the problem's products from the host into `packed`, and waits. */
mxjit_weights cli_repack(mxjit_device *device, const mxjit_plan *plan, const mxjit_problem *problem,
                         const cli_weights products[], void *packed);

#endif
