/* Quantizes a weight matrix of a real model, multiplies by it, and checks the product.
 *
 *     linear_layer FILE TENSOR [--transposed] [--sim] [FORMAT]
 *
 * The tensor is [N, K], or [K, N] with --transposed, as in GPT-2's Conv1D layers:
 *
 *     linear_layer model.safetensors h.0.mlp.c_fc.weight --transposed nvfp4
 */
#include <inttypes.h>
#include <math.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <mxjit.h>
#include <mxjit_files.h>
#include <mxjit_host.h>

enum { M = 16 };

/* The operands, on the host. */
typedef struct {
    mxjit_problem problem;
    void *codes, *scales, *x, *y;
    size_t codes_bytes, scales_bytes, x_bytes, y_bytes;
    float global_scale;
} layer;

static _Noreturn void fail(const char *why) {
    (void)fprintf(stderr, "linear_layer: %s\n", why);
    exit(1);
}

static void must(mxjit_status status) {
    if (status != MXJIT_OK)
        fail(mxjit_last_error());
}

static void *allocate(size_t bytes) {
    void *memory = malloc(bytes);
    if (!memory)
        fail("out of memory");
    return memory;
}

/* Returns the matrix as f32 [N, K], and tells the problem its sizes. */
static float *read_weights(const char *path, const char *name, bool transposed,
                           mxjit_problem *problem) {
    mxjit_safetensors *file;
    mxjit_tensor tensor = {.size = sizeof tensor};
    must(mxjit_safetensors_open(path, &file));
    must(mxjit_safetensors_find(file, name, &tensor));
    mxjit_type type = strcmp(tensor.dtype, "F32") == 0    ? MXJIT_F32
                      : strcmp(tensor.dtype, "BF16") == 0 ? MXJIT_BF16
                      : strcmp(tensor.dtype, "F16") == 0  ? MXJIT_F16
                                                          : MXJIT_NONE;
    if (type == MXJIT_NONE || tensor.rank != 2 || tensor.bytes == 0)
        fail("the tensor must be a matrix of F32, BF16 or F16");
    int64_t n = problem->n = tensor.shape[transposed];
    int64_t k = problem->k = tensor.shape[!transposed];
    float *stored = allocate(n * k * sizeof(float));
    must(mxjit_host_convert(stored, MXJIT_F32, tensor.data, type, n * k));
    mxjit_safetensors_close(file);
    if (!transposed)
        return stored;

    float *weights = allocate(n * k * sizeof(float));
    for (int64_t i = 0; i < n * k; i++)
        weights[i] = stored[i % k * n + i / k];
    free(stored);
    return weights;
}

static void quantize(layer *host, const float *weights) {
    mxjit_problem *problem = &host->problem;
    int64_t count = problem->n * problem->k;
    mxjit_quantize_args args = {.size = sizeof args,
                                .format = problem->weights,
                                .values_type = MXJIT_F32,
                                .rows = problem->n,
                                .columns = problem->k,
                                .values = weights};
    must(mxjit_host_global_scale(&args, &host->global_scale));
    if (host->global_scale != 1) { /* NVFP4 has one */
        args.global_scale = &host->global_scale;
        problem->global_scale = MXJIT_GLOBAL_SCALE_TENSOR;
    }
    host->codes_bytes = count * mxjit_type_bits(problem->weights) / 8;
    host->scales_bytes = count / mxjit_type_block(problem->weights);
    args.codes = host->codes = allocate(host->codes_bytes);
    args.scales = host->scales = allocate(host->scales_bytes);
    must(mxjit_host_quantize(&args));
}

/* Stands in for the activations of the layer before. */
static void make_activations(layer *host) {
    int64_t count = M * host->problem.k;
    host->x_bytes = count * sizeof(uint16_t);
    uint16_t *x = host->x = allocate(host->x_bytes);
    for (int64_t i = 0; i < count; i++) {
        float value = (float)sin((double)i * (double)i);
        must(mxjit_host_convert(&x[i], MXJIT_BF16, &value, MXJIT_F32, 1));
    }
    host->y_bytes = M * host->problem.n * sizeof(uint16_t);
    host->y = memset(allocate(host->y_bytes), 0xFF, host->y_bytes); /* NaN until it is computed */
}

