#include "compiler/targets/amd_code_object.h"

#include <stdio.h>
#include <string.h>

#include "compiler/targets/tool.h"
#include "runtime/base/status.h"

/* ROCm's own, or else one that names its version: a plain ld.lld may be too old. */
static bool find_linker(char path[MX_PATH_BYTES]) {
    enum { NEWEST = 22, OLDEST = 15 };
    if (mx_tool_find("../llvm/bin/ld.lld", "ROCM_PATH", "/opt/rocm", path))
        return true;
    for (int version = NEWEST; version >= OLDEST; version--) {
        char name[24];
        (void)snprintf(name, sizeof name, "ld.lld-%d", version);
        if (mx_tool_find(name, "ROCM_PATH", "/opt/rocm", path))
            return true;
    }
    return mx_tool_find("ld.lld", "ROCM_PATH", "/opt/rocm", path);
}

mxjit_status mx_amd_link(mx_bytes object, mx_bytes *binary) {
    static const char need[] = "making a code object for an AMD GPU takes ld.lld, version 15 or "
                               "later, on PATH or under ROCM_PATH";
    char lld[MX_PATH_BYTES];
    if (!find_linker(lld))
        return MX_FAIL(MXJIT_UNSUPPORTED, "%s", need);
    mxjit_status status =
        mx_tool_run(lld, "-shared", object.data, object.size, MX_TOOL_PRINTS_OUTPUT, binary);
    if (status != MXJIT_OK && strstr(mxjit_last_error(), "unknown abi version"))
        return MX_FAIL(MXJIT_UNSUPPORTED, "%s, and %s is older", need, lld);
    return status;
}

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
