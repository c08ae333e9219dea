/* Running from a kernel pack. This links libmxjit_rt alone: no compiler, no toolkit, no cache.
 *
 *     mxjit pack from_pack.lua --target sm_90a -o layers.pack    (anywhere)
 *     from_pack layers.pack                                      (where the GPU is)
 *
 * Only the device's options differ from minimal.c, which shows how to launch on your own tensors.
 * A second argument, --sim, takes a pack built --with-ir, and LD_PRELOAD=libmxjit.so. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <mxjit_workload.h>

enum { MAX_M = 64 };

static void must(mxjit_status status) {
    if (status != MXJIT_OK) {
        (void)fprintf(stderr, "from_pack: %s\n", mxjit_last_error());
        exit(1);
    }
}

static void run(mxjit_device *device, const char *name, mxjit_problem problem) {
    problem.size = sizeof problem;
    problem.weights = MXJIT_MXFP4;
    problem.max_m = MAX_M;
    mxjit_plan *plan;
    must(mxjit_plan_create(device, &problem, NULL, &plan)); /* a miss is refused here, by name */

    mxjit_workload *workload;
    must(mxjit_workload_create(plan, MAX_M, &workload));
    for (int m = 1; m <= MAX_M; m *= 8)
        must(mxjit_workload_check(workload, plan, m, NULL));
    mxjit_kernel_info kernel = {.size = sizeof kernel};
    must(mxjit_plan_kernel(plan, 0, &kernel));
    printf("%s from the %s agrees with the reference\n", name, kernel.origin);
    mxjit_workload_destroy(workload);
    mxjit_plan_destroy(plan);
}

int main(int argc, char **argv) {
    if (argc < 2) {
        (void)fputs("usage: from_pack PACK [--sim]\n", stderr);
        return 2;
    }
    mxjit_device_options where = {
        .size = sizeof where, .pack = argv[1], .flags = MXJIT_DEVICE_NO_JIT};
    if (argc > 2 && strcmp(argv[2], "--sim") == 0)
        where.backend = MXJIT_BACKEND_SIM;
    mxjit_device *device;
    must(mxjit_device_open(&where, &device));
    run(device, "a GEMM", (mxjit_problem){.op = MXJIT_GEMM, .n = 256, .k = 512});
    run(device, "a BMM", (mxjit_problem){.op = MXJIT_BMM, .groups = 4, .n = 64, .k = 128});
    run(device, "a MoE layer",
        (mxjit_problem){.op = MXJIT_MOE, .groups = 4, .top_k = 2, .n = 64, .k = 128});
    mxjit_device_close(device);
    return 0;
}
