/* The rewriting: accesses are checked, GPU instructions call their models, and loops are counted.
 * Everything else runs as it stands. Pointers keep their address spaces, which the host ignores. */
#include "simulator/rewrite.h"

#include <llvm-c/Core.h>
#include <llvm-c/DebugInfo.h>
#include <stdlib.h>

#include "runtime/base/arithmetic.h"
#include "runtime/base/status.h"
#include "simulator/access.h"

/* NVPTX and AMDGPU agree on these numbers. */
enum { GLOBAL_SPACE = 1, SHARED_SPACE = 3, CONSTANT_SPACE = 4 };

enum { MAX_HOST_ARGUMENTS = 5, MAX_FRAME_BYTES = 16 << 20 };

/* The intrinsics that any back end can compile. */
static const char *const portable_intrinsics[] = {
    "llvm.abs.*",
    "llvm.smin.*",
    "llvm.smax.*",
    "llvm.umin.*",
    "llvm.umax.*",
    "llvm.scmp.*",
    "llvm.ucmp.*",
    "llvm.uadd.*",
    "llvm.usub.*",
    "llvm.sadd.*",
    "llvm.ssub.*",
    "llvm.umul.with.*",
    "llvm.fshl.*",
    "llvm.fshr.*",
    "llvm.ctpop.*",
    "llvm.ctlz.*",
    "llvm.cttz.*",
    "llvm.bswap.*",
    "llvm.bitreverse.*",
    "llvm.fma.*",
    "llvm.fmuladd.*",
    "llvm.fabs.*",
    "llvm.copysign.*",
    "llvm.sqrt.*",
    "llvm.minnum.*",
    "llvm.maxnum.*",
    "llvm.minimum.*",
    "llvm.maximum.*",
    "llvm.floor.*",
    "llvm.ceil.*",
    "llvm.trunc.*",
    "llvm.rint.*",
    "llvm.assume",
    "llvm.is.fpclass.*",
    "llvm.vector.reduce.*",
    "llvm.lifetime.*",
    "llvm.experimental.noalias.scope.decl",
};

typedef struct {
    mx_sim_kernel *kernel;
    LLVMContextRef context;
    LLVMTargetDataRef layout;
    LLVMBuilderRef builder;
    LLVMTypeRef i32, i64, pointer, nothing;
    LLVMValueRef thread;
    unsigned seen_mark; /* a kind of metadata, put on the branches that have been rewritten */
} rewriter;

LLVMValueRef mx_sim_call_host(LLVMBuilderRef builder, uintptr_t function, LLVMTypeRef result,
                              LLVMValueRef *arguments, int count) {
    LLVMContextRef context = LLVMGetTypeContext(result);
    LLVMTypeRef types[MAX_HOST_ARGUMENTS];
    for (int i = 0; i < count; i++)
        types[i] = LLVMTypeOf(arguments[i]);
    LLVMValueRef address = LLVMConstInt(LLVMInt64TypeInContext(context), function, false);
    LLVMValueRef callee = LLVMConstIntToPtr(address, LLVMPointerTypeInContext(context, 0));
    LLVMTypeRef type = LLVMFunctionType(result, types, count, false);
    return LLVMBuildCall2(builder, type, callee, arguments, count, "");
}

static LLVMValueRef word(const rewriter *r, uint64_t value) {
    return LLVMConstInt(r->i64, value, false);
}

static LLVMValueRef offset_by(const rewriter *r, LLVMValueRef base, size_t bytes) {
    LLVMValueRef offset = word(r, bytes);
    return LLVMBuildGEP2(r->builder, LLVMInt8TypeInContext(r->context), base, &offset, 1, "");
}

/* ---- Values as models see them -------------------------------------------------------------- */

static bool is_real(LLVMTypeRef type) {
    return LLVMGetTypeKind(type) == LLVMFloatTypeKind;
}

static bool fits_in_word(const rewriter *r, LLVMTypeRef type) {
    LLVMTypeKind kind = LLVMGetTypeKind(type);
    return kind != LLVMStructTypeKind && kind != LLVMArrayTypeKind && LLVMTypeIsSized(type) &&
           LLVMSizeOfTypeInBits(r->layout, type) <= 64;
}

static LLVMTypeRef integer_like(const rewriter *r, LLVMTypeRef type) {
    return LLVMIntTypeInContext(r->context, LLVMSizeOfTypeInBits(r->layout, type));
}

