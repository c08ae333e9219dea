/* Reading and writing arrays of plain floats as f32. */
#ifndef MX_RUNTIME_HOST_FLOATS_H
#define MX_RUNTIME_HOST_FLOATS_H

#include "runtime/host/codec.h"

typedef struct {
    const mx_encoding *encoding;
    int bytes;
    mx_codec codec;
} mx_float_type;

/* Fails unless `type` is a plain float. `name` is what the message calls it. */
mxjit_status mx_float_type_of(mxjit_type type, const char *name, mx_float_type *result);

/* `first` is the index, in the array of that type, at which the `count` elements start. The array
 * need not be aligned. */
void mx_read_floats(const mx_float_type *type, float *to, const void *from, int64_t first,
                    int64_t count);
void mx_write_floats(const mx_float_type *type, void *to, int64_t first, const float *from,
                     int64_t count);

#endif
