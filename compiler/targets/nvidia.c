#include "compiler/targets/nvidia.h"

#include <string.h>

#include "compiler/ir/module.h"
#include "compiler/targets/nvidia_assembler.h"
#include "compiler/targets/nvidia_calls.h"
#include "compiler/targets/nvidia_cubin.h"
#include "runtime/base/arithmetic.h"

static const int64_t all_lanes = 0xFFFFFFFF;

/* Constraints for results that share registers with the first arguments. */
static void append_tied(line *l, char kind, int count) {
    for (int i = 0; i < count; i++)
        append(l, "=%c,", kind);
    for (int i = 0; i < count; i++)
        append(l, "%d,", i);
}

/* ---- Threads and kernels -------------------------------------------------------------------- */

static value thread_index(mx_ir *ir) {
    return ir_call(ir, "llvm.nvvm.read.ptx.sreg.tid.x", IR_I32, 0, NULL);
}

static value block_index(mx_ir *ir) {
    return ir_call(ir, "llvm.nvvm.read.ptx.sreg.ctaid.x", IR_I32, 0, NULL);
}

static void sync_block(mx_ir *ir) {
    run(ir, "llvm.nvvm.barrier.cta.sync.aligned.all", ARGUMENTS(ir_literal(0)));
}

static void sync_warp(mx_ir *ir) {
    run(ir, "llvm.nvvm.bar.warp.sync", ARGUMENTS(ir_literal(all_lanes)));
}

value nv_shuffle(value word, value lane) {
    return ir_call(word.ir, "llvm.nvvm.shfl.sync.idx.i32", IR_I32,
                   ARGUMENTS(ir_literal(all_lanes), word, lane, ir_literal(31)));
}

static value broadcast(value v) {
    return nv_shuffle(v, ir_literal(0));
}

static value four_to_e4m3(const value values[4]) {
    value halves[2];
    for (int i = 0; i < 2; i++)
        halves[i] = ir_call(values[0].ir, "llvm.nvvm.ff.to.e4m3x2.rn", IR_I16,
                            ARGUMENTS(values[2 * i + 1], values[2 * i]));
    return reinterpret(vector_of(2, halves), IR_I32);
}

/* ptxas lets a conversion pick its own byte only if a mov has split the word, as LLVM would not. */
static void widen_word(const mx_encoding *element, value word, value pairs[]) {
    int pair_bits = 2 * mx_encoding_bits(element);
    int count = 32 / pair_bits;
    line text = {0};
    line constraints = {0};
    append(&text, "{.reg .b%d c<%d>; mov.b32 {c0, c1%s}, $%d; ", pair_bits, count,
           count == 4 ? ", c2, c3" : "", count);
    for (int i = 0; i < count; i++) {
        append(&text, "cvt.rn.f16x2.%sx2 $%d, c%d; ", element->name, i, i);
        append(&constraints, "=r,");
    }
    append(&text, "}");
    append(&constraints, "r");
    ir_assembly(word.ir, text.text, constraints.text, (ir_results){IR_I32, count, pairs},
                ARGUMENTS(word));
}

static void widen_codes(const mx_encoding *element, const value words[], bool to_f16,
                        value pairs[]) {
    (void)to_f16;
    int bits = mx_encoding_bits(element);
    for (int i = 0; i < bits; i++)
        widen_word(element, words[i], &pairs[i * 16 / bits]);
}

static value look_up_bytes(value low, value high, value indices) {
    return ir_call(low.ir, "llvm.nvvm.prmt", IR_I32, ARGUMENTS(low, high, indices));
}

value nv_add_dot_product(value address, value bytes, uint32_t strides) {
    value sum = ir_call(
        bytes.ir, "llvm.nvvm.idp4a.u.s", IR_I32,
        ARGUMENTS(bytes, ir_constant(bytes.ir, IR_I32, strides), reinterpret(address, IR_I32)));
    return reinterpret(sum, IR_SHARED);
}

