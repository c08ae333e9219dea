#include "tests/ops/buffer.h"

#include <stdlib.h>
#include <string.h>

buffer buffer_create(mxjit_device *device, int element_bytes, buffer_shape shape) {
    if (shape.rows == 0 || shape.width == 0)
        return (buffer){0};
    buffer b = {
        .owner = device,
        .rows = shape.rows,
        .width = shape.width,
        .stride = shape.width + shape.gap,
        .element_bytes = element_bytes,
        .lead = shape.before * element_bytes,
    };
    b.bytes = (shape.before + shape.rows * b.stride - shape.gap + shape.after) * element_bytes;
    void *memory;
    ASSERT_OK(mxjit_alloc(device, b.bytes, &memory));
    uint8_t *copy = malloc(b.bytes);
    ck_assert_ptr_nonnull(copy);
    b.device = (uint8_t *)memory + b.lead;
    b.host = copy + b.lead;
    buffer_fill(&b, POISON);
    return b;
}

void buffer_destroy(buffer *b) {
    if (b->host) {
        mxjit_free(b->owner, b->device - b->lead);
        free(b->host - b->lead);
    }
    *b = (buffer){0};
}

uint8_t *buffer_at(const buffer *b, int64_t row, int64_t column) {
    return b->host + (row * b->stride + column) * b->element_bytes;
}

void buffer_set(buffer *b, const void *dense) {
    size_t row_bytes = (size_t)(b->width * b->element_bytes);
    for (int64_t row = 0; row < b->rows; row++)
        memcpy(buffer_at(b, row, 0), (const char *)dense + row * row_bytes, row_bytes);
}

void buffer_fill(buffer *b, uint8_t byte) {
    if (b->host)
        memset(b->host - b->lead, byte, b->bytes);
}

/* Stretch i lies before row i, and stretch `rows` reaches to the end of the allocation. */
static size_t outside_stretch(const buffer *b, int64_t rows, int64_t i, uint8_t **start) {
    *start = i == 0 ? b->host - b->lead : buffer_at(b, i - 1, b->width);
    return (i == rows ? b->host - b->lead + b->bytes : buffer_at(b, i, 0)) - *start;
}

void buffer_fill_outside(buffer *b, int64_t rows, uint8_t byte) {
    for (int64_t i = 0; i <= rows; i++) {
        uint8_t *start;
        size_t bytes = outside_stretch(b, rows, i, &start);
        memset(start, byte, bytes);
    }
}

bool buffer_is_poison_outside(const buffer *b, int64_t rows) {
    for (int64_t i = 0; b->host && i <= rows; i++) {
        uint8_t *start;
        size_t bytes = outside_stretch(b, rows, i, &start);
        for (size_t j = 0; j < bytes; j++)
            if (start[j] != POISON)
                return false;
    }
    return true;
}

uint64_t buffer_digest(const buffer *b, int64_t rows) {
    uint64_t hash = UINT64_C(0xcbf29ce484222325); /* FNV-1a */
    for (int64_t row = 0; row < rows; row++)
        for (const uint8_t *byte = buffer_at(b, row, 0); byte < buffer_at(b, row, b->width); byte++)
            hash = (hash ^ *byte) * UINT64_C(0x100000001b3);
    return hash;
}

void buffer_upload(const buffer *b) {
    if (b->host)
        ASSERT_OK(mxjit_upload(b->owner, b->device - b->lead, b->host - b->lead, b->bytes));
}

void buffer_download(buffer *b) {
    if (b->host)
        ASSERT_OK(mxjit_download(b->owner, b->host - b->lead, b->device - b->lead, b->bytes));
}
