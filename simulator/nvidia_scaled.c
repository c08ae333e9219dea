/* The arithmetic of block scaling, and the models of cvt from its codes and of mma.sync with
 * .block_scale. */
#include "simulator/nvidia_scaled.h"

#include <math.h>

#include "simulator/narrow_floats.h"
#include "simulator/nvidia.h"

int mx_ptx_element_bits(mx_ptx_element type) {
    return type == MX_PTX_E2M1 ? 4 : type >= MX_PTX_E2M3 ? 6 : 8;
}

/* The narrow types are f16 with fewer bits, another bias, and no infinity or NaN. */
static float element_value(mx_ptx_element type, unsigned code) {
    if (code >> mx_ptx_element_bits(type))
        return NAN;
    switch (type) {
    case MX_PTX_E4M3: return mx_sim_widen_e4m3(code);
    case MX_PTX_E5M2: return mx_sim_widen_f16(code << 8);
    case MX_PTX_E2M3: return mx_sim_widen_f16((code & 32) << 10 | (code & 31) << 7) * 0x1p14F;
    case MX_PTX_E3M2: return mx_sim_widen_f16((code & 32) << 10 | (code & 31) << 8) * 0x1p12F;
    default: return mx_sim_widen_f16((code & 8) << 12 | (code & 7) << 9) * 0x1p14F;
    }
}

/* f16 holds every such value. */
static uint32_t as_f16(float number) {
    uint32_t sign = signbit(number) ? 0x8000 : 0;
    if (!isfinite(number))
        return isnan(number) ? 0x7FFF : sign | 0x7C00;
    int exponent = fabsf(number) < 0x1p-14F ? -14 : ilogbf(number);
    return sign | (((exponent + 14) << 10) + (uint32_t)ldexpf(fabsf(number), 10 - exponent));
}

/* A mov splits a word into pairs, from the low bits up. A cvt keeps the order within each. */
static void widen_word(mx_sim_thread *thread) {
    mx_ptx_element type = thread->site->model->variant;
    int bits = mx_ptx_element_bits(type);
    uint64_t codes = thread->in[0].bits;
    for (int pair = 0; pair < thread->site->result_count; pair++) {
        thread->out[pair].bits = 0;
        for (int half = 0; half < 2; half++, codes >>= bits)
            thread->out[pair].bits |= as_f16(element_value(type, codes % (1U << bits)))
                                      << 16 * half;
    }
}

/* Each code of the pair is multiplied by its own E8M0 byte. How that rounds, overflows and
 * underflows is not modeled: what is no normal number becomes a NaN. */
static void convert_scaled(mx_sim_thread *thread) {
    uint64_t codes = thread->in[0].bits >> 8 * thread->site->model->variant;
    thread->out[0].bits = 0;
    for (int half = 0; half < 2; half++) {
        float code = element_value(MX_PTX_E2M1, codes >> 4 * half & 15);
        int scale = (uint8_t)(thread->in[1].bits >> 8 * half);
        mx_sim_value number = {.real = ldexpf(code, scale - 127)};
        bool is_modeled = scale != 0xFF && (code == 0 || isnormal(number.real));
        thread->out[0].bits |= (is_modeled ? number.real_bits >> 16 : 0x7FFF) << 16 * half;
    }
}

#define SCALED_CVT(i)                                                                              \
    {"{.reg .b8 c<4>; mov.b32 {c0, c1, c2, c3}, $1;"                                               \
     "cvt.rn.scaled::n2::ue8m0.bf16x2.e2m1x2 $0, c" #i ", $2;}",                                   \
     .run = convert_scaled, i}
#define CVT(type, i) "cvt.rn.f16x2." type "x2 $" #i ", c" #i ";"
#define WIDEN_BYTES(type) "{.reg .b16 c<2>; mov.b32 {c0, c1}, $2;" CVT(type, 0) CVT(type, 1) "}"

const mx_sim_model mx_ptx_widening_models[] = {
    {"{.reg .b8 c<4>; mov.b32 {c0, c1, c2, c3}, $4;" CVT("e2m1", 0) CVT("e2m1", 1) CVT("e2m1", 2)
         CVT("e2m1", 3) "}",
     .run = widen_word, MX_PTX_E2M1},
    {WIDEN_BYTES("e4m3"), .run = widen_word, MX_PTX_E4M3},
    {WIDEN_BYTES("e5m2"), .run = widen_word, MX_PTX_E5M2},
    SCALED_CVT(0),
    SCALED_CVT(1),
    SCALED_CVT(2),
    SCALED_CVT(3),
    {0},
};

static double scale_value(mx_ptx_scaling scaling, uint8_t byte) {
    if (scaling == MX_PTX_NVF4_4X)
        return byte >> 7 ? NAN : mx_sim_widen_e4m3(byte);
    return byte == 0xFF ? NAN : ldexp(1, byte - 127);
}

void mx_ptx_scale_row(mx_ptx_scaling scaling, mx_ptx_element type, const uint8_t codes[],
                      uint32_t scales, double values[]) {
    int block = scaling == MX_PTX_NVF4_4X ? 16 : 32;
    for (int first = 0; first < mx_ptx_depth(scaling); first += block, scales >>= 8) {
        double scale = scale_value(scaling, (uint8_t)scales);
        for (int k = first; k < first + block; k++)
            values[k] = element_value(type, codes[k]) * scale;
    }
}

float mx_ptx_add_products(float sum, int depth, const double a[], const double b[]) {
    double products = 0;
    for (int k = 0; k < depth; k++)
        products += a[k] * b[k];
    return (float)(sum + products);
}

/* ---- mma.sync ------------------------------------------------------------------------------- */

