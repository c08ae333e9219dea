/* The two products of latent attention's decoding, on token-major tensors, with both weights
 * derived from kv_b_proj. `bmm_heads --sim` needs no GPU. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <mxjit_bmm.h>

enum { TOKENS = 3, HEADS = 2, NOPE = 64, ROPE = 32, V = 32, RANK = 128 };

static void must(mxjit_status status) {
    if (status != MXJIT_OK) {
        (void)fprintf(stderr, "%s\n", mxjit_last_error());
        exit(1);
    }
}

static void *owned[8];
static int owned_count;

static void *allocate(mxjit_device *device, size_t bytes) {
    must(mxjit_alloc(device, bytes, &owned[owned_count]));
    return owned[owned_count++];
}

/* A real program has tensors of its own. */
static void *halves(mxjit_device *device, int count) {
    static uint16_t host[HEADS * (NOPE + V) * RANK];
    for (int i = 0; i < count; i++)
        host[i] = 0x3F00; /* 0.5 in bf16 */
    void *memory = allocate(device, count * sizeof *host);
    must(mxjit_upload(device, memory, host, count * sizeof *host));
    return memory;
}

static mxjit_plan *plan_heads(mxjit_device *device, int n, int k, mxjit_type y) {
    mxjit_problem problem = {.size = sizeof problem,
                             .op = MXJIT_BMM,
                             .weights = MXJIT_MXFP4,
                             .y = y,
                             .groups = HEADS,
                             .n = n,
                             .k = k,
                             .max_m = TOKENS};
    mxjit_plan *plan;
    must(mxjit_plan_create(device, &problem, NULL, &plan));
    return plan;
}

/* x is [TOKENS, HEADS, x_width], of which each head reads the start; y is [TOKENS, HEADS, n]. */
static void multiply(mxjit_device *device, const mxjit_plan *plan, mxjit_weights weights,
                     const void *x, int64_t x_width, void *y, int64_t n) {
    mxjit_bmm_args args = {.size = sizeof args,
                           .m = TOKENS,
                           .weights = weights,
                           .x = x,
                           .x_stride = HEADS * x_width,
                           .x_batch_stride = x_width,
                           .y = y,
                           .y_stride = HEADS * n,
                           .y_batch_stride = n};
    args.workspace_bytes = mxjit_workspace_bytes(plan, TOKENS);
    args.workspace = allocate(device, args.workspace_bytes);
    must(mxjit_bmm(plan, &args));
}

int main(int argc, char **argv) {
    mxjit_device_options where = {.size = sizeof where};
    if (argc > 1 && strcmp(argv[1], "--sim") == 0)
        where.backend = MXJIT_BACKEND_SIM;
    mxjit_device *device;
    must(mxjit_device_open(&where, &device));
    mxjit_plan *query = plan_heads(device, RANK, NOPE, MXJIT_BF16);
    mxjit_plan *value = plan_heads(device, V, RANK, MXJIT_F32);

    mxjit_mla_args load = {.size = sizeof load, .type = MXJIT_BF16};
    load.kv_b_proj = halves(device, HEADS * (NOPE + V) * RANK);
    load.query_packed_bytes = mxjit_packed_bytes(query);
    load.query_packed = allocate(device, load.query_packed_bytes);
    load.value_packed_bytes = mxjit_packed_bytes(value);
    load.value_packed = allocate(device, load.value_packed_bytes);
    mxjit_weights query_weights, value_weights;
    must(mxjit_mla_repack(query, value, &load, &query_weights, &value_weights));

    float result[TOKENS][HEADS][V];
    void *q = halves(device, TOKENS * HEADS * (NOPE + ROPE));
    void *latent = allocate(device, sizeof(uint16_t[TOKENS][HEADS][RANK]));
    void *out = allocate(device, sizeof result);
    multiply(device, query, query_weights, q, NOPE + ROPE, latent, RANK);
    /* Attention would come here. */
    multiply(device, value, value_weights, latent, RANK, out, V);

    must(mxjit_synchronize(device, NULL));
    must(mxjit_download(device, result, out, sizeof result));
    printf("out[2][1][0] = %g, and %d * %d / 8 = %d\n", result[2][1][0], NOPE, RANK,
           NOPE * RANK / 8);

    for (int i = 0; i < owned_count; i++)
        mxjit_free(device, owned[i]);
    mxjit_plan_destroy(query);
    mxjit_plan_destroy(value);
    mxjit_device_close(device);
    return 0;
}
