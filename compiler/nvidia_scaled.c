#include "compiler/nvidia_scaled.h"

#include <stdio.h>
#include <string.h>

#include "runtime/arithmetic.h"

#define ARGUMENTS(...) MX_COUNT(((value[]){__VA_ARGS__})), ((value[]){__VA_ARGS__})

static const ir_results no_results = {0};

/* ---- In registers --------------------------------------------------------------------------- */

void nv_load_matrices(value row, int count, value words[]) {
    char name[64];
    (void)snprintf(name, sizeof name, "llvm.nvvm.ldmatrix.sync.aligned.m8n8.x%d.b16.p3", count);
    ir_intrinsic(row.ir, name, (ir_results){IR_I32, count, words}, ARGUMENTS(row));
}

static void multiply(const char *shape_and_kind, const char *scale_type,
                     const mx_scaled_operand *weights, const mx_scaled_operand *x, value sums[]) {
    mx_ir *ir = x->scale.ir;
    char name[128];
    (void)snprintf(name, sizeof name, "llvm.nvvm.mma.block.scale.%s.f32.%s.%s.f32.%s",
                   shape_and_kind, weights->element->name, x->element->name, scale_type);
    const value *a = weights->codes;
    value first_lanes = ir_constant(ir, IR_I16, 0);
    ir_intrinsic(ir, name, (ir_results){IR_F32, 4, sums},
                 ARGUMENTS(a[0], a[1], a[2], a[3], x->codes[0], x->codes[1], sums[0], sums[1],
                           sums[2], sums[3], weights->scale,
                           ir_constant(ir, IR_I16, weights->scale_byte), first_lanes, x->scale,
                           ir_constant(ir, IR_I16, x->scale_byte), first_lanes));
}

void nv_mma_mxf4(const mx_scaled_operand *weights, const mx_scaled_operand *x, value sums[]) {
    multiply("m16n8k64.row.col.mxf4nvf4.scale.2x", "ue8m0", weights, x, sums);
}

void nv_mma_nvf4(const mx_scaled_operand *weights, const mx_scaled_operand *x, value sums[]) {
    multiply("m16n8k64.row.col.mxf4nvf4.scale.4x", "ue4m3", weights, x, sums);
}

void nv_mma_mxf8f6f4(const mx_scaled_operand *weights, const mx_scaled_operand *x, value sums[]) {
    multiply("m16n8k32.row.col.mxf8f6f4.scale.1x", "ue8m0", weights, x, sums);
}

/* ---- In tensor memory ----------------------------------------------------------------------- */

value nv_elect(mx_ir *ir) {
    value is_elected;
    ir_assembly(ir, "elect.sync _|$0, -1;", "=b", (ir_results){IR_BOOL, 1, &is_elected}, 0, NULL);
    return is_elected;
}

void nv_tensor_allocate(value word, int columns) {
    ir_intrinsic(word.ir, "llvm.nvvm.tcgen05.alloc.shared.cg1", no_results,
                 ARGUMENTS(word, ir_literal(columns)));
    ir_intrinsic(word.ir, "llvm.nvvm.tcgen05.relinq.alloc.permit.cg1", no_results, 0, NULL);
}

void nv_tensor_free(value address, int columns) {
    ir_assembly(address.ir, "tcgen05.dealloc.cta_group::1.sync.aligned.b32 $0, $1;",
                "r,n,~{memory}", no_results, ARGUMENTS(address, ir_literal(columns)));
}

void nv_tensor_fence_before(mx_ir *ir) {
    ir_assembly(ir, "tcgen05.fence::before_thread_sync;", "~{memory}", no_results, 0, NULL);
}

void nv_tensor_fence_after(mx_ir *ir) {
    ir_assembly(ir, "tcgen05.fence::after_thread_sync;", "~{memory}", no_results, 0, NULL);
}

/* PTX ISA, "Shared memory descriptor". It is wgmma's, with a mark for the generation. */
enum { FIFTH_GENERATION = 1 << 14, ROW_BYTES = 128, STEP_BYTES = 32 };

static value codes_descriptor(const nv_tensor_operand *operand, int step) {
    nv_descriptor descriptor = nv_wgmma_descriptor(operand->codes, ROW_BYTES);
    descriptor.high |= FIFTH_GENERATION;
    return nv_descriptor_joined(nv_wgmma_advance(descriptor, step * STEP_BYTES));
}