static void *upload(mxjit_device *device, const void *data, size_t bytes) {
    void *memory;
    must(mxjit_alloc(device, bytes, &memory));
    must(mxjit_upload(device, memory, data, bytes));
    return memory;
}

static void multiply(mxjit_device *device, layer *host) {
    mxjit_plan *plan;
    must(mxjit_plan_create(device, &host->problem, NULL, &plan));
    void *codes = upload(device, host->codes, host->codes_bytes);
    void *scales = upload(device, host->scales, host->scales_bytes);
    void *global_scale = upload(device, &host->global_scale, sizeof(float));
    void *x = upload(device, host->x, host->x_bytes);
    void *y = upload(device, host->y, host->y_bytes);

    mxjit_repack_args repack = {.size = sizeof repack, .codes = codes, .scales = scales};
    repack.packed_bytes = mxjit_packed_bytes(plan);
    must(mxjit_alloc(device, repack.packed_bytes, &repack.packed));
    mxjit_weights weights;
    must(mxjit_repack(plan, &repack, &weights));

    mxjit_gemm_args gemm = {.size = sizeof gemm, .m = M, .x = x, .weights = weights, .y = y};
    gemm.global_scale = host->problem.global_scale ? global_scale : NULL;
    gemm.workspace_bytes = mxjit_workspace_bytes(plan, M);
    must(mxjit_alloc(device, gemm.workspace_bytes, &gemm.workspace));
    must(mxjit_gemm(plan, &gemm));
    must(mxjit_synchronize(device, NULL));
    must(mxjit_download(device, host->y, y, host->y_bytes));

    void *buffers[] = {codes, scales, global_scale, x, y, repack.packed, gemm.workspace};
    for (size_t i = 0; i < sizeof buffers / sizeof *buffers; i++)
        mxjit_free(device, buffers[i]);
    mxjit_plan_destroy(plan);
}

static void check(const layer *host) {
    const mxjit_problem *problem = &host->problem;
    mxjit_check_args args = {.size = sizeof args,
                             .m = M,
                             .x = host->x,
                             .codes = host->codes,
                             .scales = host->scales,
                             .global_scale = problem->global_scale ? &host->global_scale : NULL,
                             .y = host->y};
    mxjit_check_report report = {.size = sizeof report};
    must(mxjit_host_check(problem, &args, &report));
    printf("%s, M=%d N=%" PRId64 " K=%" PRId64 ": all %" PRId64
           " elements agree with the reference; the worst error is %.2g of its bound\n",
           mxjit_type_name(problem->weights), M, problem->n, problem->k, report.checked,
           report.worst);
}

int main(int argc, char **argv) {
    layer host = {.problem = {.size = sizeof(mxjit_problem), .weights = MXJIT_MXFP4, .max_m = M}};
    mxjit_device_options where = {.size = sizeof where};
    bool transposed = false;
    for (int i = 3; i < argc && host.problem.weights; i++) {
        if (strcmp(argv[i], "--transposed") == 0)
            transposed = true;
        else if (strcmp(argv[i], "--sim") == 0)
            where.backend = MXJIT_BACKEND_SIM;
        else
            host.problem.weights = mxjit_type_from_name(argv[i]);
    }
    if (argc < 3 || !host.problem.weights)
        fail("usage: linear_layer FILE TENSOR [--transposed] [--sim] [FORMAT]");

    float *weights = read_weights(argv[1], argv[2], transposed, &host.problem);
    quantize(&host, weights);
    make_activations(&host);
    mxjit_device *device;
    must(mxjit_device_open(&where, &device));
    multiply(device, &host);
    mxjit_device_close(device);
    check(&host);

    void *buffers[] = {weights, host.codes, host.scales, host.x, host.y};
    for (size_t i = 0; i < sizeof buffers / sizeof *buffers; i++)
        free(buffers[i]);
    return 0;
}
