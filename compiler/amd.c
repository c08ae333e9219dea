#include "compiler/amd.h"

#include <stdio.h>
#include <string.h>

#include "compiler/ir_module.h"
#include "compiler/tool.h"
#include "runtime/arithmetic.h"
#include "runtime/status.h"

enum { LANES = 64, SIMDS = 4, SUMS = 4 /* of one MFMA, in one lane */ };

/* ---- Threads and memory --------------------------------------------------------------------- */

static value thread_index(mx_ir *ir) {
    return ir_call(ir, "llvm.amdgcn.workitem.id.x", IR_I32, 0, NULL);
}

static value block_index(mx_ir *ir) {
    return ir_call(ir, "llvm.amdgcn.workgroup.id.x", IR_I32, 0, NULL);
}

/* A barrier orders no memory by itself. The fences become the waits that it needs. */
static void synchronize(mx_ir *ir, const char *barrier, const char *scope) {
    ir_fence(ir, LLVMAtomicOrderingRelease, scope);
    ir_intrinsic(ir, barrier, (ir_results){0}, 0, NULL);
    ir_fence(ir, LLVMAtomicOrderingAcquire, scope);
}

static void sync_block(mx_ir *ir) {
    synchronize(ir, "llvm.amdgcn.s.barrier", "workgroup");
}

static void sync_warp(mx_ir *ir) {
    synchronize(ir, "llvm.amdgcn.wave.barrier", "wavefront");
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

/* ---- Matrix instructions -------------------------------------------------------------------- */

void amd_mfma_twice(ir_type pair, const value weights[], const value x[], value sums[]) {
    bool is_f16 = pair == IR_F16X2;
    const char *name =
        is_f16 ? "llvm.amdgcn.mfma.f32.16x16x16f16" : "llvm.amdgcn.mfma.f32.16x16x16bf16.1k";
    ir_type operand = is_f16 ? IR_F16X4 : IR_I16X4;
    for (int which = 0; which < 2; which++) {
        value own[SUMS];
        for (int i = 0; i < SUMS; i++)
            own[i] = sums[2 * i + which];
        value arguments[6] = {0}; /* the last three would broadcast parts of the operands */
        arguments[0] = reinterpret(vector_of(2, &weights[2 * which]), operand);
        arguments[1] = reinterpret(vector_of(2, x), operand);
        arguments[2] = vector_of(SUMS, own);
        value result = ir_call(x[0].ir, name, IR_F32X4, MX_COUNT(arguments), arguments);
        for (int i = 0; i < SUMS; i++)
            sums[2 * i + which] = vector_element(result, IR_F32, i);
    }
}

/* The instruction numbers them E4M3, E5M2, E2M3, E3M2, E2M1. */
static int format_number(const mx_encoding *element) {
    switch (mx_encoding_bits(element)) {
    case 8: return element->exponent_bits - 4;
    case 6: return element->exponent_bits;
    default: return 4;
    }
}

void amd_mfma_scaled(const mx_scaled_operand *weights, const mx_scaled_operand *x, value sums[]) {
    int weight_words = mx_encoding_bits(weights->element);
    int x_words = mx_encoding_bits(x->element);
    char name[80];
    (void)snprintf(name, sizeof name, "llvm.amdgcn.mfma.scale.f32.16x16x128.f8f6f4.v%di32.v%di32",
                   weight_words, x_words);
    value arguments[9] = {[3] = ir_literal(format_number(weights->element)),
                          ir_literal(format_number(x->element)),
                          ir_literal(0), /* which byte has the scale */
                          weights->scale,
                          ir_literal(0),
                          x->scale};
    arguments[0] = vector_of(weight_words, weights->codes);
    arguments[1] = vector_of(x_words, x->codes);
    arguments[2] = vector_of(SUMS, sums);
    value result = ir_call(x->scale.ir, name, IR_F32X4, MX_COUNT(arguments), arguments);
    for (int i = 0; i < SUMS; i++)
        sums[i] = vector_element(result, IR_F32, i);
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
    ir_annotate(ir, function, "amdgpu-agpr-alloc", "0"); /* sums stay in ordinary registers */
    for (int i = 0; i < MX_COUNT(unused_inputs); i++)
        ir_annotate(ir, function, unused_inputs[i], "");

    /* Version 5, which every ROCm since 6.0 loads. */
    static const char version[] = "amdhsa_code_object_version";
    LLVMAddModuleFlag(ir->module, LLVMModuleFlagBehaviorError, version, sizeof version - 1,
                      LLVMValueAsMetadata(ir_constant(ir, IR_I32, 500).node));
}

/* Versions before 15 cannot link these objects, so a plain ld.lld is the last choice. */
static mxjit_status link_code_object(mx_bytes object, mx_bytes *binary) {
    static const char *const names[] = {"../llvm/bin/ld.lld", "ld.lld-22", "ld.lld"};
    char lld[MX_PATH_BYTES];
    for (int i = 0; i < MX_COUNT(names); i++)
        if (mx_tool_find(names[i], "ROCM_PATH", "/opt/rocm", lld))
            return mx_tool_run(lld, "-shared", object.data, object.size, MX_TOOL_PRINTS_OUTPUT,
                               binary);
    return MX_FAIL(MXJIT_UNSUPPORTED, "making a code object for an AMD GPU takes ld.lld, version "
                                      "15 or later, on PATH or under ROCM_PATH");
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

static bool inspect(mx_bytes binary, mx_footprint *footprint) {
    mx_footprint noted = {noted_number(binary, ".vgpr_count"),
                          noted_number(binary, ".private_segment_fixed_size")};
    *footprint = noted.registers > 0 && noted.spill_bytes >= 0 ? noted : (mx_footprint){0};
    return footprint->registers > 0;
}

const mx_isa mx_amd = {
    .triple = "amdgcn-amd-amdhsa",
    .stack_layout = "A5",
    .block_scope = "workgroup",
    .device_scope = "agent",
    .lanes = LANES,
    .mark_kernel = mark_kernel,
    .link = link_code_object,
    .inspect = inspect,
    .thread_index = thread_index,
    .block_index = block_index,
    .sync_block = sync_block,
    .sync_warp = sync_warp,
    .broadcast = broadcast,
    .exp2 = fast_exp2,
    .reciprocal = reciprocal,
    .load_once = load_once,
    .count_in = count_in,
    .pin = pin,
};
