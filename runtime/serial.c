/* One function for each struct serves both directions, so that they cannot drift apart. */
#include "runtime/serial.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/arithmetic.h"

typedef struct {
    bool decoding;
    bool failed;
    const uint8_t *source; /* when decoding */
    uint8_t *target;       /* when encoding; NULL only measures */
    size_t size;
    size_t position;
} stream;

static void transfer_bytes(stream *s, void *bytes, size_t size) {
    s->failed |= size > s->size - s->position;
    if (s->failed)
        return;
    if (s->decoding)
        memcpy(bytes, s->source + s->position, size);
    else if (s->target)
        memcpy(s->target + s->position, bytes, size);
    s->position += size;
}

/* After a failure every number is its lowest, so callers need not stop. */
static int64_t transfer_number(stream *s, int64_t value, int width, int64_t lowest,
                               int64_t highest) {
    uint8_t bytes[8] = {0};
    for (int i = 0; i < width; i++)
        bytes[i] = (uint8_t)((uint64_t)value >> (8 * i));
    transfer_bytes(s, bytes, (size_t)width);
    if (s->decoding) {
        uint64_t bits = 0;
        for (int i = 0; i < width; i++)
            bits |= (uint64_t)bytes[i] << (8 * i);
        value = (int64_t)bits;
    }
    s->failed |= value < lowest || value > highest;
    return s->failed ? lowest : value;
}

/* A field that takes `width` bytes. Encoding never writes to it, so it may belong to a const. */
#define FIELD(s, field, width, lowest, highest)                                                    \
    do {                                                                                           \
        int64_t transferred = transfer_number(s, (int64_t)(field), width, lowest, highest);        \
        if ((s)->decoding)                                                                         \
            (field) = (__typeof__(field))transferred;                                              \
    } while (0)

#define WORD(s, field) FIELD(s, field, 8, INT64_MIN, INT64_MAX)
#define INDEX(s, field, count) FIELD(s, field, 1, 0, (count) - 1)

static void transfer_key(stream *s, mx_key *key) {
    WORD(s, key->high);
    WORD(s, key->low);
}

/* Decodes into zeros, which end the text. */
static void transfer_text(stream *s, char *text, int capacity) {
    size_t length = strnlen(text, (size_t)capacity);
    FIELD(s, length, 2, 0, capacity - 1);
    transfer_bytes(s, text, length);
}

static void transfer_term(stream *s, mx_term_rule *term, int earlier_terms) {
    INDEX(s, term->op, MX_TERM_OP_COUNT);
    if (term->op == MX_TERM_CONSTANT) {
        WORD(s, term->literal);
    } else if (term->op == MX_TERM_INPUT) {
        INDEX(s, term->literal, MX_INPUT_COUNT);
    } else {
        INDEX(s, term->left, earlier_terms);
        INDEX(s, term->right, earlier_terms);
    }
}

static void transfer_tensor_map(stream *s, mx_tensor_map_rule *map, int terms) {
    FIELD(s, map->rank, 1, 1, MX_MAX_TENSOR_RANK);
    FIELD(s, map->element_bytes, 1, 1, 8);
    FIELD(s, map->swizzle_bytes, 1, 0, 128);
    s->failed |= !mx_is_power_of_two(map->element_bytes);
    s->failed |= map->swizzle_bytes % 32 != 0 || map->swizzle_bytes == 96;
    INDEX(s, map->address, terms);
    for (int i = 0; !s->failed && i < map->rank; i++) {
        INDEX(s, map->extent[i], terms);
        if (i > 0)
            INDEX(s, map->stride[i], terms);
        FIELD(s, map->box[i], 2, 1, 256);
    }
}

