/* The builder's state, and the module that it builds. Templates never see this. */
#ifndef MX_COMPILER_IR_MODULE_H
#define MX_COMPILER_IR_MODULE_H

#include <llvm-c/Core.h>

#include "compiler/ir/back_end.h"
#include "compiler/ir/bindings.h"
#include "compiler/ir/ir.h"
#include "runtime/program/program.h"

/* The most operands or results of one instruction: a wgmma has 128 accumulators and 5 inputs. */
enum { IR_MAX_OPERANDS = 136 };

struct mx_ir {
    const ir_back_end *back_end;
    const struct mx_target *target; /* only its own hooks look into it */
    const mx_bindings *bindings;
    LLVMContextRef context;
    LLVMModuleRef module;
    LLVMValueRef function;
    LLVMBuilderRef builder;
    LLVMBuilderRef entry; /* appends to the entry block */
    /* Stand-ins for the kernel's arguments, whose list is known only at the end. */
    LLVMValueRef tensor_maps[MX_MAX_TENSOR_MAPS];
    LLVMValueRef parameters[MX_MAX_PARAMETERS];
    mx_recipe recipe;
    int occupancy;
    int accumulator_registers;
    int cluster_blocks;
    const char *failure; /* the first misuse; building goes on, and finishing fails */
};

void mx_ir_open(mx_ir *ir, const ir_back_end *back_end, const struct mx_target *target,
                const mx_bindings *bindings);

/* Gives the kernel its name and signature, and verifies it. */
mxjit_status mx_ir_finish(mx_ir *ir, const char *name);

void mx_ir_close(mx_ir *ir);

/* Shared by the builder's files. */
void ir_fail(mx_ir *ir, const char *reason);
LLVMTypeRef ir_llvm_type(mx_ir *ir, ir_type type);
void ir_annotate(mx_ir *ir, LLVMAttributeIndex index, const char *key, const char *text);
void ir_fence(mx_ir *ir, LLVMAtomicOrdering ordering, const char *scope);
value ir_apply_on_host(mx_ir *ir, ir_operator op, value a, value b);

static inline value ir_wrap(mx_ir *ir, ir_type type, LLVMValueRef node) {
    return (value){.type = type, .ir = ir, .node = node};
}

/* A literal becomes a constant of this type, and a device value stays. */
value ir_on_device(mx_ir *ir, value v, ir_type type);

#endif
