/* One call of an op on host tensors: where they come from, and what becomes of them. */
#ifndef MX_CLI_RUN_CALL_H
#define MX_CLI_RUN_CALL_H

#include "cli/common/model.h"
#include "mxjit_host.h"
#include "runtime/problem/groups.h"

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
    mxjit_safetensors *file;      /* if set, it holds the inputs that are not owned */
    mxjit_checkpoint *checkpoint; /* if set, the device gets its weights from this layer */
    const char *layer;
    void *owned[CLI_MAX_OWNED];
    int owned_count;
} cli_call;

/* The extents of one product's weights, and how many biases and global scales it has. */
typedef struct {
    int64_t rows; /* of all the groups */
    int64_t k;
    int64_t biases;
    int64_t global_scales;
    int64_t x_global_scales;
} cli_extents;

cli_extents cli_extents_of(const mxjit_problem *problem, int product);
int cli_product_count(const mxjit_problem *problem);
int64_t cli_call_rows(const cli_call *call); /* of x, in all the matrices of a batch */

/* Each states the problem. The last two find the inputs too; the first leaves them to
 * cli_call_generate, so that planning can refuse a problem before it takes any memory. */
cli_call cli_call_from_settings(const cli_problem_settings *settings);
cli_call cli_call_from_file(const cli_problem_settings *settings, const char *path);
cli_call cli_call_from_model(const cli_model_settings *model, const cli_problem_settings *settings,
                             const char *path);

void cli_call_generate(cli_call *call, int64_t seed);

/* Copies a checkpoint's layer into `products` for the check, and restates the problem to suit. */
void cli_call_gather(cli_call *call);

/* Memory from malloc, which cli_call_free will free. */
void *cli_call_own(cli_call *call, void *memory);

/* Uploads, repacks, multiplies, and downloads y. */
void cli_call_compute(cli_call *call, mxjit_device *device, const mxjit_plan *plan);

mxjit_status cli_call_check(const cli_call *call, mxjit_check_report *report);
void cli_call_save(const cli_call *call, const char *path);
void cli_call_free(cli_call *call);

/* Repacks the weights of the problem's products from the host into `packed`, and waits. */
mxjit_weights cli_repack(mxjit_device *device, const mxjit_plan *plan, const mxjit_problem *problem,
                         const cli_weights products[], void *packed);

#endif
