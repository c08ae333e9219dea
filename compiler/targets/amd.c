#include "compiler/targets/amd.h"

#include <stdio.h>
#include <string.h>

#include "compiler/ir/module.h"
#include "compiler/targets/amd_code_object.h"
#include "compiler/targets/amd_linker.h"
#include "runtime/base/arithmetic.h"

enum { LANES = 64, SIMDS = 4, ACCS = 4 /* of one MFMA, in one lane */ };

/* ---- Threads and memory --------------------------------------------------------------------- */

static value thread_index(mx_ir *ir) {
    return ir_call(ir, "llvm.amdgcn.workitem.id.x", IR_I32, 0, NULL);
}

static value block_index(mx_ir *ir) {
    return ir_call(ir, "llvm.amdgcn.workgroup.id.x", IR_I32, 0, NULL);
}

/* A barrier orders no memory by itself. The fences become the waits that it needs. At a wave's
 * scope LLVM would count on the order of LDS and leave them out, which race detectors report. */
static void synchronize(mx_ir *ir, const char *barrier) {
    ir_fence(ir, LLVMAtomicOrderingRelease, "workgroup");
    ir_intrinsic(ir, barrier, (ir_results){0}, 0, NULL);
    ir_fence(ir, LLVMAtomicOrderingAcquire, "workgroup");
}

static void sync_block(mx_ir *ir) {
    synchronize(ir, "llvm.amdgcn.s.barrier");
}

static void sync_warp(mx_ir *ir) {
    synchronize(ir, "llvm.amdgcn.wave.barrier");
}

static value broadcast(value v) {
    return ir_call(v.ir, "llvm.amdgcn.readfirstlane.i32", IR_I32, 1, &v);
}

static value fast_exp2(value v) {
    return ir_call(v.ir, "llvm.amdgcn.exp2.f32", IR_F32, 1, &v);
}

static value reciprocal(value v) {
    return ir_call(v.ir, "llvm.amdgcn.rcp.f32", IR_F32, 1, &v);
}

static value square_root(value v) {
    return ir_call(v.ir, "llvm.amdgcn.sqrt.f32", IR_F32, 1, &v);
}

static void load_once(value address, int count, value words[]) {
    load_many(address, IR_I32, count, words);
}

static value count_in(value counter) {
    value before = update_atomic(IR_ADD, counter, ir_constant(counter.ir, IR_I64, 1));
    LLVMSetOrdering(before.node, LLVMAtomicOrderingAcquireRelease);
    return before;
}

static void pin(int count, value values[]) {
    for (int i = 0; i < count; i++) {
        value before = values[i];
        ir_assembly(before.ir, "", "=v,0", (ir_results){before.type, 1, &values[i]}, 1, &before);
    }
}

static value pin_sums(value sums) {
    value pinned;
    ir_assembly(sums.ir, "", "=a,0", (ir_results){sums.type, 1, &pinned}, 1, &sums);
    return pinned;
}

static void keep_order(mx_ir *ir) {
    value may_cross = ir_literal(0);
    ir_intrinsic(ir, "llvm.amdgcn.sched.barrier", (ir_results){0}, 1, &may_cross);
}

/* ---- Loads straight to LDS ------------------------------------------------------------------ */

enum { LANE_BYTES = 16 };

static const char far_copy[] = "llvm.amdgcn.global.load.lds";
static const char near_copy[] = "llvm.amdgcn.raw.buffer.load.lds";

static void warp_copy(value to, value from) {
    value arguments[5] = {from, to, ir_literal(LANE_BYTES)}; /* no offset, no cache policy */
    ir_intrinsic(to.ir, far_copy, (ir_results){0}, MX_COUNT(arguments), arguments);
}

