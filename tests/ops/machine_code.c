/* What ptxas is known to get wrong. The simulator runs the IR, and so cannot see it. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/support/harness.h"

static const char *const tools = "PATH=${CUDA_HOME:-/usr/local/cuda}/bin:$PATH";

static const char *disassemble(const char *target, mxjit_problem problem, const char *table) {
    if (test_shell(NULL, "%s; command -v ptxas && command -v nvdisasm", tools) != 0)
        test_skip("needs ptxas and nvdisasm");
    mxjit_device_options offline = {.size = sizeof offline,
                                    .backend = MXJIT_BACKEND_OFFLINE,
                                    .target = target,
                                    .flags = MXJIT_DEVICE_NO_CACHE};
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

/* Each k-slice reads x at an offset of its own. */
LOOP_TEST(descriptors_keep_their_upper_word, 2) {
    static const char *const tables[] = {
        "{loop='specialized', tile_m=8, tile_n=64, tile_k=256, warps=16, stages=16}",
        "{loop='specialized', tile_m=64, tile_n=64, tile_k=256, warps=8, stages=2}",
    };
    mxjit_problem problem = {.size = sizeof problem, .weights = MXJIT_MXFP4, .n = 130, .k = 416};
    const char *code = disassemble("sm_90a", problem, tables[_i]);
    ASSERT_CONTAINS(code, "HGMMA");
    ASSERT_CONTAINS(code,
                    "0x40000040"); /* the 128-byte swizzle, and 1024 bytes to the next 8 rows */
}

/* The source operands of the last instruction before `use` that writes a uniform register. */
static const char *last_written(const char *code, const char *use, long number) {
    const char *destination = test_format(" UR%ld, ", number);
    const char *found = "";
    for (const char *at = code; (at = strstr(at + 1, destination)) && at < use;)
        if (at[-1] != ',')
            found = at + strlen(destination);
    return found;
}

/* A descriptor is a pair of uniform registers. */
static int count_descriptors(const char *code, long upper_word) {
    static const char operand[] = "gdesc[UR";
    int count = 0;
    for (const char *at = code; (at = strstr(at + 1, operand));) {
        long pair = strtol(at + strlen(operand), NULL, 10);
        count += strtol(last_written(code, at, pair + 1), NULL, 16) == upper_word;
    }
    return count;
}

enum {
    OF_ROWS = 0x40004040, /* as Hopper's, with the generation's mark */
    OF_SCALES = 0x4008,   /* no swizzle, and 128 bytes to the next 8 rows */
};

/* Four products have two descriptors each, and twelve copies of scales one. */
TEST(tensor_memorys_descriptors_keep_theirs) {
    mxjit_problem problem = {
        .size = sizeof problem, .weights = MXJIT_NVFP4, .acts = MXJIT_NVFP4, .n = 130, .k = 1024};
    const char *code =
        disassemble("sm_100a", problem,
                    "{loop='tensor', tile_m=256, tile_n=128, tile_k=256, warps=8, stages=3}");
    ck_assert_int_eq(count_descriptors(code, OF_ROWS), 8);
    ck_assert_int_eq(count_descriptors(code, OF_SCALES), 12);
}

TEST(so_do_those_of_x_beside_decoded_weights) {
    mxjit_problem problem = {.size = sizeof problem, .weights = MXJIT_MXFP4, .n = 130, .k = 1024};
    const char *code = disassemble("sm_100a", problem,
                                   "{loop='tensor', tile_m=256, tile_n=128, warps=8, stages=3}");
    ck_assert_int_eq(count_descriptors(code, OF_ROWS), 4);
}