static LLVMValueRef to_word(const rewriter *r, LLVMValueRef value) {
    LLVMTypeRef type = LLVMTypeOf(value);
    if (LLVMGetTypeKind(type) == LLVMPointerTypeKind)
        return LLVMBuildPtrToInt(r->builder, value, r->i64, "");
    value = LLVMBuildBitCast(r->builder, value, integer_like(r, type), "");
    return LLVMBuildZExtOrBitCast(r->builder, value, r->i64, "");
}

static LLVMValueRef load_value(const rewriter *r, LLVMValueRef address, LLVMTypeRef type) {
    if (is_real(type) || LLVMGetTypeKind(type) == LLVMPointerTypeKind)
        return LLVMBuildLoad2(r->builder, type, address, "");
    LLVMValueRef value = LLVMBuildLoad2(r->builder, r->i64, address, "");
    value = LLVMBuildTruncOrBitCast(r->builder, value, integer_like(r, type), "");
    return LLVMBuildBitCast(r->builder, value, type, "");
}

/* ---- Calls ---------------------------------------------------------------------------------- */

static bool is_struct(LLVMTypeRef type) {
    return LLVMGetTypeKind(type) == LLVMStructTypeKind;
}

/* How many elements a vector has that models see one by one; otherwise 0. */
static int spread_elements(const rewriter *r, LLVMTypeRef type) {
    bool is_long = LLVMGetTypeKind(type) == LLVMVectorTypeKind && !fits_in_word(r, type);
    return is_long ? (int)LLVMGetVectorSize(type) : 0;
}

static LLVMTypeRef result_type(const rewriter *r, LLVMValueRef call, int index) {
    LLVMTypeRef type = LLVMTypeOf(call);
    if (spread_elements(r, type))
        return LLVMGetElementType(type);
    return is_struct(type) ? LLVMStructGetTypeAtIndex(type, index) : type;
}

/* False if a model could not be handed these operands or results. */
static bool describe_site(const rewriter *r, LLVMValueRef call, mx_sim_site *site,
                          LLVMValueRef operands[MX_SIM_MAX_OPERANDS]) {
    for (unsigned i = 0; i < LLVMGetNumArgOperands(call); i++) {
        LLVMValueRef operand = LLVMGetOperand(call, i);
        int elements = spread_elements(r, LLVMTypeOf(operand));
        for (int j = 0; j < mx_max(elements, 1); j++) {
            LLVMValueRef part =
                elements ? LLVMBuildExtractElement(r->builder, operand, word(r, j), "") : operand;
            if (site->operand_count == MX_SIM_MAX_OPERANDS || !fits_in_word(r, LLVMTypeOf(part)))
                return false;
            site->is_real[site->operand_count] = is_real(LLVMTypeOf(part));
            operands[site->operand_count++] = part;
        }
    }
    LLVMTypeRef type = LLVMTypeOf(call);
    site->result_count = is_struct(type)
                             ? (int)LLVMCountStructElementTypes(type)
                             : (int)mx_max(spread_elements(r, type), type != r->nothing);
    bool fits = site->result_count <= MX_SIM_MAX_OPERANDS;
    for (int i = 0; i < site->result_count; i++)
        fits &= fits_in_word(r, result_type(r, call, i));
    return fits;
}

static void replace_results(const rewriter *r, LLVMValueRef call, int count) {
    LLVMValueRef results[MX_SIM_MAX_OPERANDS];
    for (int i = 0; i < count; i++) {
        size_t slot = offsetof(mx_sim_thread, out) + i * sizeof(mx_sim_value);
        results[i] = load_value(r, offset_by(r, r->thread, slot), result_type(r, call, i));
    }
    if (!is_struct(LLVMTypeOf(call))) {
        LLVMValueRef whole = count == 1 ? results[0] : NULL;
        for (int i = 0; count > 1 && i < count; i++)
            whole = LLVMBuildInsertElement(r->builder, i ? whole : LLVMGetPoison(LLVMTypeOf(call)),
                                           results[i], word(r, i), "");
        if (whole)
            LLVMReplaceAllUsesWith(call, whole);
        return;
    }
    /* A struct of a hundred fields is slow to compile, so build it only for those who need it. */
    for (LLVMUseRef use = LLVMGetFirstUse(call), next; use; use = next) {
        next = LLVMGetNextUse(use);
        LLVMValueRef user = LLVMGetUser(use);
        if (LLVMIsAExtractValueInst(user)) {
            LLVMReplaceAllUsesWith(user, results[LLVMGetIndices(user)[0]]);
            LLVMInstructionEraseFromParent(user);
        }
    }
    if (!LLVMGetFirstUse(call))
        return;
    LLVMValueRef whole = LLVMGetPoison(LLVMTypeOf(call));
    for (int i = 0; i < count; i++)
        whole = LLVMBuildInsertValue(r->builder, whole, results[i], i, "");
    LLVMReplaceAllUsesWith(call, whole);
}

