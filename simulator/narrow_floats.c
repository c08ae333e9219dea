/* Conversions between 16-bit floats and wider ones, for compiled kernels to call. */
#include "simulator/narrow_floats.h"

#include <llvm-c/Core.h>
#include <math.h>

#include "runtime/base/arithmetic.h"
#include "simulator/rewrite.h"

static uint32_t narrow(double value, int fraction_bits) {
    if (isnan(value))
        return 0x7FFF;
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    int bias = (1 << (14 - fraction_bits)) - 1;
    int64_t exponent = (int64_t)(bits >> 52 & 0x7FF) - 1023 + bias;
    uint64_t significand = (bits & ((1ULL << 52) - 1)) | 1ULL << 52;

    int64_t dropped = mx_min(52 - fraction_bits + mx_max(1 - exponent, 0), 63);
    uint64_t odd = significand >> dropped & 1;
    uint64_t rounded = (significand + (1ULL << (dropped - 1)) - 1 + odd) >> dropped;
    /* The leading one, and any carry out of the rounding, add themselves to the exponent. */
    int64_t magnitude = (mx_max(exponent - 1, 0) << fraction_bits) + (int64_t)rounded;
    int64_t infinity = (int64_t)(2 * bias + 1) << fraction_bits;
    return (uint32_t)(bits >> 63 << 15) | (uint32_t)mx_min(magnitude, infinity);
}

static uint32_t narrow_to_bf16(double value) {
    return narrow(value, 7);
}

static uint32_t narrow_to_f16(double value) {
    return narrow(value, 10);
}

static double widen_f16(uint32_t bits) {
    return mx_sim_widen_f16((uint16_t)bits);
}

/* Starts `result name(parameter)`, and returns the parameter. */
static LLVMValueRef begin(LLVMBuilderRef builder, LLVMModuleRef module, const char *name,
                          LLVMTypeRef result, LLVMTypeRef parameter) {
    LLVMValueRef function =
        LLVMAddFunction(module, name, LLVMFunctionType(result, &parameter, 1, false));
    LLVMPositionBuilderAtEnd(
        builder, LLVMAppendBasicBlockInContext(LLVMGetModuleContext(module), function, ""));
    return LLVMGetParam(function, 0);
}

static LLVMValueRef call_narrowing(LLVMBuilderRef builder, LLVMValueRef value, LLVMTypeRef to,
                                   uint32_t (*convert)(double)) {
    LLVMContextRef context = LLVMGetTypeContext(to);
    value = LLVMBuildFPCast(builder, value, LLVMDoubleTypeInContext(context), "");
    value =
        mx_sim_call_host(builder, (uintptr_t)convert, LLVMInt32TypeInContext(context), &value, 1);
    value = LLVMBuildTrunc(builder, value, LLVMInt16TypeInContext(context), "");
    return LLVMBuildBitCast(builder, value, to, "");
}

/* These two are written in IR because not every C compiler can pass a 16-bit float. */
static void define_narrowing(LLVMBuilderRef builder, LLVMModuleRef module, const char *name,
                             LLVMTypeRef from, LLVMTypeRef to, uint32_t (*convert)(double)) {
    LLVMValueRef value = begin(builder, module, name, to, from);
    LLVMBuildRet(builder, call_narrowing(builder, value, to, convert));
}

static void define_widening(LLVMBuilderRef builder, LLVMModuleRef module, const char *name,
                            LLVMTypeRef to) {
    LLVMContextRef context = LLVMGetModuleContext(module);
    LLVMValueRef value = begin(builder, module, name, to, LLVMHalfTypeInContext(context));
    value = LLVMBuildBitCast(builder, value, LLVMInt16TypeInContext(context), "");
    value = LLVMBuildZExt(builder, value, LLVMInt32TypeInContext(context), "");
    value = mx_sim_call_host(builder, (uintptr_t)widen_f16, LLVMDoubleTypeInContext(context),
                             &value, 1);
    LLVMBuildRet(builder, LLVMBuildFPCast(builder, value, to, ""));
}