static value convert_to_bf16(value word, int index, value scales, int scale_index) {
    value selectors = ir_constant(word.ir, IR_I32, 0x1111 * scale_index);
    value twice = convert(look_up_bytes(scales, scales, selectors), IR_I16);
    line text = {0};
    append(&text,
           "{.reg .b8 c<4>; mov.b32 {c0, c1, c2, c3}, $1; "
           "cvt.rn.scaled::n2::ue8m0.bf16x2.e2m1x2 $0, c%d, $2; }",
           index);
    value pair;
    ir_assembly(word.ir, text.text, "=r,r,h", (ir_results){IR_I32, 1, &pair},
                ARGUMENTS(word, twice));
    return pair;
}

static value fast_exp2(value v) {
    return ir_call(v.ir, "llvm.nvvm.ex2.approx.ftz.f32", IR_F32, ARGUMENTS(v));
}

static value reciprocal(value v) {
    return ir_call(v.ir, "llvm.nvvm.rcp.approx.ftz.f", IR_F32, ARGUMENTS(v));
}

static value square_root(value v) {
    return ir_call(v.ir, "llvm.nvvm.sqrt.approx.ftz.f", IR_F32, ARGUMENTS(v));
}

static void pdl_wait(mx_ir *ir) {
    run(ir, "llvm.nvvm.griddepcontrol.wait", 0, NULL);
    hold_memory_accesses(ir);
}

static void pdl_launch_dependents(mx_ir *ir) {
    run(ir, "llvm.nvvm.griddepcontrol.launch.dependents", 0, NULL);
}

value nv_elect(mx_ir *ir) {
    value is_elected;
    ir_assembly(ir, "elect.sync _|$0, -1;", "=b", (ir_results){IR_BOOL, 1, &is_elected}, 0, NULL);
    return is_elected;
}

void nv_sync_first_threads(mx_ir *ir, int threads) {
    run(ir, "llvm.nvvm.barrier.cta.sync.aligned.count",
        ARGUMENTS(ir_literal(1), ir_literal(threads)));
}

void nv_sync_warpgroup(value warpgroup) {
    enum { FIRST_FREE_BARRIER = 2, WARPGROUP_THREADS = 128 };
    run(warpgroup.ir, "llvm.nvvm.barrier.cta.sync.aligned.count",
        ARGUMENTS(add(warpgroup, FIRST_FREE_BARRIER), ir_literal(WARPGROUP_THREADS)));
}

void nv_shrink_registers(mx_ir *ir, int registers) {
    run(ir, "llvm.nvvm.setmaxnreg.dec.sync.aligned.u32", ARGUMENTS(ir_literal(registers)));
}

void nv_grow_registers(mx_ir *ir, int registers) {
    run(ir, "llvm.nvvm.setmaxnreg.inc.sync.aligned.u32", ARGUMENTS(ir_literal(registers)));
}

static void annotate_number(mx_ir *ir, const char *key, int number) {
    line text = {0};
    append(&text, "%d", number);
    ir_annotate(ir, LLVMAttributeFunctionIndex, key, text.text);
}

static unsigned attribute_kind(const char *name) {
    return LLVMGetEnumAttributeKindForName(name, strlen(name));
}

static void mark_kernel(mx_ir *ir) {
    LLVMSetFunctionCallConv(ir->function, LLVMPTXKernelCallConv);
    annotate_number(ir, "nvvm.maxntid", ir->recipe.threads);
    annotate_number(ir, "nvvm.minctasm", ir->occupancy);
    if (ir->cluster_blocks > 1)
        annotate_number(ir, "nvvm.cluster_dim", ir->cluster_blocks);
    LLVMTypeRef map = LLVMArrayType2(ir_llvm_type(ir, IR_I8), MX_TENSOR_MAP_BYTES);
    for (unsigned index = 1; index <= (unsigned)ir->recipe.tensor_map_count; index++) {
        LLVMAddAttributeAtIndex(ir->function, index,
                                LLVMCreateTypeAttribute(ir->context, attribute_kind("byval"), map));
        LLVMAddAttributeAtIndex(ir->function, index,
                                LLVMCreateEnumAttribute(ir->context, attribute_kind("align"), 64));
        ir_annotate(ir, index, "nvvm.grid_constant", "");
    }
}

