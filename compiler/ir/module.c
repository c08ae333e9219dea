#include "compiler/ir/module.h"

#include <llvm-c/Analysis.h>
#include <string.h>

#include "compiler/ir/llvm_start.h"
#include "runtime/base/status.h"

void mx_ir_open(mx_ir *ir, const ir_back_end *back_end, const struct mx_target *target,
                const mx_bindings *bindings) {
    mx_llvm_start();
    *ir = (mx_ir){.back_end = back_end,
                  .target = target,
                  .bindings = bindings,
                  .context = LLVMContextCreate()};
    ir->module = LLVMModuleCreateWithNameInContext("mxjit", ir->context);
    LLVMSetTarget(ir->module, back_end->triple);
    LLVMSetDataLayout(ir->module, back_end->stack_layout);
    LLVMTypeRef draft = LLVMFunctionType(LLVMVoidTypeInContext(ir->context), NULL, 0, false);
    ir->function = LLVMAddFunction(ir->module, "", draft);

    LLVMBasicBlockRef entry = LLVMAppendBasicBlockInContext(ir->context, ir->function, "");
    LLVMBasicBlockRef body = LLVMAppendBasicBlockInContext(ir->context, ir->function, "");
    ir->entry = LLVMCreateBuilderInContext(ir->context);
    LLVMPositionBuilderAtEnd(ir->entry, entry);
    LLVMPositionBuilderBefore(ir->entry, LLVMBuildBr(ir->entry, body));
    ir->builder = LLVMCreateBuilderInContext(ir->context);
    LLVMPositionBuilderAtEnd(ir->builder, body);
}

void mx_ir_close(mx_ir *ir) {
    LLVMDisposeBuilder(ir->builder);
    LLVMDisposeBuilder(ir->entry);
    LLVMDisposeModule(ir->module);
    LLVMContextDispose(ir->context);
}

void ir_fail(mx_ir *ir, const char *reason) {
    if (!ir->failure)
        ir->failure = reason;
}

void ir_annotate(mx_ir *ir, LLVMAttributeIndex index, const char *key, const char *text) {
    LLVMAddAttributeAtIndex(ir->function, index,
                            LLVMCreateStringAttribute(ir->context, key, (unsigned)strlen(key), text,
                                                      (unsigned)strlen(text)));
}

LLVMTypeRef ir_llvm_type(mx_ir *ir, ir_type type) {
    LLVMContextRef context = ir->context;
    switch (type) {
    case IR_BOOL: return LLVMInt1TypeInContext(context);
    case IR_I8: return LLVMInt8TypeInContext(context);
    case IR_I16: return LLVMInt16TypeInContext(context);
    case IR_I32: return LLVMInt32TypeInContext(context);
    case IR_F16: return LLVMHalfTypeInContext(context);
    case IR_BF16: return LLVMBFloatTypeInContext(context);
    case IR_F32: return LLVMFloatTypeInContext(context);
    case IR_F16X2: return LLVMVectorType(LLVMHalfTypeInContext(context), 2);
    case IR_BF16X2: return LLVMVectorType(LLVMBFloatTypeInContext(context), 2);
    case IR_F32X2: return LLVMVectorType(LLVMFloatTypeInContext(context), 2);
    case IR_F32X4: return LLVMVectorType(LLVMFloatTypeInContext(context), 4);
    case IR_F32X32: return LLVMVectorType(LLVMFloatTypeInContext(context), 32);
    case IR_F16X32: return LLVMVectorType(LLVMHalfTypeInContext(context), 32);
    case IR_GENERIC: return LLVMPointerTypeInContext(context, 0);
    case IR_GLOBAL: return LLVMPointerTypeInContext(context, 1);
    case IR_SHARED: return LLVMPointerTypeInContext(context, 3);
    case IR_CLUSTER: return LLVMPointerTypeInContext(context, 7);
    default: return LLVMInt64TypeInContext(context);
    }
}

/* Moves the draft's body into a function that takes the parameters which the body asked for. */
static void give_signature(mx_ir *ir, const char *name) {
    LLVMValueRef stand_ins[MX_MAX_TENSOR_MAPS + MX_MAX_PARAMETERS];
    LLVMTypeRef types[MX_MAX_TENSOR_MAPS + MX_MAX_PARAMETERS];
    unsigned count = 0;
    for (int i = 0; i < ir->recipe.tensor_map_count; i++)
        stand_ins[count++] = ir->tensor_maps[i];
    for (int i = 0; i < ir->recipe.parameter_count; i++)
        stand_ins[count++] = ir->parameters[i];
    for (unsigned i = 0; i < count; i++)
        types[i] = LLVMTypeOf(stand_ins[i]);

    LLVMTypeRef type = LLVMFunctionType(LLVMVoidTypeInContext(ir->context), types, count, false);
    LLVMValueRef kernel = LLVMAddFunction(ir->module, name, type);
    for (LLVMBasicBlockRef block; (block = LLVMGetFirstBasicBlock(ir->function));) {
        LLVMRemoveBasicBlockFromParent(block);
        LLVMAppendExistingBasicBlock(kernel, block);
    }
    for (unsigned i = 0; i < count; i++) {
        LLVMReplaceAllUsesWith(stand_ins[i], LLVMGetParam(kernel, i));
        LLVMInstructionEraseFromParent(stand_ins[i]);
    }
    LLVMDeleteFunction(ir->function);
    ir->function = kernel;
}

mxjit_status mx_ir_finish(mx_ir *ir, const char *name) {
    LLVMBuildRetVoid(ir->builder);
    if (ir->failure)
        return MX_FAIL(MXJIT_COMPILE_FAILED, "a bug in mxjit: in %s, %s", name, ir->failure);
    give_signature(ir, name);
    ir->back_end->mark_kernel(ir);

    mxjit_status status = MXJIT_OK;
    char *message = NULL;
    if (LLVMVerifyModule(ir->module, LLVMReturnStatusAction, &message))
        status = MX_FAIL(MXJIT_COMPILE_FAILED, "a bug in mxjit: %s is invalid: %s", name, message);
    LLVMDisposeMessage(message);
    return status;
}