void nv_tensor_copy_scales(value to, value tile) {
    enum { STRIDE_OF_8_ROWS = 8 }; /* of 16 bytes each, with no swizzle */
    value address = band(shr(reinterpret(tile, IR_I32), 4), 0x3FFF);
    value from =
        nv_descriptor_joined((nv_descriptor){address, FIFTH_GENERATION | STRIDE_OF_8_ROWS});
    ir_assembly(to.ir, "tcgen05.cp.cta_group::1.32x128b.warpx4 [$0], $1;", "r,l,~{memory}",
                no_results, ARGUMENTS(to, from));
}

static uint32_t type_number(const mx_mma *mma, const mx_encoding *element) {
    static const uint32_t by_exponent_bits[] = {[4] = 0, [5] = 1, [2] = 3, [3] = 4};
    if (mx_encoding_bits(element) == 4)
        return mma->code_bits == 4 ? 1 : 5;
    return by_exponent_bits[element->exponent_bits];
}

/* PTX ISA, "Instruction descriptor": dense, K-major, and nothing negated. */
static uint32_t instruction_descriptor(const mx_mma *mma, const nv_tensor_operand *a,
                                       const nv_tensor_operand *b, uint32_t scale_byte) {
    return scale_byte << 4 | type_number(mma, a->element) << 7 |
           type_number(mma, b->element) << 10 | (uint32_t)b->rows / 8 << 17 |
           (uint32_t)!mma->scales_have_mantissa << 23 | (uint32_t)a->rows / 128 << 27 |
           scale_byte << 29;
}

static value scale_word(const nv_tensor_operand *operand, int word) {
    int64_t tiles = mx_ceil_div(operand->rows, NV_TENSOR_LANES);
    return add(operand->scales, word * tiles * NV_SCALE_TILE_COLUMNS);
}

void nv_tensor_mma(const mx_mma *mma, const nv_tensor_operand *weights, const nv_tensor_operand *x,
                   int step, value sums, value accumulates) {
    int scale = step * mma->depth / mma->span;
    value arguments[7] = {sums, [6] = accumulates};
    arguments[1] = codes_descriptor(weights, step);
    arguments[2] = codes_descriptor(x, step);
    arguments[3] = ir_literal(instruction_descriptor(mma, weights, x, scale % 4));
    arguments[4] = scale_word(weights, scale / 4);
    arguments[5] = scale_word(x, scale / 4);
    char text[128];
    (void)snprintf(
        text, sizeof text,
        "tcgen05.mma.cta_group::1.kind::%s.block_scale.block%d [$0], $1, $2, $3, [$4], [$5], $6;",
        mma->code_bits == 4 ? "mxf4nvf4" : "mxf8f6f4", mma->span);
    ir_assembly(sums.ir, text, "r,l,l,r,r,r,b,~{memory}", no_results, MX_COUNT(arguments),
                arguments);
}

void nv_tensor_commit(value barrier) {
    ir_intrinsic(barrier.ir, "llvm.nvvm.tcgen05.commit.shared.cg1", no_results, ARGUMENTS(barrier));
}

enum { GROUP_SUMS = 4, GROUP_COLUMNS = 8, MOST_GROUPS = 16 };

/* `groups` is a power of two. */
static void start_load(value address, int groups, value sums[]) {
    int count = groups * GROUP_SUMS;
    char text[64 + 5 * MOST_GROUPS * GROUP_SUMS];
    char constraints[16 + 3 * MOST_GROUPS * GROUP_SUMS];
    int length = snprintf(text, sizeof text, "tcgen05.ld.sync.aligned.16x256b.x%d.b32 ", groups);
    for (int i = 0; i < count; i++) {
        length += snprintf(text + length, sizeof text - length, "%s$%d", i ? ", " : "{", i);
        memcpy(&constraints[3 * i], "=f,", sizeof "=f,");
    }
    (void)snprintf(text + length, sizeof text - length, "}, [$%d];", count);
    memcpy(&constraints[3 * count], "r,~{memory}", sizeof "r,~{memory}");
    ir_assembly(address.ir, text, constraints, (ir_results){IR_F32, count, sums},
                ARGUMENTS(address));
}

void nv_tensor_load(value address, int groups, value sums[]) {
    for (int first = 0, at_once = MOST_GROUPS; at_once > 0; at_once /= 2)
        for (; first + at_once <= groups; first += at_once)
            start_load(add(address, first * GROUP_COLUMNS), at_once, &sums[first * GROUP_SUMS]);
    ir_assembly(address.ir, "tcgen05.wait::ld.sync.aligned;", "~{memory}", no_results, 0, NULL);
    nv_pin(groups * GROUP_SUMS, sums);
}
