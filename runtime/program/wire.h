/* Streams of little-endian fields that are checked as they pass.
 *
 * One function for each struct serves both directions, so that they cannot drift apart. */
#ifndef MX_RUNTIME_PROGRAM_WIRE_H
#define MX_RUNTIME_PROGRAM_WIRE_H

#include "runtime/program/program.h"

typedef struct {
    bool decoding;
    bool failed;
    const uint8_t *source; /* when decoding */
    uint8_t *target;       /* when encoding; NULL only measures */
    size_t size;
    size_t position;
} mx_wire;

/* After a failure every number is its lowest, so callers need not stop. */
int64_t mx_transfer_number(mx_wire *s, int64_t value, int width, int64_t lowest, int64_t highest);

/* A field that takes `width` bytes. Encoding never writes to it, so it may belong to a const. */
#define FIELD(s, field, width, lowest, highest)                                                    \
    do {                                                                                           \
        int64_t transferred = mx_transfer_number(s, (int64_t)(field), width, lowest, highest);     \
        if ((s)->decoding)                                                                         \
            (field) = (__typeof__(field))transferred;                                              \
    } while (0)

#define WORD(s, field) FIELD(s, field, 8, INT64_MIN, INT64_MAX)
#define INDEX(s, field, count) FIELD(s, field, 1, 0, (count) - 1)

void mx_transfer_key(mx_wire *s, mx_key *key);

/* Decodes into zeros, which end the text. */
void mx_transfer_text(mx_wire *s, char *text, int capacity);

/* At least one byte. Decoding allocates them, and a zero after them in case they are text. */
void mx_transfer_bytes(mx_wire *s, mx_bytes *bytes);

typedef void mx_transfer(mx_wire *s, void *object);

/* Fails for want of memory, or on something that would not decode again. */
bool mx_wire_encode(mx_transfer *transfer, const void *object, mx_bytes *bytes);

/* Fails unless the bytes are used up. Either way the caller frees what the object has gained. */
bool mx_wire_decode(mx_transfer *transfer, const void *data, size_t size, void *zeroed);

#endif
