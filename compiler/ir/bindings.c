#include "compiler/ir/bindings.h"

#include <stdio.h>
#include <string.h>

#include "runtime/base/arithmetic.h"

mx_amount mx_reserve(mx_bindings *bindings, mx_amount bytes) {
    mx_amount offset = bindings->reserved;
    bindings->reserved.fixed += mx_round_up(bytes.fixed, 128);
    bindings->reserved.per_m += mx_round_up(bytes.per_m, 16);
    return offset;
}

void mx_bind(mx_bindings *bindings, mx_input input, mx_input base, mx_amount offset) {
    bindings->inputs[input] =
        (mx_binding){.is_bound = true, .has_base = true, .base = base, .offset = offset};
}

void mx_bind_number(mx_bindings *bindings, mx_input input, mx_amount number) {
    bindings->inputs[input] = (mx_binding){.is_bound = true, .offset = number};
}

void mx_bindings_describe(const mx_bindings *bindings, char text[MX_BINDINGS_TEXT_BYTES]) {
    (void)snprintf(text, MX_BINDINGS_TEXT_BYTES, "reserved %lld+%lldm",
                   (long long)bindings->reserved.fixed, (long long)bindings->reserved.per_m);
    for (int input = 0; input < MX_INPUT_COUNT; input++) {
        const mx_binding *b = &bindings->inputs[input];
        size_t used = strlen(text);
        if (b->is_bound)
            (void)snprintf(text + used, MX_BINDINGS_TEXT_BYTES - used, " %d=%d+%lld+%lldm", input,
                           b->has_base ? (int)b->base : -1, (long long)b->offset.fixed,
                           (long long)b->offset.per_m);
    }
}