static void call_model(const rewriter *r, LLVMValueRef call, const mx_sim_site *site,
                       const LLVMValueRef operands[]) {
    for (int i = 0; i < site->operand_count; i++) {
        LLVMValueRef value = site->is_real[i] ? operands[i] : to_word(r, operands[i]);
        size_t slot = offsetof(mx_sim_thread, in) + i * sizeof(mx_sim_value);
        LLVMBuildStore(r->builder, value, offset_by(r, r->thread, slot));
    }
    LLVMValueRef arguments[] = {r->thread, word(r, (uintptr_t)site)};
    mx_sim_call_host(r->builder, (uintptr_t)mx_sim_execute, r->nothing, arguments, 2);
    replace_results(r, call, site->result_count);
}

static mxjit_status rewrite_call(const rewriter *r, LLVMValueRef call, bool *replaced) {
    LLVMValueRef callee = LLVMGetCalledValue(call);
    size_t length = 0;
    bool is_assembly = LLVMIsAInlineAsm(callee);
    const char *text = is_assembly ? LLVMGetInlineAsmAsmString(callee, &length)
                                   : LLVMGetValueName2(callee, &length);
    if (!is_assembly && !(LLVMIsAFunction(callee) && LLVMGetIntrinsicID(callee)))
        return MX_FAIL(MXJIT_UNSUPPORTED, "it calls \"%s\", which is no intrinsic", text);
    for (int i = 0; i < MX_COUNT(portable_intrinsics) && !is_assembly; i++)
        if (mx_sim_matches(portable_intrinsics[i], text))
            return MXJIT_OK;

    mx_sim_site *site = calloc(1, sizeof *site);
    if (!site)
        return MX_OUT_OF_MEMORY();
    site->next = r->kernel->sites;
    r->kernel->sites = site;
    LLVMValueRef operands[MX_SIM_MAX_OPERANDS] = {0};
    if (describe_site(r, call, site, operands))
        site->model = mx_sim_find_model(r->kernel->machine, text, site);
    if (!site->model)
        return MX_FAIL(MXJIT_UNSUPPORTED, "there is no model of \"%s\"", text);
    call_model(r, call, site, operands);
    *replaced = true;
    return MXJIT_OK;
}

/* ---- Checks --------------------------------------------------------------------------------- */

static void check_access(const rewriter *r, LLVMValueRef access, int pointer_operand,
                         LLVMValueRef value, mx_sim_use use) {
    LLVMValueRef pointer = LLVMGetOperand(access, pointer_operand);
    unsigned space = LLVMGetPointerAddressSpace(LLVMTypeOf(pointer));
    if (space == CONSTANT_SPACE)
        return;
    uintptr_t locate = space == GLOBAL_SPACE   ? (uintptr_t)mx_sim_global
                       : space == SHARED_SPACE ? (uintptr_t)mx_sim_shared
                                               : (uintptr_t)mx_sim_generic;
    /* The back end picks the width of its accesses by the alignment that the IR claims. */
    LLVMValueRef arguments[] = {
        r->thread,
        to_word(r, pointer),
        word(r, LLVMStoreSizeOfType(r->layout, LLVMTypeOf(value))),
        word(r, LLVMGetAlignment(access)),
        LLVMConstInt(r->i32, use, false),
    };
    LLVMSetOperand(access, pointer_operand,
                   mx_sim_call_host(r->builder, locate, r->pointer, arguments, 5));
}

static void fault_if(mx_sim_thread *thread, uint64_t condition, const char *cause) {
    if (condition)
        mx_sim_fault(thread, "%s", cause);
}

static void forbid(const rewriter *r, LLVMValueRef condition, const char *cause) {
    LLVMValueRef arguments[] = {r->thread, to_word(r, condition), word(r, (uintptr_t)cause)};
    mx_sim_call_host(r->builder, (uintptr_t)fault_if, r->nothing, arguments, 3);
}

/* A GPU would give a meaningless quotient, but the host would raise a signal. */
static void check_division(const rewriter *r, LLVMValueRef division, bool is_signed) {
    LLVMBuilderRef builder = r->builder;
    LLVMValueRef dividend = LLVMGetOperand(division, 0);
    LLVMValueRef divisor = LLVMGetOperand(division, 1);
    LLVMValueRef zero = LLVMConstNull(LLVMTypeOf(divisor));
    forbid(r, LLVMBuildICmp(builder, LLVMIntEQ, divisor, zero, ""), "it divides by zero");
    if (!is_signed)
        return;
    /* Only the lowest number shares its sign bit with its negation. */
    LLVMValueRef both = LLVMBuildAnd(builder, dividend, LLVMBuildNeg(builder, dividend, ""), "");
    LLVMValueRef lowest = LLVMBuildICmp(builder, LLVMIntSLT, both, zero, "");
    LLVMValueRef negates =
        LLVMBuildICmp(builder, LLVMIntEQ, divisor, LLVMConstAllOnes(LLVMTypeOf(divisor)), "");
    forbid(r, LLVMBuildAnd(builder, lowest, negates, ""), "a division overflows");
}

