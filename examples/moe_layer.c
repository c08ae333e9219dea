/* A layer of experts, from routing to y in one call. `moe_layer --sim` needs no GPU. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <mxjit_moe.h>

enum { TOKENS = 3, EXPERTS = 4, TOP_K = 2, HIDDEN = 64, INTERMEDIATE = 32 };
enum { W2_COUNT = EXPERTS * HIDDEN * INTERMEDIATE, W13_COUNT = 2 * W2_COUNT };

static void must(mxjit_status status) {
    if (status != MXJIT_OK) {
        (void)fprintf(stderr, "%s\n", mxjit_last_error());
        exit(1);
    }
}

static void *owned[10];
static int owned_count;

static void *upload(mxjit_device *device, const void *host, size_t bytes) {
    must(mxjit_alloc(device, bytes, &owned[owned_count]));
    if (host)
        must(mxjit_upload(device, owned[owned_count], host, bytes));
    return owned[owned_count++];
}

/* A real program has tensors of its own. */
static void *filled(mxjit_device *device, int byte, size_t bytes) {
    static char host[W13_COUNT];
    return upload(device, memset(host, byte, bytes), bytes);
}

int main(int argc, char **argv) {
    mxjit_device_options where = {.size = sizeof where};
    if (argc > 1 && strcmp(argv[1], "--sim") == 0)
        where.backend = MXJIT_BACKEND_SIM;
    mxjit_device *device;
    must(mxjit_device_open(&where, &device));
    mxjit_problem problem = {.size = sizeof problem,
                             .op = MXJIT_MOE,
                             .weights = MXJIT_MXFP4,
                             .y = MXJIT_F32,
                             .groups = EXPERTS,
                             .top_k = TOP_K,
                             .n = INTERMEDIATE,
                             .k = HIDDEN,
                             .max_m = TOKENS,
                             .activation = MXJIT_ACTIVATION_SWIGLU_OAI,
                             .gate = MXJIT_GATE_INTERLEAVED};
    mxjit_plan *plan;
    must(mxjit_plan_create(device, &problem, NULL, &plan));

    /* Every weight is 1: code 2 under the scale byte 127. */
    mxjit_repack_args repack = {.size = sizeof repack, .packed_bytes = mxjit_packed_bytes(plan)};
    repack.codes = filled(device, 0x22, W13_COUNT / 2);
    repack.scales = filled(device, 127, W13_COUNT / 32);
    repack.w2_codes = filled(device, 0x22, W2_COUNT / 2);
    repack.w2_scales = filled(device, 127, W2_COUNT / 32);
    repack.packed = upload(device, NULL, repack.packed_bytes);
    mxjit_moe_args args = {.size = sizeof args, .m = TOKENS};
    must(mxjit_repack(plan, &repack, &args.weights));

    /* The second token has one expert, and the third has none. */
    const int32_t ids[TOKENS][TOP_K] = {{3, 0}, {-1, 2}, {-1, -1}};
    const float weights[TOKENS][TOP_K] = {{0.75F, 0.25F}, {0.5F, 0.5F}, {0.5F, 0.5F}};
    float y[TOKENS][HIDDEN];
    args.x = filled(device, 0x3F, sizeof(uint16_t[TOKENS][HIDDEN]));
    args.topk_ids = upload(device, ids, sizeof ids);
    args.topk_weights = upload(device, weights, sizeof weights);
    args.y = upload(device, NULL, sizeof y);
    args.workspace_bytes = mxjit_workspace_bytes(plan, TOKENS);
    args.workspace = upload(device, NULL, args.workspace_bytes);
    must(mxjit_moe(plan, &args));

    must(mxjit_synchronize(device, NULL));
    must(mxjit_download(device, y, args.y, sizeof y));
    printf(
        "y[t][0] = %g, %g, %g; gate and up reach their limit of 7, so an expert gives %d * 7 * 8\n",
        y[0][0], y[1][0], y[2][0], INTERMEDIATE);

    for (int i = 0; i < owned_count; i++)
        mxjit_free(device, owned[i]);
    mxjit_plan_destroy(plan);
    mxjit_device_close(device);
    return 0;
}
