/* The least that it takes to multiply: plan, repack, launch. `minimal --sim` needs no GPU. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <mxjit.h>

enum { M = 4, N = 64, K = 128 };

static void must(mxjit_status status) {
    if (status != MXJIT_OK) {
        (void)fprintf(stderr, "%s\n", mxjit_last_error());
        exit(1);
    }
}

/* Device memory in which every byte is `byte`. A real program has tensors of its own. */
static void *filled(mxjit_device *device, int byte, size_t bytes) {
    void *memory, *host = malloc(bytes);
    if (!host)
        abort();
    must(mxjit_alloc(device, bytes, &memory));
    must(mxjit_upload(device, memory, memset(host, byte, bytes), bytes));
    free(host);
    return memory;
}

int main(int argc, char **argv) {
    mxjit_device_options where = {.size = sizeof where};
    if (argc > 1 && strcmp(argv[1], "--sim") == 0)
        where.backend = MXJIT_BACKEND_SIM;
    mxjit_device *device;
    must(mxjit_device_open(&where, &device));
    void *x = filled(device, 0x3F, M * K * 2);      /* bf16 0x3F3F is 191/256 */
    void *codes = filled(device, 0x55, N * K / 2);  /* code 5 is 3 */
    void *scales = filled(device, 128, N * K / 32); /* byte 128 is 2 */
    void *y = filled(device, 0xFF, M * N * sizeof(float));

    /* Plan once. This compiles, or reads the cache. */
    mxjit_problem problem = {
        .size = sizeof problem, .weights = MXJIT_MXFP4, .y = MXJIT_F32, .n = N, .k = K, .max_m = M};
    mxjit_plan *plan;
    must(mxjit_plan_create(device, &problem, NULL, &plan));

    /* Repack the weights once. */
    mxjit_repack_args repack = {.size = sizeof repack, .codes = codes, .scales = scales};
    repack.packed_bytes = mxjit_packed_bytes(plan);
    must(mxjit_alloc(device, repack.packed_bytes, &repack.packed));
    mxjit_weights weights;
    must(mxjit_repack(plan, &repack, &weights));

    /* Launch as often as you like, with any M that was planned. */
    mxjit_gemm_args gemm = {.size = sizeof gemm, .m = M, .x = x, .weights = weights, .y = y};
    gemm.workspace_bytes = mxjit_workspace_bytes(plan, M);
    must(mxjit_alloc(device, gemm.workspace_bytes, &gemm.workspace));
    must(mxjit_gemm(plan, &gemm));

    float result[M][N];
    must(mxjit_synchronize(device, NULL));
    must(mxjit_download(device, result, y, sizeof result));
    printf("y[0][0] = %g, and %d * 191/256 * 3 * 2 = %g\n", result[0][0], K, K * 191.0 / 256 * 6);

    void *buffers[] = {x, codes, scales, y, repack.packed, gemm.workspace};
    for (size_t i = 0; i < sizeof buffers / sizeof *buffers; i++)
        mxjit_free(device, buffers[i]);
    mxjit_plan_destroy(plan);
    mxjit_device_close(device);
    return 0;
}