/* ---- Barriers and copies -------------------------------------------------------------------- */

void nv_mbarrier_init(value barrier, int arrivals) {
    run(barrier.ir, "llvm.nvvm.mbarrier.init.shared", ARGUMENTS(barrier, ir_literal(arrivals)));
}

void nv_mbarrier_arrive(value barrier) {
    ir_call(barrier.ir, "llvm.nvvm.mbarrier.arrive.scope.cta.space.cta", IR_I64,
            ARGUMENTS(barrier, ir_literal(1)));
}

void nv_mbarrier_arrive_expecting(value barrier, value bytes) {
    ir_call(barrier.ir, "llvm.nvvm.mbarrier.arrive.expect.tx.scope.cta.space.cta", IR_I64,
            ARGUMENTS(barrier, bytes));
}

void nv_mbarrier_wait(value barrier, value parity) {
    mx_ir *ir = barrier.ir;
    const char *try_wait = "llvm.nvvm.mbarrier.try.wait.parity.scope.cta.space.cta";
    WHILE (ir, negate(ir_call(ir, try_wait, IR_BOOL, ARGUMENTS(barrier, parity)))) {
    }
    hold_memory_accesses(ir);
}

void nv_fence_async_proxy(mx_ir *ir) {
    run(ir, "llvm.nvvm.fence.proxy.async.shared_cta", 0, NULL);
}

/* A block's own shared addresses are valid in its cluster's space as they are. */
static value in_cluster(value shared) {
    return reinterpret(reinterpret(shared, IR_I32), IR_CLUSTER);
}

void nv_bulk_copy(value to, value from, int bytes, value barrier, value read_once) {
    /* What createpolicy gives for evict_first and evict_normal, over a fraction of 1. */
    mx_ir *ir = to.ir;
    value policy = pick(read_once, ir_constant(ir, IR_I64, 0x12F0000000000000),
                        ir_constant(ir, IR_I64, 0x1000000000000000));
    /* On sm_120a a copy into the cluster's space becomes a call, which also voids setmaxnreg. */
    if (ir->target->has_local_copies) {
        run(ir, "llvm.nvvm.cp.async.bulk.global.to.shared.cta",
            ARGUMENTS(to, barrier, from, ir_literal(bytes), policy,
                      ir_constant(ir, IR_BOOL, true)));
        return;
    }
    value destination = in_cluster(to);
    run(ir, "llvm.nvvm.cp.async.bulk.global.to.shared.cluster",
        ARGUMENTS(destination, barrier, from, ir_literal(bytes), ir_constant(ir, IR_I16, 0), policy,
                  ir_constant(ir, IR_BOOL, false), ir_constant(ir, IR_BOOL, true)));
}

void nv_tensor_copy(value to, value map, int rank, const value coordinates[], value barrier,
                    int blocks) {
    mx_ir *ir = to.ir;
    bool is_local = ir->target->has_local_copies && blocks == 1; /* as for a bulk copy */
    value arguments[8 + MX_MAX_TENSOR_RANK] = {is_local ? to : in_cluster(to), barrier, map};
    int count = 3;
    for (int i = 0; i < rank; i++)
        arguments[count++] = coordinates[i];
    if (is_local) {
        arguments[count++] = ir_constant(ir, IR_I64, 0); /* no cache hint */
        arguments[count++] = ir_constant(ir, IR_BOOL, false);
    } else {
        arguments[count++] = ir_constant(ir, IR_I16, (1 << blocks) - 1);
        arguments[count++] = ir_constant(ir, IR_I64, 0); /* no cache hint or CTA group */
        arguments[count++] = ir_constant(ir, IR_BOOL, blocks > 1);
        arguments[count++] = ir_constant(ir, IR_BOOL, false);
        arguments[count++] = ir_literal(0);
    }
    line name = {0};
    append(&name, "llvm.nvvm.cp.async.bulk.tensor.g2s.%stile.%dd", is_local ? "cta." : "", rank);
    run(ir, name.text, count, arguments);
}

