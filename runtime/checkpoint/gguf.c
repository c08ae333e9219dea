/* GGUF's FP4 blocks. Each holds its scales and then its codes; under one scale, the low halves of
 * the bytes are the first half of the elements, and the high halves are the second. */
#include "mxjit_files.h"
#include "runtime/base/arithmetic.h"
#include "runtime/base/status.h"
#include "runtime/host/codec.h"

static const struct {
    mxjit_type format;
    size_t scales;
} kinds[] = {{MXJIT_MXFP4, 1}, {MXJIT_NVFP4, 4}};

static void convert_run(uint8_t *to, const uint8_t *from, int count) {
    uint8_t codes[MX_MAX_BLOCK];
    for (int i = 0; i < count / 2; i++) {
        codes[i] = from[i] & 0xf;
        codes[i + count / 2] = from[i] >> 4;
    }
    mx_pack_codes(to, codes, 4, count);
}

mxjit_status mxjit_gguf_convert(mxjit_type format, const void *blocks, size_t count, void *codes,
                                void *scales) {
    size_t runs = 0, run = (size_t)mxjit_type_block(format);
    for (int i = 0; i < MX_COUNT(kinds); i++)
        runs = kinds[i].format == format ? kinds[i].scales : runs;
    if (runs == 0)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT, "GGUF has blocks of mxfp4 and nvfp4 only");
    if (count % (runs * run) != 0)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT, "%zu elements are not whole GGUF blocks of %zu",
                       count, runs * run);
    if (count > 0 && !(blocks && codes && scales))
        return MX_FAIL(MXJIT_INVALID_ARGUMENT, "the blocks, codes or scales are a null pointer");
    for (size_t i = 0; i < count / run; i++) {
        const uint8_t *block = (const uint8_t *)blocks + i / runs * runs * (1 + run / 2);
        ((uint8_t *)scales)[i] = block[i % runs];
        convert_run((uint8_t *)codes + i * run / 2, block + runs + i % runs * run / 2, (int)run);
    }
    return MXJIT_OK;
}