/* Operands: A, B and C, and for each of A and B a word of scales, a byte-id and a thread-id. */
enum { A = 0, B = 4, C = 6, A_SCALES = 10, B_SCALES = 13, BYTE_ID = 1, THREAD_ID = 2 };
enum { ROWS = 16, COLUMNS = 8, QUAD = 4 };

/* A row of A, or a column of B. Its quad holds the first half of K in one register each, and the
 * second in another. */
static void gather_line(const mx_sim_thread quad[QUAD], const int registers[2],
                        mx_ptx_scaling scaling, mx_ptx_element type, uint8_t codes[]) {
    int per_register = mx_ptx_depth(scaling) / 2 / QUAD;
    int bits = 32 / per_register;
    for (int k = 0; k < mx_ptx_depth(scaling); k++) {
        uint64_t word = quad[k / per_register % QUAD].in[registers[k / per_register / QUAD]].bits;
        unsigned container = word >> k % per_register * bits & ((1U << bits) - 1);
        bool is_centered = type == MX_PTX_E2M1 && bits == 8;
        codes[k] = is_centered ? container >> 2 | container << 6 : container;
    }
}

static void check_selectors(mx_sim_thread *thread, mx_ptx_scaling scaling, int scales,
                            uint64_t thread_ids) {
    uint64_t byte_id = thread->in[scales + BYTE_ID].bits;
    if (byte_id > 3 || byte_id % mx_ptx_scale_count(scaling) != 0 ||
        thread->in[scales + THREAD_ID].bits >= thread_ids)
        mx_sim_fault(thread, "a block-scaled mma has an invalid scale selector");
}

static uint32_t scales_of(const mx_sim_thread *giver, int scales) {
    return (uint32_t)giver->in[scales].bits >> 8 * giver->in[scales + BYTE_ID].bits;
}

static void multiply(mx_sim_thread *thread) {
    mx_sim_thread *lanes = thread->warp->lanes;
    int variant = thread->site->model->variant;
    mx_ptx_scaling scaling = variant >> 8;
    mx_ptx_element a_type = variant >> 4 & 15;
    mx_ptx_element b_type = variant & 15;
    check_selectors(thread, scaling, A_SCALES, 2);
    check_selectors(thread, scaling, B_SCALES, QUAD);

    uint8_t codes[MX_PTX_MAX_DEPTH];
    double a[ROWS][MX_PTX_MAX_DEPTH];
    double b[COLUMNS][MX_PTX_MAX_DEPTH];
    for (int row = 0; row < ROWS; row++) {
        const mx_sim_thread *quad = &lanes[row % 8 * QUAD];
        const mx_sim_thread *giver = &quad[2 * thread->in[A_SCALES + THREAD_ID].bits + row / 8];
        gather_line(quad, (int[]){A + row / 8, A + 2 + row / 8}, scaling, a_type, codes);
        mx_ptx_scale_row(scaling, a_type, codes, scales_of(giver, A_SCALES), a[row]);
    }
    for (int column = 0; column < COLUMNS; column++) {
        const mx_sim_thread *quad = &lanes[column * QUAD];
        const mx_sim_thread *giver = &quad[thread->in[B_SCALES + THREAD_ID].bits];
        gather_line(quad, (int[]){B, B + 1}, scaling, b_type, codes);
        mx_ptx_scale_row(scaling, b_type, codes, scales_of(giver, B_SCALES), b[column]);
    }
    for (int lane = 0; lane < MX_PTX_LANES; lane++)
        for (int i = 0; i < 4; i++)
            lanes[lane].out[i].real =
                mx_ptx_add_products(lanes[lane].in[C + i].real, mx_ptx_depth(scaling),
                                    a[lane / QUAD + i / 2 * 8], b[lane % QUAD * 2 + i % 2]);
}

#define MODEL(name, scaling, a, b)                                                                 \
    {"llvm.nvvm.mma.block.scale." name, MX_SIM_FULL_WARP, .run = multiply,                         \
     (scaling) << 8 | (a) << 4 | (b)}
#define PAIR(a_name, a, b_name, b)                                                                 \
    MODEL("m16n8k32.row.col.mxf8f6f4.scale.1x.f32." a_name "." b_name ".f32.ue8m0",                \
          MX_PTX_MXF8F6F4_1X, a, b)
#define PAIRS(a_name, a)                                                                           \
    PAIR(a_name, a, "e4m3", MX_PTX_E4M3), PAIR(a_name, a, "e5m2", MX_PTX_E5M2),                    \
        PAIR(a_name, a, "e2m3", MX_PTX_E2M3), PAIR(a_name, a, "e3m2", MX_PTX_E3M2),                \
        PAIR(a_name, a, "e2m1", MX_PTX_E2M1)

const mx_sim_model mx_ptx_scaled_mma_models[] = {
    MODEL("m16n8k64.row.col.mxf4nvf4.scale.2x.f32.e2m1.e2m1.f32.ue8m0", MX_PTX_MXF4_2X, MX_PTX_E2M1,
          MX_PTX_E2M1),
    MODEL("m16n8k64.row.col.mxf4nvf4.scale.4x.f32.e2m1.e2m1.f32.ue4m3", MX_PTX_NVF4_4X, MX_PTX_E2M1,
          MX_PTX_E2M1),
    PAIRS("e4m3", MX_PTX_E4M3),
    PAIRS("e5m2", MX_PTX_E5M2),
    PAIRS("e2m3", MX_PTX_E2M3),
    PAIRS("e3m2", MX_PTX_E3M2),
    PAIRS("e2m1", MX_PTX_E2M1),
    {0},
};