/* Through a buffer with no stride and no end. Any format will do but 0, which is none. */
static void warp_copy_near(value to, value base, value offset) {
    enum { DATA_FORMAT_32 = 4 << 15 };
    value address = reinterpret(base, IR_I64);
    value words[4];
    words[0] = convert(address, IR_I32);
    words[1] = band(convert(shr(address, 32), IR_I32), 0xFFFF);
    words[2] = ir_constant(to.ir, IR_I32, UINT32_MAX);
    words[3] = ir_constant(to.ir, IR_I32, DATA_FORMAT_32);
    value arguments[7] = {vector_of(4, words), to, ir_literal(LANE_BYTES), offset};
    ir_intrinsic(to.ir, near_copy, (ir_results){0}, MX_COUNT(arguments), arguments);
}

/* A fence would wait for every copy. Accesses to global memory end in the order of their start, so
 * vmcnt can leave the latest under way; lgkmcnt(0) ends the wave's own reads and writes of LDS. */
static void sync_after_warp_copies(mx_ir *ir, int pending) {
    enum { MOST_VMCNT = 63, ANY_EXPCNT = 7 << 4 };
    int vmcnt = (int)mx_min(pending, MOST_VMCNT);
    value counts = ir_literal(vmcnt % 16 | vmcnt / 16 << 14 | ANY_EXPCNT);
    hold_memory_accesses(ir);
    ir_intrinsic(ir, "llvm.amdgcn.s.waitcnt", (ir_results){0}, 1, &counts);
    ir_intrinsic(ir, "llvm.amdgcn.s.barrier", (ir_results){0}, 0, NULL);
    hold_memory_accesses(ir);
}

static bool is_warp_copy(LLVMValueRef instruction) {
    if (!LLVMIsACallInst(instruction))
        return false;
    size_t length = 0;
    const char *name = LLVMGetValueName2(LLVMGetCalledValue(instruction), &length);
    return strcmp(name, far_copy) == 0 || strcmp(name, near_copy) == 0;
}

static bool accesses_lds(mx_ir *ir, LLVMValueRef instruction) {
    bool stores = LLVMIsAStoreInst(instruction);
    return (stores || LLVMIsALoadInst(instruction)) &&
           LLVMTypeOf(LLVMGetOperand(instruction, stores)) == ir_llvm_type(ir, IR_SHARED);
}

static LLVMMetadataRef named_node(mx_ir *ir, const char *name, LLVMMetadataRef parent) {
    LLVMMetadataRef parts[] = {LLVMMDStringInContext2(ir->context, name, strlen(name)), parent};
    return LLVMMDNodeInContext2(ir->context, parts, parent ? 2 : 1);
}

static void set_scopes(mx_ir *ir, LLVMValueRef access, const char *kind, const char *scope) {
    LLVMMetadataRef node = named_node(ir, scope, named_node(ir, "LDS", NULL));
    LLVMMetadataRef list = LLVMMDNodeInContext2(ir->context, &node, 1);
    LLVMSetMetadata(access, LLVMGetMDKindIDInContext(ir->context, kind, (unsigned)strlen(kind)),
                    LLVMMetadataAsValue(ir->context, list));
}

/* Before an access to LDS, LLVM waits for each copy that may touch the same bytes. The kernel's own
 * waits keep the two apart, so say that none does. */
static void separate_warp_copies(mx_ir *ir) {
    if (!LLVMGetNamedFunction(ir->module, far_copy) && !LLVMGetNamedFunction(ir->module, near_copy))
        return;
    for (LLVMBasicBlockRef block = LLVMGetFirstBasicBlock(ir->function); block;
         block = LLVMGetNextBasicBlock(block))
        for (LLVMValueRef it = LLVMGetFirstInstruction(block); it; it = LLVMGetNextInstruction(it))
            if (is_warp_copy(it))
                set_scopes(ir, it, "alias.scope", "copies");
            else if (accesses_lds(ir, it))
                set_scopes(ir, it, "noalias", "copies");
}

/* ---- Matrix instructions and conversions ---------------------------------------------------- */

static value vector_of_halves(int count, const value words[], ir_type half) {
    mx_ir *ir = words[0].ir;
    LLVMTypeRef type = LLVMVectorType(ir_llvm_type(ir, half), 2 * (unsigned)count);
    return ir_wrap(ir, half, LLVMBuildBitCast(ir->builder, vector_of(count, words).node, type, ""));
}