/* Every loop has a branch to a block that comes no later in the function. */
static void count_loops(const rewriter *r, LLVMValueRef branch) {
    LLVMSetMetadata(branch, r->seen_mark,
                    LLVMMetadataAsValue(r->context, LLVMMDNodeInContext2(r->context, NULL, 0)));
    for (unsigned i = 0; i < LLVMGetNumSuccessors(branch); i++) {
        LLVMValueRef end = LLVMGetBasicBlockTerminator(LLVMGetSuccessor(branch, i));
        if (LLVMGetMetadata(end, r->seen_mark)) {
            LLVMValueRef thread = r->thread;
            mx_sim_call_host(r->builder, (uintptr_t)mx_sim_count_iteration, r->nothing, &thread, 1);
            return;
        }
    }
}

/* Unoptimized code may keep every value in a stack slot of its own, and a phi in two. */
static mxjit_status reserve_stack(const rewriter *r, LLVMValueRef instruction) {
    size_t *frame_bytes = &r->kernel->frame_bytes;
    if (LLVMTypeIsSized(LLVMTypeOf(instruction)))
        *frame_bytes += 16 + 4 * LLVMABISizeOfType(r->layout, LLVMTypeOf(instruction));
    if (LLVMIsAAllocaInst(instruction)) {
        LLVMValueRef count = LLVMGetOperand(instruction, 0);
        LLVMBasicBlockRef block = LLVMGetInstructionParent(instruction);
        if (!LLVMIsAConstantInt(count) || LLVMGetPreviousBasicBlock(block))
            return MX_FAIL(MXJIT_UNSUPPORTED, "its stack grows at run time");
        *frame_bytes += LLVMGetAlignment(instruction) +
                        LLVMConstIntGetZExtValue(count) *
                            LLVMABISizeOfType(r->layout, LLVMGetAllocatedType(instruction));
    }
    if (*frame_bytes > MAX_FRAME_BYTES)
        return MX_FAIL(MXJIT_UNSUPPORTED, "it needs over %d bytes of stack", MAX_FRAME_BYTES);
    return MXJIT_OK;
}

/* ---- The function and the module ------------------------------------------------------------ */

/* Adds code before the instruction, and says whether that code replaces it. */
static mxjit_status rewrite_instruction(const rewriter *r, LLVMValueRef it, bool *replaced) {
    LLVMPositionBuilderBefore(r->builder, it);
    MX_TRY(reserve_stack(r, it));
    switch (LLVMGetInstructionOpcode(it)) {
    case LLVMCall: return rewrite_call(r, it, replaced);
    case LLVMLoad: check_access(r, it, 0, it, MX_SIM_READ); break;
    case LLVMStore: check_access(r, it, 1, LLVMGetOperand(it, 0), MX_SIM_WRITE); break;
    case LLVMAtomicRMW:
    case LLVMAtomicCmpXchg: check_access(r, it, 0, LLVMGetOperand(it, 1), MX_SIM_WRITE); break;
    case LLVMUDiv:
    case LLVMURem: check_division(r, it, false); break;
    case LLVMSDiv:
    case LLVMSRem: check_division(r, it, true); break;
    case LLVMBr:
    case LLVMSwitch: count_loops(r, it); break;
    case LLVMUnreachable: forbid(r, word(r, 1), "it reached unreachable code"); break;
    case LLVMCallBr:
    case LLVMInvoke:
    case LLVMIndirectBr: return MX_FAIL(MXJIT_UNSUPPORTED, "it has an indirect branch");
    default: break;
    }
    return MXJIT_OK;
}

static mxjit_status rewrite_block(const rewriter *r, LLVMBasicBlockRef block) {
    for (LLVMValueRef it = LLVMGetFirstInstruction(block), next; it; it = next) {
        bool replaced = false;
        MX_TRY(rewrite_instruction(r, it, &replaced));
        next = LLVMGetNextInstruction(it);
        if (replaced)
            LLVMInstructionEraseFromParent(it);
    }
    return MXJIT_OK;
}