static void transfer_recipe(stream *s, mx_recipe *recipe) {
    FIELD(s, recipe->term_count, 2, 1, MX_MAX_TERMS);
    for (int i = 0; !s->failed && i < recipe->term_count; i++)
        transfer_term(s, &recipe->terms[i], i);
    FIELD(s, recipe->tensor_map_count, 1, 0, MX_MAX_TENSOR_MAPS);
    for (int i = 0; !s->failed && i < recipe->tensor_map_count; i++)
        transfer_tensor_map(s, &recipe->tensor_maps[i], recipe->term_count);
    FIELD(s, recipe->parameter_count, 1, 0, MX_MAX_PARAMETERS);
    for (int i = 0; !s->failed && i < recipe->parameter_count; i++)
        INDEX(s, recipe->parameters[i], recipe->term_count);
    INDEX(s, recipe->blocks, recipe->term_count);
    INDEX(s, recipe->workspace_bytes, recipe->term_count);
    FIELD(s, recipe->threads, 4, 1, INT32_MAX);
    FIELD(s, recipe->shared_bytes, 4, 0, INT32_MAX);
    FIELD(s, recipe->overlaps, 1, 0, 1);
}

static void transfer_binary(stream *s, mx_bytes *binary) {
    FIELD(s, binary->size, 4, 1, s->decoding ? (int64_t)(s->size - s->position) : INT32_MAX);
    if (s->decoding && !s->failed)
        binary->data = malloc(binary->size);
    if (binary->data)
        transfer_bytes(s, binary->data, binary->size);
    else
        s->failed = true;
}

static void transfer_kernel(stream *s, void *object) {
    mx_kernel *kernel = object;
    transfer_key(s, &kernel->key);
    transfer_text(s, kernel->name, MX_NAME_BYTES);
    transfer_text(s, kernel->schedule, MX_SCHEDULE_BYTES);
    transfer_recipe(s, &kernel->recipe);
    transfer_binary(s, &kernel->binary);
}

static void transfer_steps(stream *s, mx_steps *steps, int kernels) {
    FIELD(s, steps->count, 1, 1, MX_MAX_STEPS);
    for (int i = 0; !s->failed && i < steps->count; i++)
        INDEX(s, steps->kernels[i], kernels);
    INDEX(s, steps->main, steps->count);
}

static void transfer_program(stream *s, void *object) {
    mx_program *program = object;
    WORD(s, program->layout);
    s->failed |= program->layout == 0;
    FIELD(s, program->packed_bytes, 8, 1, INT64_MAX);
    FIELD(s, program->kernel_count, 2, 1, MX_MAX_KERNELS);
    for (int i = 0; !s->failed && i < program->kernel_count; i++)
        transfer_key(s, &program->kernels[i].key);
    transfer_steps(s, &program->repack, program->kernel_count);
    FIELD(s, program->route_count, 2, 1, MX_MAX_ROUTES);
    for (int i = 0; !s->failed && i < program->route_count; i++) {
        mx_route *route = &program->routes[i];
        FIELD(s, route->min_m, 8, 1, INT64_MAX);
        FIELD(s, route->max_m, 8, route->min_m, INT64_MAX);
        s->failed |= i > 0 && route->min_m - 1 != route[-1].max_m;
        transfer_steps(s, &route->steps, program->kernel_count);
    }
}

typedef void transfer_function(stream *s, void *object);

static bool encode(transfer_function *transfer, const void *object, mx_bytes *bytes) {
    stream measure = {.size = SIZE_MAX};
    transfer(&measure, (void *)object);
    if (measure.failed)
        return false;
    stream write = {.target = malloc(measure.position), .size = measure.position};
    transfer(&write, (void *)object);
    *bytes = (mx_bytes){write.target, write.size};
    return write.target != NULL;
}

static bool decode(transfer_function *transfer, const void *data, size_t size, void *zeroed) {
    stream read = {.decoding = true, .source = data, .size = size};
    transfer(&read, zeroed);
    return !read.failed && read.position == size;
}

bool mx_kernel_encode(const mx_kernel *kernel, mx_bytes *bytes) {
    return encode(transfer_kernel, kernel, bytes);
}

bool mx_kernel_decode(const void *data, size_t size, mx_kernel *kernel) {
    mx_kernel decoded = {0};
    if (!decode(transfer_kernel, data, size, &decoded)) {
        free(decoded.binary.data);
        return false;
    }
    *kernel = decoded;
    return true;
}

bool mx_program_encode(const mx_program *program, mx_bytes *bytes) {
    return encode(transfer_program, program, bytes);
}

mx_program *mx_program_decode(const void *data, size_t size) {
    mx_program *program = calloc(1, sizeof *program);
    if (program && decode(transfer_program, data, size, program))
        return program;
    free(program);
    return NULL;
}
