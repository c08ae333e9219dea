#include "runtime/program/serial.h"

#include <stdlib.h>

#include "runtime/base/arithmetic.h"
#include "runtime/program/wire.h"

static void transfer_node(mx_wire *s, mx_node_rule *node, int earlier_nodes) {
    INDEX(s, node->op, MX_NODE_OP_COUNT);
    if (node->op == MX_NODE_CONSTANT) {
        WORD(s, node->literal);
    } else if (node->op == MX_NODE_INPUT) {
        INDEX(s, node->literal, MX_INPUT_COUNT);
    } else {
        INDEX(s, node->left, earlier_nodes);
        INDEX(s, node->right, earlier_nodes);
    }
}

static void transfer_tensor_map(mx_wire *s, mx_tensor_map_rule *map, int nodes) {
    FIELD(s, map->rank, 1, 1, MX_MAX_TENSOR_RANK);
    /* The two sizes share a byte. */
    int sizes = map->stored_bits << 4 | map->element_bytes;
    FIELD(s, sizes, 1, 1, UINT8_MAX);
    if (s->decoding) {
        map->stored_bits = (uint8_t)(sizes >> 4);
        map->element_bytes = (uint8_t)(sizes & 15);
    }
    s->failed |= map->stored_bits && sizes != 0x41 && sizes != 0x61;
    FIELD(s, map->swizzle_bytes, 1, 0, 128);
    s->failed |= !mx_is_power_of_two(map->element_bytes);
    s->failed |= map->swizzle_bytes % 32 != 0 || map->swizzle_bytes == 96;
    INDEX(s, map->address, nodes);
    for (int i = 0; !s->failed && i < map->rank; i++) {
        INDEX(s, map->extent[i], nodes);
        if (i > 0)
            INDEX(s, map->stride[i], nodes);
        INDEX(s, map->box[i], nodes);
    }
}

/* Some stored kernels let the next kernel start before they have waited for the previous one. That
 * is safe only if the previous one has ended by then, so those are never started early. */
static void transfer_overlap(mx_wire *s, mx_recipe *recipe) {
    enum { NEVER_WAITS, SIGNALS_BEFORE_WAITING, WAITS_BEFORE_SIGNALLING };
    int stored = recipe->overlaps ? WAITS_BEFORE_SIGNALLING : NEVER_WAITS;
    FIELD(s, stored, 1, NEVER_WAITS, WAITS_BEFORE_SIGNALLING);
    if (s->decoding)
        recipe->overlaps = stored == WAITS_BEFORE_SIGNALLING;
}

static void transfer_recipe(mx_wire *s, mx_recipe *recipe) {
    FIELD(s, recipe->node_count, 2, 1, MX_MAX_NODES);
    for (int i = 0; !s->failed && i < recipe->node_count; i++)
        transfer_node(s, &recipe->nodes[i], i);
    FIELD(s, recipe->tensor_map_count, 1, 0, MX_MAX_TENSOR_MAPS);
    for (int i = 0; !s->failed && i < recipe->tensor_map_count; i++)
        transfer_tensor_map(s, &recipe->tensor_maps[i], recipe->node_count);
    FIELD(s, recipe->parameter_count, 1, 0, MX_MAX_PARAMETERS);
    for (int i = 0; !s->failed && i < recipe->parameter_count; i++)
        INDEX(s, recipe->parameters[i], recipe->node_count);
    INDEX(s, recipe->blocks, recipe->node_count);
    INDEX(s, recipe->workspace_bytes, recipe->node_count);
    FIELD(s, recipe->threads, 4, 1, INT32_MAX);
    FIELD(s, recipe->shared_bytes, 4, 0, INT32_MAX);
    transfer_overlap(s, recipe);
}

static void transfer_kernel(mx_wire *s, void *object) {
    mx_kernel *kernel = object;
    mx_transfer_key(s, &kernel->key);
    mx_transfer_text(s, kernel->name, MX_NAME_BYTES);
    mx_transfer_text(s, kernel->schedule, MX_SCHEDULE_BYTES);
    FIELD(s, kernel->is_unproven, 1, 0, 1);
    transfer_recipe(s, &kernel->recipe);
    mx_transfer_bytes(s, &kernel->binary);
}

static void transfer_steps(mx_wire *s, mx_steps *steps, int kernels) {
    FIELD(s, steps->count, 1, 1, MX_MAX_STEPS);
    for (int i = 0; !s->failed && i < steps->count; i++)
        INDEX(s, steps->kernels[i], kernels);
    INDEX(s, steps->main, steps->count);
}

static void transfer_program(mx_wire *s, void *object) {
    mx_program *program = object;
    WORD(s, program->layout);
    s->failed |= program->layout == 0;
    FIELD(s, program->packed_bytes, 8, 0, INT64_MAX);
    FIELD(s, program->kernel_count, 2, 1, MX_MAX_KERNELS);
    for (int i = 0; !s->failed && i < program->kernel_count; i++)
        mx_transfer_key(s, &program->kernels[i].key);
    if (program->packed_bytes > 0)
        transfer_steps(s, &program->repack, program->kernel_count);
    FIELD(s, program->bucket_count, 2, 1, MX_MAX_BUCKETS);
    for (int i = 0; !s->failed && i < program->bucket_count; i++) {
        mx_bucket *bucket = &program->buckets[i];
        FIELD(s, bucket->min_m, 8, 1, INT64_MAX);
        FIELD(s, bucket->max_m, 8, bucket->min_m, INT64_MAX);
        s->failed |= i > 0 && bucket->min_m - 1 != bucket[-1].max_m;
        transfer_steps(s, &bucket->steps, program->kernel_count);
        INDEX(s, bucket->chosen_by, MX_CHOOSER_COUNT);
    }
}

bool mx_kernel_encode(const mx_kernel *kernel, mx_bytes *bytes) {
    return mx_wire_encode(transfer_kernel, kernel, bytes);
}

bool mx_kernel_decode(const void *data, size_t size, mx_kernel *kernel) {
    mx_kernel decoded = {0};
    if (!mx_wire_decode(transfer_kernel, data, size, &decoded)) {
        free(decoded.binary.data);
        return false;
    }
    *kernel = decoded;
    return true;
}

bool mx_program_encode(const mx_program *program, mx_bytes *bytes) {
    return mx_wire_encode(transfer_program, program, bytes);
}

mx_program *mx_program_decode(const void *data, size_t size) {
    mx_program *program = calloc(1, sizeof *program);
    if (program && mx_wire_decode(transfer_program, data, size, program))
        return program;
    free(program);
    return NULL;
}
