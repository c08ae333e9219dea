/* A matrix in device memory with a copy on the host, and poison wherever it has no element. */
#ifndef MX_TEST_BUFFER_H
#define MX_TEST_BUFFER_H

#include "tests/support/harness.h"

enum { POISON = 0xff }; /* a NaN in every float type and every scale type */

/* All in elements. */
typedef struct {
    int64_t rows;
    int64_t width;
    int64_t gap;    /* between rows */
    int64_t before; /* the first row */
    int64_t after;  /* the last row */
} buffer_shape;

typedef struct {
    mxjit_device *owner;
    int64_t rows;
    int64_t width;
    int64_t stride;
    int element_bytes;
    uint8_t *host; /* the first element; both are NULL if there is none */
    uint8_t *device;
    size_t lead; /* the bytes of the allocation before that element, and all of them */
    size_t bytes;
} buffer;

/* The host's copy starts as all poison. */
buffer buffer_create(mxjit_device *device, int element_bytes, buffer_shape shape);
void buffer_destroy(buffer *b);

/* In the host's copy. */
uint8_t *buffer_at(const buffer *b, int64_t row, int64_t column);
void buffer_set(buffer *b, const void *dense);
void buffer_fill(buffer *b, uint8_t byte);
void buffer_fill_outside(buffer *b, int64_t rows, uint8_t byte); /* all but the first `rows` rows */
bool buffer_is_poison_outside(const buffer *b, int64_t rows);

/* A hash of the elements of the first `rows` rows, for comparing bits. */
uint64_t buffer_digest(const buffer *b, int64_t rows);

/* These move the poison too. */
void buffer_upload(const buffer *b);
void buffer_download(buffer *b);

#endif