void nv_tensor_map_prefetch(value map) {
    run(map.ir, "llvm.nvvm.prefetch.tensormap.p0", ARGUMENTS(map));
}

void nv_prefetch_to_l2(value address) {
    run(address.ir, "llvm.nvvm.prefetch.global.L2", ARGUMENTS(address));
}

static void async_copy(value to, value from, value valid) {
    value bytes = pick(valid, 16, 0);
    run(to.ir, "llvm.nvvm.cp.async.cg.shared.global.16.s", ARGUMENTS(to, from, bytes));
}

static void async_commit(mx_ir *ir) {
    run(ir, "llvm.nvvm.cp.async.commit.group", 0, NULL);
}

static void async_wait(mx_ir *ir, int pending) {
    run(ir, "llvm.nvvm.cp.async.wait.group", ARGUMENTS(ir_literal(pending)));
}

void nv_async_arrive(value barrier) {
    run(barrier.ir, "llvm.nvvm.cp.async.mbarrier.arrive.noinc.shared", ARGUMENTS(barrier));
}

/* Not ld.global.nc, which ptxas may move above griddepcontrol.wait. */
static void load_once(value address, int count, value words[]) {
    line text = {0};
    line constraints = {0};
    append(&text, "ld.global.L1::no_allocate");
    if (count > 1) {
        append(&text, ".v%d.b32 ", count);
        append_operands(&text, 0, count);
    } else {
        append(&text, ".b32 $0");
    }
    append(&text, ", [$%d];", count);
    for (int i = 0; i < count; i++)
        append(&constraints, "=r,");
    append(&constraints, "l");
    ir_assembly(address.ir, text.text, constraints.text, (ir_results){IR_I32, count, words},
                ARGUMENTS(address));
}

/* LLVM drops the ordering of an atomic addition, and fences on both sides of it cost twice. */
static value count_in(value counter) {
    value before;
    ir_assembly(counter.ir, "atom.acq_rel.gpu.global.add.u64 $0, [$1], 1;", "=l,l,~{memory}",
                (ir_results){IR_I64, 1, &before}, ARGUMENTS(counter));
    return before;
}

/* ---- Matrix instructions -------------------------------------------------------------------- */

void nv_load_matrices(value row, int count, value words[]) {
    line name = {0};
    append(&name, "llvm.nvvm.ldmatrix.sync.aligned.m8n8.x%d.b16.p3", count);
    ir_intrinsic(row.ir, name.text, (ir_results){IR_I32, count, words}, ARGUMENTS(row));
}

static void load_matrices(value row, value words[4]) {
    nv_load_matrices(row, 4, words);
}

void nv_mma_m16n8k16(ir_type pair, const value weights[], const value x[], value acc[]) {
    value arguments[] = {weights[0], weights[1], weights[2], weights[3], x[0],
                         x[1],       acc[0],     acc[1],     acc[2],     acc[3]};
    const char *name = "llvm.nvvm.mma.m16n8k16.row.col.bf16";
    if (pair == IR_F16X2) {
        name = "llvm.nvvm.mma.m16n8k16.row.col.f32.f32";
        for (int i = 0; i < 6; i++)
            arguments[i] = reinterpret(arguments[i], pair);
    }
    ir_intrinsic(x[0].ir, name, (ir_results){IR_F32, 4, acc}, MX_COUNT(arguments), arguments);
}

/* Addresses and strides count 16 bytes. A swizzled K-major layout ignores the leading stride. */
nv_descriptor nv_wgmma_descriptor(value x, int swizzle) {
    uint32_t stride_of_8_rows = 8U * (unsigned)swizzle / 16;
    uint32_t mode = 8U - (unsigned)__builtin_ctz((unsigned)swizzle); /* 128: 1, 64: 2, 32: 3 */
    value address = band(shr(reinterpret(x, IR_I32), 4), 0x3FFF);
    return (nv_descriptor){bor(address, 1 << 16), mode << 30 | stride_of_8_rows};
}

