/* What ptxas is known to get wrong. The simulator runs the IR, and so cannot see it. */
#include <stdio.h>
#include <stdlib.h>

#include "tests/support/harness.h"

static const char *const tools = "PATH=${CUDA_HOME:-/usr/local/cuda}/bin:$PATH";

static const char *disassemble(const char *table) {
    if (test_shell(NULL, "%s; command -v ptxas && command -v nvdisasm", tools) != 0)
        test_skip("needs ptxas and nvdisasm");
    mxjit_device_options offline = {.size = sizeof offline,
                                    .backend = MXJIT_BACKEND_OFFLINE,
                                    .target = "sm_90a",
                                    .flags = MXJIT_DEVICE_NO_CACHE};
    mxjit_problem problem = {.size = sizeof problem, .weights = MXJIT_MXFP4, .n = 130, .k = 416};
    mxjit_plan_options options = {
        .size = sizeof options, .schedule = test_format("return function() return %s end", table)};
    mxjit_device *device;
    void *cubin;
    size_t bytes;
    ASSERT_OK(mxjit_device_open(&offline, &device));
    ASSERT_OK(mxjit_emit(device, &problem, &options, 1, MXJIT_CODE_BINARY, &cubin, &bytes));
    const char *path = test_scratch_path("kernel.cubin");
    FILE *file = fopen(path, "wb");
    ck_assert(file && fwrite(cubin, 1, bytes, file) == bytes && fclose(file) == 0);
    free(cubin);
    mxjit_device_close(device);
    const char *code;
    ck_assert_int_eq(test_shell(&code, "%s; nvdisasm -c '%s'", tools, path), 0);
    return code;
}

/* Each team of warps reads x at an offset of its own. */
LOOP_TEST(descriptors_keep_their_upper_word, 2) {
    static const char *const tables[] = {
        "{loop='specialized', tile_m=8, tile_n=64, tile_k=256, warps=16, stages=16}",
        "{loop='specialized', tile_m=64, tile_n=64, tile_k=256, warps=8, stages=2}",
    };
    const char *code = disassemble(tables[_i]);
    ASSERT_CONTAINS(code, "HGMMA");
    ASSERT_CONTAINS(code,
                    "0x40000040"); /* the 128-byte swizzle, and 1024 bytes to the next 8 rows */
}
