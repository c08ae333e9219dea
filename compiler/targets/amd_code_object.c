#include "compiler/targets/amd_code_object.h"

#include <string.h>

/* The number after a key of the code object's metadata, which is MessagePack; or -1. */
static int noted_number(mx_bytes binary, const char *key) {
    enum { UINT_8 = 0xcc, UINT_16 = 0xcd };
    const uint8_t *at = memmem(binary.data, binary.size, key, strlen(key));
    if (!at || at + strlen(key) + 3 > (const uint8_t *)binary.data + binary.size)
        return -1;
    at += strlen(key);
    return at[0] == UINT_16  ? at[1] << 8 | at[2]
           : at[0] == UINT_8 ? at[1]
           : at[0] < 128     ? at[0]
                             : -1;
}

bool mx_amd_inspect(mx_bytes binary, mx_footprint *footprint) {
    mx_footprint noted = {noted_number(binary, ".vgpr_count"),
                          noted_number(binary, ".private_segment_fixed_size")};
    *footprint = noted.registers > 0 && noted.spill_bytes >= 0 ? noted : (mx_footprint){0};
    return footprint->registers > 0;
}
