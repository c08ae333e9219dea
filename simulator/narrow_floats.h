/* Narrow floats on a host that may have none. */
#ifndef MX_SIM_NARROW_FLOATS_H
#define MX_SIM_NARROW_FLOATS_H

#include <llvm-c/Types.h>
#include <stdint.h>
#include <string.h>

static inline float mx_sim_float_of_bits(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline float mx_sim_widen_bf16(uint16_t bits) {
    return mx_sim_float_of_bits((uint32_t)bits << 16);
}

static inline float mx_sim_widen_f16(uint16_t bits) {
    uint32_t magnitude = bits & 0x7FFFU;
    uint32_t rebias = magnitude >= 0x7C00 ? 255 - 31 : 127 - 15;
    float value = magnitude < 0x400 ? (float)magnitude * 0x1p-24F
                                    : mx_sim_float_of_bits((magnitude << 13) + (rebias << 23));
    return bits & 0x8000 ? -value : value;
}

static inline float mx_sim_widen_e4m3(uint8_t bits) {
    uint16_t magnitude = (bits & 0x7FU) == 0x7F ? 0x7E00 : (bits & 0x7FU) << 7;
    return mx_sim_widen_f16((bits & 0x80U) << 8 | magnitude) * 0x1p8F;
}

/* Adds the conversion routines that LLVM's back ends expect of compiler-rt, which the process may
 * lack. They round to nearest even and keep subnormals. */
void mx_sim_define_conversions(LLVMModuleRef module);

/* Makes the function round to 16 bits by those routines on a host whose back end would not call
 * them. The code for aarch64 keeps a NaN's payload, and its carry can make a zero of the NaN. */
void mx_sim_round_by_calls(LLVMValueRef function);

#endif