void mx_sim_define_conversions(LLVMModuleRef module) {
    LLVMContextRef context = LLVMGetModuleContext(module);
    LLVMTypeRef bf16 = LLVMBFloatTypeInContext(context);
    LLVMTypeRef f16 = LLVMHalfTypeInContext(context);
    LLVMTypeRef f32 = LLVMFloatTypeInContext(context);
    LLVMTypeRef f64 = LLVMDoubleTypeInContext(context);
    LLVMBuilderRef builder = LLVMCreateBuilderInContext(context);
    define_narrowing(builder, module, "__truncsfbf2", f32, bf16, narrow_to_bf16);
    define_narrowing(builder, module, "__truncdfbf2", f64, bf16, narrow_to_bf16);
    define_narrowing(builder, module, "__truncsfhf2", f32, f16, narrow_to_f16);
    define_narrowing(builder, module, "__truncdfhf2", f64, f16, narrow_to_f16);
    define_widening(builder, module, "__extendhfsf2", f32);
    define_widening(builder, module, "__extendhfdf2", f64);
    LLVMDisposeBuilder(builder);
}

/* ---- Back ends that round by themselves ----------------------------------------------------- */

#ifdef __x86_64__
enum { BACK_END_CALLS = true };
#else
enum { BACK_END_CALLS = false };
#endif

static bool is_vector(LLVMTypeRef type) {
    return LLVMGetTypeKind(type) == LLVMVectorTypeKind;
}

static LLVMTypeRef element_of(LLVMTypeRef type) {
    return is_vector(type) ? LLVMGetElementType(type) : type;
}

static bool rounds_to_16_bits(LLVMValueRef it) {
    LLVMTypeKind kind = LLVMGetTypeKind(element_of(LLVMTypeOf(it)));
    if (kind != LLVMBFloatTypeKind && kind != LLVMHalfTypeKind)
        return false;
    if (LLVMIsACallInst(it))
        return LLVMGetIntrinsicID(LLVMGetCalledValue(it)) == LLVMLookupIntrinsicID("llvm.fma", 8);
    return LLVMIsAFPTruncInst(it) || LLVMIsABinaryOperator(it);
}

/* One element of the instruction's result, computed in f64 and then rounded. */
static LLVMValueRef rounded_element(LLVMBuilderRef builder, LLVMValueRef it, LLVMValueRef index) {
    LLVMTypeRef type = element_of(LLVMTypeOf(it));
    LLVMContextRef context = LLVMGetTypeContext(type);
    LLVMValueRef wide[3] = {0};
    int count = LLVMIsACallInst(it) ? MX_COUNT(wide) : LLVMGetNumOperands(it);
    for (int i = 0; i < count; i++) {
        LLVMValueRef operand = LLVMGetOperand(it, i);
        if (index)
            operand = LLVMBuildExtractElement(builder, operand, index, "");
        wide[i] = LLVMBuildFPCast(builder, operand, LLVMDoubleTypeInContext(context), "");
    }
    LLVMValueRef value = wide[0];
    if (LLVMIsACallInst(it)) /* the product is exact */
        value = LLVMBuildFAdd(builder, LLVMBuildFMul(builder, wide[0], wide[1], ""), wide[2], "");
    else if (LLVMIsABinaryOperator(it))
        value = LLVMBuildBinOp(builder, LLVMGetInstructionOpcode(it), wide[0], wide[1], "");
    bool is_half = LLVMGetTypeKind(type) == LLVMHalfTypeKind;
    return call_narrowing(builder, value, type, is_half ? narrow_to_f16 : narrow_to_bf16);
}

static LLVMValueRef rounded(LLVMBuilderRef builder, LLVMValueRef it) {
    LLVMTypeRef type = LLVMTypeOf(it);
    if (!is_vector(type))
        return rounded_element(builder, it, NULL);
    LLVMValueRef whole = LLVMGetPoison(type);
    for (unsigned i = 0; i < LLVMGetVectorSize(type); i++) {
        LLVMValueRef index = LLVMConstInt(LLVMInt32TypeInContext(LLVMGetTypeContext(type)), i, 0);
        LLVMValueRef element = rounded_element(builder, it, index);
        whole = LLVMBuildInsertElement(builder, whole, element, index, "");
    }
    return whole;
}

void mx_sim_round_by_calls(LLVMValueRef function) {
    if (BACK_END_CALLS)
        return;
    LLVMBuilderRef builder = LLVMCreateBuilderInContext(LLVMGetValueContext(function));
    for (LLVMBasicBlockRef block = LLVMGetFirstBasicBlock(function); block;
         block = LLVMGetNextBasicBlock(block))
        for (LLVMValueRef it = LLVMGetFirstInstruction(block), next; it; it = next) {
            next = LLVMGetNextInstruction(it);
            if (!rounds_to_16_bits(it))
                continue;
            LLVMPositionBuilderBefore(builder, it);
            LLVMReplaceAllUsesWith(it, rounded(builder, it));
            LLVMInstructionEraseFromParent(it);
        }
    LLVMDisposeBuilder(builder);
}