nv_descriptor nv_wgmma_advance(nv_descriptor descriptor, int bytes) {
    return (nv_descriptor){add(descriptor.low, bytes / 16), descriptor.high};
}

value nv_descriptor_joined(nv_descriptor descriptor) {
    value words[] = {descriptor.low, ir_constant(descriptor.low.ir, IR_I32, descriptor.high)};
    return reinterpret(vector_of(2, words), IR_I64);
}

void nv_wgmma(const mx_encoding *type, int tokens, const value weights[4], nv_descriptor descriptor,
              value acc[]) {
    int count = tokens / 2;
    int bits = mx_encoding_bits(type);
    line text = {0};
    append(&text, "wgmma.mma_async.sync.aligned.m64n%dk%d.f32.%s.%s ", tokens, 256 / bits,
           type->name, type->name);
    append_operands(&text, 0, count);
    append(&text, ", ");
    append_operands(&text, 2 * count, 4);
    /* Accumulate, and negate neither operand. Only 16-bit types could be transposed. */
    append(&text, ", $%d, 1, 1, 1%s;", 2 * count + 4, bits == 16 ? ", 0" : "");
    line constraints = {0};
    append_tied(&constraints, 'f', count);
    append(&constraints, "r,r,r,r,l");

    value arguments[IR_MAX_OPERANDS];
    memcpy(arguments, acc, sizeof(value) * (size_t)count);
    memcpy(arguments + count, weights, sizeof(value) * 4);
    arguments[count + 4] = nv_descriptor_joined(descriptor);
    ir_assembly(descriptor.low.ir, text.text, constraints.text, (ir_results){IR_F32, count, acc},
                count + 5, arguments);
}

void nv_wgmma_fence(mx_ir *ir) {
    run(ir, "llvm.nvvm.wgmma.fence.sync.aligned", 0, NULL);
}

void nv_wgmma_commit(mx_ir *ir) {
    run(ir, "llvm.nvvm.wgmma.commit_group.sync.aligned", 0, NULL);
}

void nv_wgmma_wait(mx_ir *ir, int pending) {
    run(ir, "llvm.nvvm.wgmma.wait_group.sync.aligned", ARGUMENTS(ir_constant(ir, IR_I64, pending)));
}

void nv_pin(int count, value values[]) {
    ir_type type = values[0].type;
    line constraints = {0};
    append_tied(&constraints, type == IR_F32 ? 'f' : 'r', count);
    append(&constraints, "~{memory}");
    ir_assembly(values[0].ir, "", constraints.text, (ir_results){type, count, values}, count,
                values);
}

const mx_isa mx_nvidia = {
    .back_end = {.triple = "nvptx64-nvidia-cuda",
                 .stack_layout = "",
                 .block_scope = "block",
                 .device_scope = "device",
                 .mark_kernel = mark_kernel},
    .lanes = 32,
    .assemble = mx_nvidia_assemble,
    .inspect = mx_nvidia_inspect,
    .loads_assembly = true,
    .thread_index = thread_index,
    .block_index = block_index,
    .sync_block = sync_block,
    .sync_warp = sync_warp,
    .broadcast = broadcast,
    .look_up_bytes = look_up_bytes,
    .widen_codes = widen_codes,
    .convert_to_bf16 = convert_to_bf16,
    .four_to_e4m3 = four_to_e4m3,
    .exp2 = fast_exp2,
    .reciprocal = reciprocal,
    .square_root = square_root,
    .load_once = load_once,
    .count_in = count_in,
    .pin = nv_pin,
    .async_copy = async_copy,
    .async_commit = async_commit,
    .async_wait = async_wait,
    .load_matrices = load_matrices,
    .pdl_wait = pdl_wait,
    .pdl_launch_dependents = pdl_launch_dependents,
};
