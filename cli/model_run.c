/* mxjit run --model: one layer of a checkpoint, on the user's x. */
#include <inttypes.h>
#include <stdlib.h>

#include "cli/data.h"
#include "cli/model.h"
#include "cli/tensors.h"

typedef struct {
    mxjit_problem problem;
    mxjit_tensor x;
    mxjit_tensor ids; /* these two only for experts */
    mxjit_tensor weights;
} job;

static job take_job(const cli_input *input, const mxjit_tensor *x,
                    const mxjit_checkpoint *checkpoint, const char *layer) {
    job j = {.problem.size = sizeof j.problem, .x = *x};
    cli_must(mxjit_checkpoint_problem(checkpoint, layer, &j.problem));
    if (x->rank != 2 || x->shape[1] != j.problem.k)
        cli_refuse_tensor(input, x, "%s takes [M, %" PRId64 "]", layer, j.problem.k);
    cli_serve_only(&j.problem, x->shape[0]);
    bool routed = j.problem.op == MXJIT_MOE;
    if (routed) {
        cli_take_routing(input, x->shape[0], &j.ids, &j.weights);
        j.problem.top_k = (int32_t)j.ids.shape[1];
    }
    cli_note_unused(input, routed ? CLI_LIST("x", "topk_ids", "topk_weights") : CLI_LIST("x"));
    return j;
}

/* Gives y, whose data the caller frees. */
static mxjit_tensor compute(const job *j, mxjit_device *device, const mxjit_plan *plan,
                            const mxjit_layer *layer) {
    bool routed = j->problem.op == MXJIT_MOE;
    int64_t m = j->x.shape[0], n = routed ? j->problem.k : j->problem.n;
    size_t y_bytes = cli_bytes(j->problem.y, m * n), spare_bytes = mxjit_workspace_bytes(plan, m);
    void *x = cli_upload(device, j->x.data, j->x.bytes), *y, *spare;
    void *ids = cli_upload(device, j->ids.data, j->ids.bytes);
    void *weights = cli_upload(device, j->weights.data, j->weights.bytes);
    cli_must(mxjit_alloc(device, y_bytes, &y));
    cli_must(mxjit_alloc(device, spare_bytes, &spare));
    mxjit_gemm_args linear = {.size = sizeof linear,
                              .m = m,
                              .x = x,
                              .weights = layer->weights,
                              .global_scale = layer->terms.global_scale,
                              .bias = layer->terms.bias,
                              .x_global_scale = layer->terms.x_global_scale,
                              .y = y,
                              .workspace = spare,
                              .workspace_bytes = spare_bytes};
    mxjit_moe_args experts = {.size = sizeof experts,
                              .m = m,
                              .x = x,
                              .topk_ids = ids,
                              .topk_weights = weights,
                              .weights = layer->weights,
                              .w13 = layer->terms,
                              .w2 = layer->w2_terms,
                              .y = y,
                              .workspace = spare,
                              .workspace_bytes = spare_bytes};
    cli_must(routed ? mxjit_moe(plan, &experts) : mxjit_gemm(plan, &linear));
    cli_must(mxjit_synchronize(device, NULL));
    void *result = cli_allocate(y_bytes, 1);
    cli_must(mxjit_download(device, result, y, y_bytes));
    void *buffers[] = {x, ids, weights, y, spare};
    for (size_t i = 0; i < sizeof buffers / sizeof *buffers; i++)
        mxjit_free(device, buffers[i]);
    return (mxjit_tensor){
        sizeof(mxjit_tensor), "y", cli_dtype_of(j->problem.y), 2, {m, n}, result, y_bytes};
}

static void report(const cli_layer_run *run, const job *j, const mxjit_device *device) {
    mxjit_device_info info = cli_describe_device(device);
    if (!run->json) {
        cli_print_layer(run->model->layer, 0, &j->problem);
        printf("device: %s (%s); kernels compiled: %" PRId64 "\n", info.name, info.target,
               info.compiled);
        return;
    }
    json_t *facts = json_pack("{s:s, s:s, s:I, s:s, s:I}",              //
                              "device", cli_backend_name(info.backend), //
                              "target", info.target,                    //
                              "compiled", (json_int_t)info.compiled,    //
                              "out", mxjit_type_name(j->problem.y),     //
                              "m", (json_int_t)j->x.shape[0]);
    json_object_update_new(facts, cli_describe_layer(run->model->layer, &j->problem));
    cli_print_json(facts);
}

int cli_run_layer(const cli_layer_run *run) {
    if (!run->model->folder || !run->model->layer || !run->input || !run->output)
        cli_bad_usage("running a layer needs --model, --layer, --input and --output");
    if (run->problem->weights || run->problem->m != CLI_UNSET)
        cli_bad_usage("the model and the input decide --weights and --m");
    cli_input input = {.path = run->input};
    cli_must(mxjit_safetensors_open(input.path, &input.file));
    mxjit_tensor x = cli_take_tensor(&input, "x", CLI_LIST("BF16", "F16"));
    cli_model_settings model = *run->model;
    model.x = cli_type_of(&x);
    mxjit_checkpoint *checkpoint = cli_open_model(&model, run->problem);
    job j = take_job(&input, &x, checkpoint, model.layer);

    mxjit_plan_options schedule = cli_plan_options(run->problem);
    mxjit_device *device = cli_open_device(run->device);
    mxjit_plan *plan;
    mxjit_layer layer = {.size = sizeof layer};
    cli_must(mxjit_plan_create(device, &j.problem, &schedule, &plan));
    cli_must(mxjit_checkpoint_load(checkpoint, model.layer, plan, &layer));
    mxjit_tensor y = compute(&j, device, plan, &layer);
    cli_must(mxjit_safetensors_write(run->output, &y, 1));
    report(run, &j, device);

    free((void *)y.data);
    mxjit_free(device, layer.memory);
    mxjit_plan_destroy(plan);
    mxjit_device_close(device);
    cli_free_plan_options(&schedule);
    mxjit_checkpoint_close(checkpoint);
    mxjit_safetensors_close(input.file);
    return CLI_DONE;
}
