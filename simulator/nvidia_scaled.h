/* What the models of Blackwell's two kinds of block-scaled products share. */
#ifndef MX_SIM_NVIDIA_SCALED_H
#define MX_SIM_NVIDIA_SCALED_H

#include <stdint.h>

/* Numbered as in the instruction descriptor of .kind::mxf8f6f4. */
typedef enum {
    MX_PTX_E4M3 = 0,
    MX_PTX_E5M2 = 1,
    MX_PTX_E2M3 = 3,
    MX_PTX_E3M2 = 4,
    MX_PTX_E2M1 = 5,
} mx_ptx_element;

/* The valid combinations of a .kind, a size of the scale vector and a type of scale. */
typedef enum { MX_PTX_MXF8F6F4_1X, MX_PTX_MXF4_2X, MX_PTX_NVF4_4X } mx_ptx_scaling;

enum { MX_PTX_MAX_DEPTH = 64 };

static inline int mx_ptx_depth(mx_ptx_scaling scaling) {
    return scaling == MX_PTX_MXF8F6F4_1X ? 32 : 64;
}

/* The scales of one row, in one instruction. */
static inline int mx_ptx_scale_count(mx_ptx_scaling scaling) {
    return 1 << scaling;
}

int mx_ptx_element_bits(mx_ptx_element type);

/* The values of one row. Its scales are the low bytes of a word. A stray bit makes a NaN. */
void mx_ptx_scale_row(mx_ptx_scaling scaling, mx_ptx_element type, const uint8_t codes[],
                      uint32_t scales, double values[]);

float mx_ptx_add_products(float sum, int depth, const double a[], const double b[]);

#endif
