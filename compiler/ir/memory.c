/* Loads, stores, atomics and variables. */
#include <string.h>

#include "compiler/ir/module.h"

static unsigned size_of(ir_type type) {
    switch (type) {
    case IR_I8: return 1;
    case IR_I16:
    case IR_F16:
    case IR_BF16: return 2;
    case IR_I64:
    case IR_GLOBAL: return 8;
    default: return 4;
    }
}

value load(value address, ir_type type) {
    mx_ir *ir = address.ir;
    LLVMValueRef node = LLVMBuildLoad2(ir->builder, ir_llvm_type(ir, type), address.node, "");
    LLVMSetAlignment(node, size_of(type));
    return ir_wrap(ir, type, node);
}

static LLVMValueRef build_store(value address, value v) {
    v = ir_on_device(address.ir, v, IR_I32);
    LLVMValueRef node = LLVMBuildStore(address.ir->builder, v.node, address.node);
    LLVMSetAlignment(node, size_of(v.type));
    return node;
}

void store(value address, value v) {
    build_store(address, v);
}

void load_many(value address, ir_type type, int count, value values[]) {
    if (count == 1) {
        values[0] = load(address, type);
        return;
    }
    mx_ir *ir = address.ir;
    LLVMTypeRef vector_type = LLVMVectorType(ir_llvm_type(ir, type), (unsigned)count);
    LLVMValueRef vector = LLVMBuildLoad2(ir->builder, vector_type, address.node, "");
    LLVMSetAlignment(vector, size_of(type) * (unsigned)count);
    for (int i = 0; i < count; i++)
        values[i] = vector_element(ir_wrap(ir, type, vector), type, i);
}

void store_many(value address, int count, const value values[]) {
    if (count == 1) {
        store(address, values[0]);
        return;
    }
    LLVMValueRef vector = vector_of(count, values).node;
    LLVMSetAlignment(LLVMBuildStore(address.ir->builder, vector, address.node),
                     size_of(values[0].type) * (unsigned)count);
}

static void set_scope(LLVMValueRef node, value address) {
    const ir_back_end *back_end = address.ir->back_end;
    const char *scope = address.type == IR_SHARED ? back_end->block_scope : back_end->device_scope;
    LLVMSetAtomicSyncScopeID(node, LLVMGetSyncScopeID(address.ir->context, scope, strlen(scope)));
}

value load_atomic(value address, ir_type type) {
    value loaded = load(address, type);
    LLVMSetOrdering(loaded.node, LLVMAtomicOrderingMonotonic);
    set_scope(loaded.node, address);
    return loaded;
}

value load_acquire(value address, ir_type type) {
    value loaded = load_atomic(address, type);
    LLVMSetOrdering(loaded.node, LLVMAtomicOrderingAcquire);
    return loaded;
}

void store_atomic(value address, value v) {
    LLVMValueRef node = build_store(address, v);
    LLVMSetOrdering(node, LLVMAtomicOrderingMonotonic);
    set_scope(node, address);
}

void swap_if_equal(value address, value expected, value desired) {
    LLVMAtomicOrdering relaxed = LLVMAtomicOrderingMonotonic;
    desired = ir_on_device(address.ir, desired, expected.type);
    LLVMValueRef node = LLVMBuildAtomicCmpXchg(address.ir->builder, address.node, expected.node,
                                               desired.node, relaxed, relaxed, false);
    LLVMSetAlignment(node, size_of(expected.type));
    set_scope(node, address);
}

static value read_modify_write(LLVMAtomicRMWBinOp operation, value address, value operand) {
    mx_ir *ir = address.ir;
    operand = ir_on_device(ir, operand, IR_I32);
    LLVMValueRef node = LLVMBuildAtomicRMW(ir->builder, operation, address.node, operand.node,
                                           LLVMAtomicOrderingMonotonic, false);
    LLVMSetAlignment(node, size_of(operand.type));
    set_scope(node, address);
    return ir_wrap(ir, operand.type, node);
}

value update_atomic(ir_operator op, value address, value operand) {
    static const LLVMAtomicRMWBinOp operations[] = {[IR_ADD] = LLVMAtomicRMWBinOpAdd,
                                                    [IR_MIN] = LLVMAtomicRMWBinOpUMin,
                                                    [IR_MAX] = LLVMAtomicRMWBinOpUMax,
                                                    [IR_OR] = LLVMAtomicRMWBinOpOr};
    return read_modify_write(operand.type == IR_F32 ? LLVMAtomicRMWBinOpFAdd : operations[op],
                             address, operand);
}

value exchange_atomic(value address, value v) {
    return read_modify_write(LLVMAtomicRMWBinOpXchg, address, v);
}

void ir_fence(mx_ir *ir, LLVMAtomicOrdering ordering, const char *scope) {
    LLVMBuildFenceSyncScope(ir->builder, ordering,
                            LLVMGetSyncScopeID(ir->context, scope, strlen(scope)), "");
}

value shared_memory(mx_ir *ir) {
    LLVMValueRef memory = LLVMGetNamedGlobal(ir->module, "shared_memory");
    if (!memory) {
        LLVMTypeRef type = LLVMArrayType2(ir_llvm_type(ir, IR_I8), 0);
        unsigned space = LLVMGetPointerAddressSpace(ir_llvm_type(ir, IR_SHARED));
        memory = LLVMAddGlobalInAddressSpace(ir->module, type, "shared_memory", space);
        LLVMSetAlignment(memory, 1024);
    }
    return ir_wrap(ir, IR_SHARED, memory);
}

variable declare(value initial) {
    mx_ir *ir = initial.ir;
    LLVMValueRef slot = LLVMBuildAlloca(ir->entry, ir_llvm_type(ir, initial.type), "");
    variable v = {.slot = ir_wrap(ir, IR_GENERIC, slot), .type = initial.type};
    set(v, initial);
    return v;
}

value get(variable v) {
    mx_ir *ir = v.slot.ir;
    return ir_wrap(ir, v.type,
                   LLVMBuildLoad2(ir->builder, ir_llvm_type(ir, v.type), v.slot.node, ""));
}

void set(variable v, value to) {
    mx_ir *ir = v.slot.ir;
    to = ir_on_device(ir, to, v.type);
    if (to.type != v.type)
        ir_fail(ir, "a variable is set to a value of another type");
    LLVMBuildStore(ir->builder, to.node, v.slot.node);
}
