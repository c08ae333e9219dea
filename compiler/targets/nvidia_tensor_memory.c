#include "compiler/targets/nvidia_tensor_memory.h"

#include "compiler/targets/nvidia_calls.h"

void nv_tensor_allocate(value word, int columns) {
    run(word.ir, "llvm.nvvm.tcgen05.alloc.shared.cg1", ARGUMENTS(word, ir_literal(columns)));
    run(word.ir, "llvm.nvvm.tcgen05.relinq.alloc.permit.cg1", 0, NULL);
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

/* E2M1 has one number where codes are packed in pairs, and another where each has a byte. */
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
                   int step, value acc, value accumulates) {
    int first_scale = step * mma->depth / mma->span;
    value arguments[7] = {acc, [6] = accumulates};
    arguments[1] = codes_descriptor(weights, step);
    arguments[2] = codes_descriptor(x, step);
    arguments[3] = ir_literal(instruction_descriptor(mma, weights, x, first_scale % 4));
    arguments[4] = scale_word(weights, first_scale / 4);
    arguments[5] = scale_word(x, first_scale / 4);
    line text = {0};
    append(
        &text,
        "tcgen05.mma.cta_group::1.kind::%s.block_scale.block%d [$0], $1, $2, $3, [$4], [$5], $6;",
        mma->code_bits == 4 ? "mxf4nvf4" : "mxf8f6f4", mma->span);
    ir_assembly(acc.ir, text.text, "r,l,l,r,r,r,b,~{memory}", no_results, MX_COUNT(arguments),
                arguments);
}

/* The instruction descriptor of .kind::f16 has f32 sums, and counts its rows by 16. */
void nv_tensor_mma_halves(ir_type pair, value weights, nv_descriptor x, value tokens, value acc,
                          value accumulates) {
    uint32_t type = pair == IR_BF16X2;
    uint32_t fixed = 1U << 4 | type << 7 | type << 10 | NV_TENSOR_LANES / 16 << 24;
    value instruction = bor(shl(quot(tokens, 8), 17), fixed);
    x.high |= FIFTH_GENERATION;
    value matrix = nv_descriptor_joined(x);
    ir_assembly(acc.ir, "tcgen05.mma.cta_group::1.kind::f16 [$0], [$1], $2, $3, $4;",
                "r,r,l,r,b,~{memory}", no_results,
                ARGUMENTS(acc, weights, matrix, instruction, accumulates));
}

/* Two of .16x128b have the fragments of one operand of m16n8k16. */
void nv_tensor_store(value address, int instructions, const value weights[]) {
    int count = 4 * instructions;
    line text = {0};
    append(&text, "tcgen05.st.sync.aligned.16x128b.x%d.b32 [$0], ", 2 * instructions);
    append_operands(&text, 1, count);
    append(&text, ";");
    line constraints = {0};
    for (int i = 0; i <= count; i++)
        append(&constraints, "r,");
    append(&constraints, "~{memory}");
    value arguments[1 + 4 * NV_MOST_STORED] = {address};
    memcpy(&arguments[1], weights, sizeof(value) * (size_t)count);
    ir_assembly(address.ir, text.text, constraints.text, no_results, count + 1, arguments);
}

void nv_tensor_await_stores(mx_ir *ir) {
    ir_assembly(ir, "tcgen05.wait::st.sync.aligned;", "~{memory}", no_results, 0, NULL);
}

void nv_tensor_commit(value barrier) {
    run(barrier.ir, "llvm.nvvm.tcgen05.commit.shared.cg1", ARGUMENTS(barrier));
}

enum { GROUP_SUMS = 4, GROUP_COLUMNS = 8, MOST_GROUPS = 16 };

/* `groups` is a power of two. */
static void start_load(value address, int groups, value acc[]) {
    int count = groups * GROUP_SUMS;
    line text = {0};
    append(&text, "tcgen05.ld.sync.aligned.16x256b.x%d.b32 ", groups);
    append_operands(&text, 0, count);
    append(&text, ", [$%d];", count);
    line constraints = {0};
    for (int i = 0; i < count; i++)
        append(&constraints, "=f,");
    append(&constraints, "r,~{memory}");
    ir_assembly(address.ir, text.text, constraints.text, (ir_results){IR_F32, count, acc},
                ARGUMENTS(address));
}

void nv_tensor_load(value address, int groups, value acc[]) {
    for (int first = 0, at_once = MOST_GROUPS; at_once > 0; at_once /= 2)
        for (; first + at_once <= groups; first += at_once)
            start_load(add(address, first * GROUP_COLUMNS), at_once, &acc[first * GROUP_SUMS]);
    ir_assembly(address.ir, "tcgen05.wait::ld.sync.aligned;", "~{memory}", no_results, 0, NULL);
    nv_pin(groups * GROUP_SUMS, acc);
}