/* Each operand is so many words of `half`. */
static void mfma_twice(const char *name, ir_type half, int words, const value weights[],
                       const value x[], value acc[]) {
    for (int which = 0; which < 2; which++) {
        value own[ACCS];
        for (int i = 0; i < ACCS; i++)
            own[i] = acc[2 * i + which];
        value arguments[6] = {0}; /* the last three would broadcast parts of the operands */
        arguments[0] = vector_of_halves(words, &weights[words * which], half);
        arguments[1] = vector_of_halves(words, x, half);
        arguments[2] = vector_of(ACCS, own);
        value result = ir_call(x[0].ir, name, IR_F32X4, MX_COUNT(arguments), arguments);
        for (int i = 0; i < ACCS; i++)
            acc[2 * i + which] = vector_element(result, IR_F32, i);
    }
}

void amd_mfma_k16(ir_type pair, const value weights[], const value x[], value acc[]) {
    if (pair == IR_F16X2)
        mfma_twice("llvm.amdgcn.mfma.f32.16x16x16f16", IR_F16, 2, weights, x, acc);
    else
        mfma_twice("llvm.amdgcn.mfma.f32.16x16x16bf16.1k", IR_I16, 2, weights, x, acc);
}

void amd_mfma_k32(ir_type pair, const value weights[], const value x[], value acc[]) {
    if (pair == IR_F16X2)
        mfma_twice("llvm.amdgcn.mfma.f32.16x16x32.f16", IR_F16, 4, weights, x, acc);
    else
        mfma_twice("llvm.amdgcn.mfma.f32.16x16x32.bf16", IR_BF16, 4, weights, x, acc);
}

/* The instruction numbers them E4M3, E5M2, E2M3, E3M2, E2M1. */
static int format_number(const mx_encoding *element) {
    switch (mx_encoding_bits(element)) {
    case 8: return element->exponent_bits - 4;
    case 6: return element->exponent_bits;
    default: return 4;
    }
}

void amd_mfma_scaled(const mx_scaled_operand *weights, const mx_scaled_operand *x, value acc[]) {
    int weight_words = mx_encoding_bits(weights->element);
    int x_words = mx_encoding_bits(x->element);
    char name[80];
    (void)snprintf(name, sizeof name, "llvm.amdgcn.mfma.scale.f32.16x16x128.f8f6f4.v%di32.v%di32",
                   weight_words, x_words);
    value arguments[9] = {[3] = ir_literal(format_number(weights->element)),
                          ir_literal(format_number(x->element)),
                          ir_literal(weights->scale_byte),
                          weights->scale,
                          ir_literal(x->scale_byte),
                          x->scale};
    arguments[0] = vector_of(weight_words, weights->codes);
    arguments[1] = vector_of(x_words, x->codes);
    arguments[2] = vector_of(ACCS, acc);
    value result = ir_call(x->scale.ir, name, IR_F32X4, MX_COUNT(arguments), arguments);
    for (int i = 0; i < ACCS; i++)
        acc[i] = vector_element(result, IR_F32, i);
}

static value convert_codes(const mx_encoding *element, ir_type pair, value word, int index,
                           value scale) {
    static const char *const formats[] = {"fp8", "bf8", [4] = "fp4"};
    static const char *const types[] = {
        [IR_F16X2] = "f16", [IR_BF16X2] = "bf16", [IR_F32X2] = "f32"};
    char name[64];
    (void)snprintf(name, sizeof name, "llvm.amdgcn.cvt.scalef32.pk.%s.%s", types[pair],
                   formats[format_number(element)]);
    value which = ir_constant(word.ir, mx_encoding_bits(element) == 8 ? IR_BOOL : IR_I32, index);
    return ir_call(word.ir, name, pair, 3, (value[]){word, scale, which});
}

