/* Loads a linear layer of a quantized Hugging Face model, and runs it on a row of ones:
 *
 *     checkpoint_layer DIR model.layers.0.self_attn.qkv_proj [--sim]
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <mxjit_files.h>

static void must(mxjit_status status) {
    if (status != MXJIT_OK) {
        (void)fprintf(stderr, "%s\n", mxjit_last_error());
        exit(1);
    }
}

static void *upload_ones(mxjit_device *device, size_t count) {
    void *memory;
    uint16_t *host = malloc(count * sizeof *host);
    if (!host)
        abort();
    for (size_t i = 0; i < count; i++)
        host[i] = 0x3F80; /* 1 in bf16 */
    must(mxjit_alloc(device, count * sizeof *host, &memory));
    must(mxjit_upload(device, memory, host, count * sizeof *host));
    free(host);
    return memory;
}

int main(int argc, char **argv) {
    if (argc < 3) {
        (void)fputs("usage: checkpoint_layer DIR LAYER [--sim]\n", stderr);
        return 2;
    }
    mxjit_device_options where = {.size = sizeof where};
    if (argc > 3 && strcmp(argv[3], "--sim") == 0)
        where.backend = MXJIT_BACKEND_SIM;
    mxjit_device *device;
    must(mxjit_device_open(&where, &device));

    /* The checkpoint states the problem. Layers with equal problems can share a plan. */
    mxjit_checkpoint_options options = {.size = sizeof options, .x = MXJIT_BF16, .y = MXJIT_F32};
    mxjit_checkpoint *checkpoint;
    mxjit_problem problem = {.size = sizeof problem};
    mxjit_plan *plan;
    must(mxjit_checkpoint_open(argv[1], &options, &checkpoint));
    must(mxjit_checkpoint_problem(checkpoint, argv[2], &problem));
    problem.max_m = 1;
    must(mxjit_plan_create(device, &problem, NULL, &plan));

    /* One call checks, fuses, uploads and repacks. */
    mxjit_layer layer = {.size = sizeof layer};
    must(mxjit_checkpoint_load(checkpoint, argv[2], plan, &layer));
    mxjit_checkpoint_close(checkpoint);

    void *x = upload_ones(device, (size_t)problem.k);
    mxjit_gemm_args gemm = {.size = sizeof gemm,
                            .m = 1,
                            .x = x,
                            .x_global_scale = layer.terms.x_global_scale,
                            .weights = layer.weights,
                            .global_scale = layer.terms.global_scale,
                            .bias = layer.terms.bias,
                            .workspace_bytes = mxjit_workspace_bytes(plan, 1)};
    must(mxjit_alloc(device, (size_t)problem.n * sizeof(float), &gemm.y));
    must(mxjit_alloc(device, gemm.workspace_bytes, &gemm.workspace));
    must(mxjit_gemm(plan, &gemm));

    float first;
    must(mxjit_synchronize(device, NULL));
    must(mxjit_download(device, &first, gemm.y, sizeof first));
    printf("%s weights, N=%lld K=%lld: y[0] = %g\n", mxjit_type_name(problem.weights),
           (long long)problem.n, (long long)problem.k, first);

    void *buffers[] = {x, gemm.y, gemm.workspace, layer.memory};
    for (size_t i = 0; i < sizeof buffers / sizeof *buffers; i++)
        mxjit_free(device, buffers[i]);
    mxjit_plan_destroy(plan);
    mxjit_device_close(device);
    return 0;
}