/* Moves the kernel's body into a new function, which has none of the GPU's attributes. */
static mxjit_status make_entry(rewriter *r, LLVMModuleRef module, LLVMValueRef original) {
    LLVMTypeRef parameters[] = {r->pointer, r->pointer};
    LLVMValueRef entry = LLVMAddFunction(module, MX_SIM_ENTRY_NAME,
                                         LLVMFunctionType(r->nothing, parameters, 2, false));
    r->thread = LLVMGetParam(entry, 0);
    for (LLVMBasicBlockRef block; (block = LLVMGetFirstBasicBlock(original));) {
        LLVMRemoveBasicBlockFromParent(block);
        LLVMAppendExistingBasicBlock(entry, block);
    }
    for (LLVMBasicBlockRef block = LLVMGetFirstBasicBlock(entry); block;
         block = LLVMGetNextBasicBlock(block))
        MX_TRY(rewrite_block(r, block));

    LLVMPositionBuilderBefore(r->builder, LLVMGetFirstInstruction(LLVMGetFirstBasicBlock(entry)));
    for (int i = 0; i < r->kernel->argument_count; i++) {
        LLVMValueRef parameter = LLVMGetParam(original, i);
        LLVMValueRef slot = offset_by(r, LLVMGetParam(entry, 1), i * sizeof(uint64_t));
        LLVMReplaceAllUsesWith(parameter, load_value(r, slot, LLVMTypeOf(parameter)));
    }
    LLVMSetFunctionCallConv(original, LLVMCCallConv);
    return MXJIT_OK;
}

/* A shared pointer holds the small number that it would on the GPU: kernels do arithmetic on it. */
static mxjit_status place_globals(const rewriter *r, LLVMModuleRef module) {
    for (LLVMValueRef it = LLVMGetFirstGlobal(module); it; it = LLVMGetNextGlobal(it)) {
        unsigned space = LLVMGetPointerAddressSpace(LLVMTypeOf(it));
        size_t length = 0;
        if (space == SHARED_SPACE && LLVMIsDeclaration(it)) {
            LLVMValueRef base = word(r, r->kernel->machine->shared_base);
            LLVMReplaceAllUsesWith(it, LLVMConstIntToPtr(base, LLVMTypeOf(it)));
        } else if (space != CONSTANT_SPACE) {
            return MX_FAIL(MXJIT_UNSUPPORTED,
                           "\"%s\" is neither constant nor dynamic shared memory",
                           LLVMGetValueName2(it, &length));
        }
    }
    return MXJIT_OK;
}

static mxjit_status rewrite_module(rewriter *r, LLVMModuleRef module) {
    mx_sim_kernel *kernel = r->kernel;
    LLVMValueRef original = LLVMGetNamedFunction(module, kernel->name);
    if (!original || LLVMIsDeclaration(original))
        return MX_FAIL(MXJIT_COMPILE_FAILED, "its module has no function of that name");
    for (LLVMValueRef it = LLVMGetFirstFunction(module); it; it = LLVMGetNextFunction(it))
        if (it != original && !LLVMIsDeclaration(it))
            return MX_FAIL(MXJIT_UNSUPPORTED, "its module defines more than one function");
    kernel->bounds = kernel->machine->read_bounds(original);
    kernel->argument_count = (int)LLVMCountParams(original);
    for (int i = 0; i < kernel->argument_count; i++)
        if (LLVMABISizeOfType(r->layout, LLVMTypeOf(LLVMGetParam(original, i))) != 8)
            return MX_FAIL(MXJIT_UNSUPPORTED, "its parameter %d is not 8 bytes wide", i);
    LLVMStripModuleDebugInfo(module);
    LLVMSetModuleInlineAsm2(module, "", 0);
    MX_TRY(place_globals(r, module));
    return make_entry(r, module, original);
}

mxjit_status mx_sim_rewrite(LLVMModuleRef module, mx_sim_kernel *kernel) {
    static const char seen[] = "mx.seen";
    LLVMContextRef context = LLVMGetModuleContext(module);
    rewriter r = {
        .kernel = kernel,
        .context = context,
        .layout = LLVMGetModuleDataLayout(module),
        .builder = LLVMCreateBuilderInContext(context),
        .i32 = LLVMInt32TypeInContext(context),
        .i64 = LLVMInt64TypeInContext(context),
        .pointer = LLVMPointerTypeInContext(context, 0),
        .nothing = LLVMVoidTypeInContext(context),
        .seen_mark = LLVMGetMDKindIDInContext(context, seen, sizeof seen - 1),
    };
    mxjit_status status = rewrite_module(&r, module);
    LLVMDisposeBuilder(r.builder);
    return status;
}