/* The instruction takes one scale for all 32 codes, and a lane's codes have four or more. */
static void widen_codes(const mx_encoding *element, const value words[], bool to_f16,
                        value pairs[]) {
    mx_ir *ir = words[0].ir;
    char name[64];
    (void)snprintf(name, sizeof name, "llvm.amdgcn.cvt.scalef32.pk32.%s.%s", to_f16 ? "f16" : "f32",
                   element->exponent_bits == 2 ? "fp6" : "bf6");
    value codes = vector_of(mx_encoding_bits(element), words);
    value numbers =
        ir_call(ir, name, to_f16 ? IR_F16X32 : IR_F32X32, 2, (value[]){codes, ir_float(ir, 1)});
    for (int i = 0; i < 16; i++) {
        value two[2];
        for (int half = 0; half < 2; half++)
            two[half] = vector_element(numbers, to_f16 ? IR_F16 : IR_F32, 2 * i + half);
        pairs[i] = reinterpret(vector_of(2, two), to_f16 ? IR_I32 : IR_F32X2);
    }
}

/* ---- Kernels -------------------------------------------------------------------------------- */

/* What a kernel does not disown, the runtime must set up for each of its launches. */
static const char *const unused_inputs[] = {
    "amdgpu-no-implicitarg-ptr", "amdgpu-no-hostcall-ptr",       "amdgpu-no-heap-ptr",
    "amdgpu-no-default-queue",   "amdgpu-no-multigrid-sync-arg", "amdgpu-no-completion-action",
    "amdgpu-no-dispatch-ptr",    "amdgpu-no-dispatch-id",        "amdgpu-no-queue-ptr",
    "amdgpu-no-workgroup-id-y",  "amdgpu-no-workgroup-id-z",     "amdgpu-no-workitem-id-y",
    "amdgpu-no-workitem-id-z",   "amdgpu-no-lds-kernel-id",      "amdgpu-no-flat-scratch-init",
};

static void mark_kernel(mx_ir *ir) {
    const LLVMAttributeIndex function = LLVMAttributeFunctionIndex;
    int threads = ir->recipe.threads;
    char text[32];
    LLVMSetFunctionCallConv(ir->function, LLVMAMDGPUKERNELCallConv);
    (void)snprintf(text, sizeof text, "%d,%d", threads, threads);
    ir_annotate(ir, function, "amdgpu-flat-work-group-size", text);
    int64_t waves = mx_ceil_div(mx_ceil_div(threads, LANES) * ir->occupancy, SIMDS);
    (void)snprintf(text, sizeof text, "%d", (int)waves);
    ir_annotate(ir, function, "amdgpu-waves-per-eu", text);
    ir_annotate(ir, function, "uniform-work-group-size", "true");
    (void)snprintf(text, sizeof text, "%d", ir->accumulator_registers);
    ir_annotate(ir, function, "amdgpu-agpr-alloc", text);
    for (int i = 0; i < MX_COUNT(unused_inputs); i++)
        ir_annotate(ir, function, unused_inputs[i], "");
    separate_warp_copies(ir);

    /* Version 5, which every ROCm since 6.0 loads. */
    static const char version[] = "amdhsa_code_object_version";
    LLVMAddModuleFlag(ir->module, LLVMModuleFlagBehaviorError, version, sizeof version - 1,
                      LLVMValueAsMetadata(ir_constant(ir, IR_I32, 500).node));
}

const mx_isa mx_amd = {
    .back_end = {.triple = "amdgcn-amd-amdhsa",
                 .stack_layout = "A5",
                 .block_scope = "workgroup",
                 .device_scope = "agent",
                 .mark_kernel = mark_kernel},
    .lanes = LANES,
    .link = mx_amd_link,
    .inspect = mx_amd_inspect,
    .thread_index = thread_index,
    .block_index = block_index,
    .sync_block = sync_block,
    .sync_warp = sync_warp,
    .broadcast = broadcast,
    .exp2 = fast_exp2,
    .reciprocal = reciprocal,
    .square_root = square_root,
    .load_once = load_once,
    .count_in = count_in,
    .pin = pin,
    .pin_sums = pin_sums,
    .keep_order = keep_order,
    .convert_codes = convert_codes,
    .widen_codes = widen_codes,
    .warp_copy = warp_copy,
    .warp_copy_near = warp_copy_near,
    .sync_after_warp_copies = sync_after_warp_copies,
};
