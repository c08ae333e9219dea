/* Branches, loops and calls. */
#include <llvm-c/DebugInfo.h>
#include <string.h>

#include "compiler/ir/module.h"

static LLVMBasicBlockRef new_block(mx_ir *ir) {
    return LLVMAppendBasicBlockInContext(ir->context, ir->function, "");
}

/* Keeps blocks in the order in which the template wrote them. */
static void continue_in(mx_ir *ir, LLVMBasicBlockRef block) {
    LLVMMoveBasicBlockAfter(block, LLVMGetInsertBlock(ir->builder));
    LLVMPositionBuilderAtEnd(ir->builder, block);
}

static void branch(ir_scope *scope, value condition) {
    mx_ir *ir = scope->ir;
    LLVMBasicBlockRef body = new_block(ir);
    scope->exit = new_block(ir);
    LLVMBuildCondBr(ir->builder, ir_on_device(ir, condition, IR_BOOL).node, body, scope->exit);
    continue_in(ir, body);
}

ir_scope ir_if(value condition) {
    if (condition.type == IR_LITERAL)
        return (ir_scope){.open = condition.number != 0};
    ir_scope scope = {.ir = condition.ir, .open = true};
    branch(&scope, condition);
    return scope;
}

void ir_else(ir_scope *scope) {
    LLVMBasicBlockRef otherwise = scope->exit;
    scope->exit = new_block(scope->ir);
    LLVMBuildBr(scope->ir->builder, scope->exit);
    continue_in(scope->ir, otherwise);
}

ir_scope ir_loop(mx_ir *ir) {
    ir_scope scope = {.ir = ir, .open = true, .fresh = true, .head = new_block(ir)};
    LLVMBuildBr(ir->builder, scope.head);
    continue_in(ir, scope.head);
    return scope;
}

bool ir_while(ir_scope *scope, value condition) {
    branch(scope, condition);
    return true;
}

ir_scope ir_for(mx_ir *ir, value begin, value end, value step) {
    variable counter = declare(ir_on_device(ir, begin, IR_I32));
    ir_scope scope = ir_loop(ir);
    scope.counter = counter;
    scope.step = step;
    branch(&scope, lt(get(counter), end));
    return scope;
}

/* Templates unroll what they want unrolled. More only costs compile time and registers. */
static void forbid_unrolling(mx_ir *ir, LLVMValueRef back_edge) {
    static const char hint[] = "llvm.loop.unroll.disable";
    LLVMMetadataRef name = LLVMMDStringInContext2(ir->context, hint, sizeof hint - 1);
    LLVMMetadataRef self = LLVMTemporaryMDNode(ir->context, NULL, 0);
    LLVMMetadataRef parts[] = {self, LLVMMDNodeInContext2(ir->context, &name, 1)};
    LLVMMetadataRef loop = LLVMMDNodeInContext2(ir->context, parts, 2);
    LLVMMetadataReplaceAllUsesWith(self, loop);
    LLVMSetMetadata(back_edge, LLVMGetMDKindIDInContext(ir->context, "llvm.loop", 9),
                    LLVMMetadataAsValue(ir->context, loop));
}

void ir_end(ir_scope *scope) {
    mx_ir *ir = scope->ir;
    scope->open = false;
    if (!ir)
        return;
    if (scope->counter.slot.node)
        set(scope->counter, add(get(scope->counter), scope->step));
    if (scope->head)
        forbid_unrolling(ir, LLVMBuildBr(ir->builder, scope->head));
    else
        LLVMBuildBr(ir->builder, scope->exit);
    continue_in(ir, scope->exit);
}

/* The type of a call, and its arguments, with literals as 32-bit constants. */
static LLVMTypeRef prepare_call(mx_ir *ir, ir_results results, int count, const value arguments[],
                                LLVMValueRef nodes[]) {
    LLVMTypeRef types[IR_MAX_OPERANDS];
    for (int i = 0; i < results.count; i++)
        types[i] = ir_llvm_type(ir, results.type);
    LLVMTypeRef result = LLVMVoidTypeInContext(ir->context);
    if (results.count == 1)
        result = types[0];
    else if (results.count > 1)
        result = LLVMStructTypeInContext(ir->context, types, (unsigned)results.count, false);
    for (int i = 0; i < count; i++) {
        nodes[i] = ir_on_device(ir, arguments[i], IR_I32).node;
        types[i] = LLVMTypeOf(nodes[i]);
    }
    return LLVMFunctionType(result, types, (unsigned)count, false);
}

static void unpack(mx_ir *ir, LLVMValueRef call, ir_results results) {
    for (int i = 0; i < results.count; i++) {
        LLVMValueRef node =
            results.count == 1 ? call : LLVMBuildExtractValue(ir->builder, call, (unsigned)i, "");
        results.values[i] = ir_wrap(ir, results.type, node);
    }
}

void ir_intrinsic(mx_ir *ir, const char *name, ir_results results, int count,
                  const value arguments[]) {
    if (!LLVMLookupIntrinsicID(name, strlen(name)))
        ir_fail(ir, "an intrinsic is unknown to LLVM");
    LLVMValueRef nodes[IR_MAX_OPERANDS];
    LLVMTypeRef type = prepare_call(ir, results, count, arguments, nodes);
    LLVMValueRef function = LLVMGetNamedFunction(ir->module, name);
    if (!function)
        function = LLVMAddFunction(ir->module, name, type);
    unpack(ir, LLVMBuildCall2(ir->builder, type, function, nodes, (unsigned)count, ""), results);
}

value ir_call(mx_ir *ir, const char *name, ir_type type, int count, const value arguments[]) {
    value result;
    ir_intrinsic(ir, name, (ir_results){type, 1, &result}, count, arguments);
    return result;
}

void hold_memory_accesses(mx_ir *ir) {
    ir_assembly(ir, "", "~{memory}", (ir_results){0}, 0, NULL);
}

void ir_assembly(mx_ir *ir, const char *text, const char *constraints, ir_results results,
                 int count, const value arguments[]) {
    LLVMValueRef nodes[IR_MAX_OPERANDS];
    LLVMTypeRef type = prepare_call(ir, results, count, arguments, nodes);
    LLVMValueRef code = LLVMGetInlineAsm(type, text, strlen(text), constraints, strlen(constraints),
                                         true, false, LLVMInlineAsmDialectATT, false);
    LLVMValueRef call = LLVMBuildCall2(ir->builder, type, code, nodes, (unsigned)count, "");
    unsigned convergent = LLVMGetEnumAttributeKindForName("convergent", strlen("convergent"));
    LLVMAddCallSiteAttribute(call, LLVMAttributeFunctionIndex,
                             LLVMCreateEnumAttribute(ir->context, convergent, 0));
    unpack(ir, call, results);
}
