#include "runtime/program/wire.h"

#include <stdlib.h>
#include <string.h>

static void pass(mx_wire *s, void *bytes, size_t size) {
    s->failed |= size > s->size - s->position;
    if (s->failed)
        return;
    if (s->decoding)
        memcpy(bytes, s->source + s->position, size);
    else if (s->target)
        memcpy(s->target + s->position, bytes, size);
    s->position += size;
}

int64_t mx_transfer_number(mx_wire *s, int64_t value, int width, int64_t lowest, int64_t highest) {
    uint8_t bytes[8] = {0};
    for (int i = 0; i < width; i++)
        bytes[i] = (uint8_t)((uint64_t)value >> (8 * i));
    pass(s, bytes, (size_t)width);
    if (s->decoding) {
        uint64_t bits = 0;
        for (int i = 0; i < width; i++)
            bits |= (uint64_t)bytes[i] << (8 * i);
        value = (int64_t)bits;
    }
    s->failed |= value < lowest || value > highest;
    return s->failed ? lowest : value;
}

void mx_transfer_key(mx_wire *s, mx_key *key) {
    WORD(s, key->high);
    WORD(s, key->low);
}

void mx_transfer_text(mx_wire *s, char *text, int capacity) {
    size_t length = strnlen(text, (size_t)capacity);
    FIELD(s, length, 2, 0, capacity - 1);
    pass(s, text, length);
}

void mx_transfer_bytes(mx_wire *s, mx_bytes *bytes) {
    FIELD(s, bytes->size, 4, 1, s->decoding ? (int64_t)(s->size - s->position) : INT32_MAX);
    if (s->decoding && !s->failed)
        bytes->data = calloc(bytes->size + 1, 1);
    if (bytes->data)
        pass(s, bytes->data, bytes->size);
    else
        s->failed = true;
}

bool mx_wire_encode(mx_transfer *transfer, const void *object, mx_bytes *bytes) {
    mx_wire measure = {.size = SIZE_MAX};
    transfer(&measure, (void *)object);
    if (measure.failed)
        return false;
    mx_wire write = {.target = malloc(measure.position), .size = measure.position};
    transfer(&write, (void *)object);
    *bytes = (mx_bytes){write.target, write.size};
    return write.target != NULL;
}

bool mx_wire_decode(mx_transfer *transfer, const void *data, size_t size, void *zeroed) {
    mx_wire read = {.decoding = true, .source = data, .size = size};
    transfer(&read, zeroed);
    return !read.failed && read.position == size;
}
