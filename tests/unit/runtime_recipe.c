/* The arithmetic of recipes, and their stored form. */
#include <stdlib.h>
#include <string.h>

#include "runtime/base/arithmetic.h"
#include "runtime/program/serial.h"
#include "tests/unit/runtime_fixture.h"

static const struct {
    mx_node_op op;
    int64_t left, right, result;
} sums[] = {
    {MX_NODE_ADD, 2, 3, 5},
    {MX_NODE_ADD, INT64_MAX, 1, INT64_MIN},
    {MX_NODE_SUB, 2, 3, -1},
    {MX_NODE_SUB, INT64_MIN, 1, INT64_MAX},
    {MX_NODE_MUL, 3, INT64_C(1) << 31, INT64_C(6442450944)},
    {MX_NODE_MUL, INT64_MAX, 2, -2},
    {MX_NODE_DIV, 7, 2, 3},
    {MX_NODE_DIV, -7, 2, -4},
    {MX_NODE_DIV, 7, -2, -4},
    {MX_NODE_DIV, -7, -2, 3},
    {MX_NODE_DIV, -8, 2, -4},
    {MX_NODE_DIV, 7, 0, 0},
    {MX_NODE_DIV, 7, -1, -7},
    {MX_NODE_DIV, INT64_MIN, -1, INT64_MIN},
    {MX_NODE_MIN, -1, 1, -1},
    {MX_NODE_MAX, -1, 1, 1},
    {MX_NODE_LESS, -1, 1, 1},
    {MX_NODE_LESS, 1, 1, 0},
};

TEST(nodes_wrap_and_round_down) {
    for (int i = 0; i < MX_COUNT(sums); i++) {
        mx_recipe recipe = {
            .node_count = 3,
            .nodes = {{.op = MX_NODE_INPUT, .literal = MX_IN_Y},
                      {.op = MX_NODE_CONSTANT, .literal = sums[i].right},
                      {.op = (uint8_t)sums[i].op, .left = 0, .right = 1}},
        };
        int64_t inputs[MX_INPUT_COUNT] = {[MX_IN_Y] = sums[i].left};
        int64_t values[MX_MAX_NODES];
        mx_recipe_evaluate(&recipe, inputs, values);
        ck_assert_msg(values[2] == sums[i].result, "case %d gave %lld", i, (long long)values[2]);
    }
}

static void assert_recipe_is_safe(const mx_recipe *recipe) {
    int nodes = recipe->node_count;
    bool safe = nodes <= MX_MAX_NODES && recipe->blocks < nodes &&
                recipe->workspace_bytes < nodes && recipe->parameter_count <= MX_MAX_PARAMETERS &&
                recipe->tensor_map_count <= MX_MAX_TENSOR_MAPS;
    for (int i = 0; safe && i < nodes; i++) {
        mx_node_rule node = recipe->nodes[i];
        if (node.op == MX_NODE_INPUT)
            safe = node.literal >= 0 && node.literal < MX_INPUT_COUNT;
        else if (node.op != MX_NODE_CONSTANT)
            safe = node.op < MX_NODE_OP_COUNT && node.left < i && node.right < i;
    }
    for (int i = 0; safe && i < recipe->parameter_count; i++)
        safe = recipe->parameters[i] < nodes;
    for (int i = 0; safe && i < recipe->tensor_map_count; i++) {
        const mx_tensor_map_rule *map = &recipe->tensor_maps[i];
        safe = map->rank <= MX_MAX_TENSOR_RANK && map->address < nodes;
        for (int d = 0; safe && d < map->rank; d++)
            safe = map->extent[d] < nodes && map->stride[d] < nodes;
    }
    ck_assert(safe);
}

static void assert_steps_are_safe(const mx_steps *steps, int kernels) {
    bool safe = steps->count >= 1 && steps->count <= MX_MAX_STEPS && kernels <= MX_MAX_KERNELS;
    for (int i = 0; safe && i < steps->count; i++)
        safe = steps->kernels[i] >= 0 && steps->kernels[i] < kernels;
    ck_assert(safe);
}

static bool decodes_as_kernel(const void *data, size_t size) {
    mx_kernel kernel;
    if (!mx_kernel_decode(data, size, &kernel))
        return false;
    assert_recipe_is_safe(&kernel.recipe);
    ck_assert(kernel.name[MX_NAME_BYTES - 1] == 0 && kernel.schedule[MX_SCHEDULE_BYTES - 1] == 0);
    free(kernel.binary.data);
    return true;
}

static bool decodes_as_program(const void *data, size_t size) {
    mx_program *program = mx_program_decode(data, size);
    if (!program)
        return false;
    assert_steps_are_safe(&program->repack, program->kernel_count);
    ck_assert(program->bucket_count >= 1 && program->bucket_count <= MX_MAX_BUCKETS);
    for (int i = 0; i < program->bucket_count; i++)
        assert_steps_are_safe(&program->buckets[i].steps, program->kernel_count);
    mx_program_free(program);
    return true;
}

/* Cuts at every length, and flips every bit. */
static void damage(mx_bytes bytes, bool (*decodes)(const void *data, size_t size)) {
    ck_assert(decodes(bytes.data, bytes.size));
    uint8_t *data = bytes.data;
    for (size_t i = 0; i < bytes.size; i++) {
        ck_assert(!decodes(data, i));
        for (int bit = 0; bit < 8; bit++) {
            data[i] ^= (uint8_t)(1 << bit);
            (void)decodes(data, bytes.size);
            data[i] ^= (uint8_t)(1 << bit);
        }
    }
    free(data);
}

TEST(whatever_decodes_is_safe_to_follow) {
    mx_program *program = sample_program();
    mx_bytes bytes;
    ck_assert(mx_kernel_encode(&program->kernels[2], &bytes));
    damage(bytes, decodes_as_kernel);
    ck_assert(mx_program_encode(program, &bytes));
    damage(bytes, decodes_as_program);
    mx_program_free(program);
}

TEST(numbers_are_stored_little_endian) {
    mx_program *program = sample_program();
    program->layout = UINT64_C(0x8807060504030201);
    mx_bytes bytes;
    ck_assert(mx_program_encode(program, &bytes));
    ck_assert_mem_eq(bytes.data, "\x01\x02\x03\x04\x05\x06\x07\x88", 8);
    free(bytes.data);
    mx_program_free(program);
}

TEST(what_would_not_decode_is_not_encoded) {
    mx_program *program = sample_program();
    mx_bytes bytes;
    program->buckets[1].min_m++;
    ck_assert(!mx_program_encode(program, &bytes));
    mx_recipe *recipe = &program->kernels[1].recipe;
    recipe->nodes[recipe->workspace_bytes].left = recipe->workspace_bytes;
    ck_assert(!mx_kernel_encode(&program->kernels[1], &bytes));
    mx_program_free(program);
}
