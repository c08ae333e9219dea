#include "compiler/ir/lower.h"

#include <llvm-c/BitWriter.h>
#include <llvm-c/TargetMachine.h>
#include <llvm-c/Transforms/PassBuilder.h>
#include <string.h>

#include "runtime/base/status.h"

/* Templates have already unrolled and specialized, so tidying up is all that is left. */
static const char passes[] =
    "function(sroa,early-cse<memssa>,instcombine<no-verify-fixpoint>,simplifycfg,"
    "loop-mssa(loop-rotate,licm),early-cse,instcombine<no-verify-fixpoint>,adce,simplifycfg)";

static mxjit_status llvm_failed(const char *stage, char *message) {
    mxjit_status status = MX_FAIL(MXJIT_COMPILE_FAILED, "LLVM could not %s: %s", stage, message);
    LLVMDisposeMessage(message);
    return status;
}

static mxjit_status take_buffer(LLVMMemoryBufferRef buffer, mx_bytes *code) {
    mxjit_status status =
        mx_bytes_copy(LLVMGetBufferStart(buffer), LLVMGetBufferSize(buffer), code);
    LLVMDisposeMemoryBuffer(buffer);
    return status;
}

static mxjit_status optimize(mx_ir *ir, LLVMTargetMachineRef machine) {
    LLVMTargetDataRef layout = LLVMCreateTargetDataLayout(machine);
    LLVMSetModuleDataLayout(ir->module, layout);
    LLVMDisposeTargetData(layout);

    LLVMPassBuilderOptionsRef options = LLVMCreatePassBuilderOptions();
    LLVMErrorRef error = LLVMRunPasses(ir->module, passes, machine, options);
    LLVMDisposePassBuilderOptions(options);
    if (!error)
        return MXJIT_OK;
    char *message = LLVMGetErrorMessage(error);
    mxjit_status status = MX_FAIL(MXJIT_COMPILE_FAILED, "LLVM could not optimize: %s", message);
    LLVMDisposeErrorMessage(message);
    return status;
}

/* Without a handler, LLVM prints an error in code generation and exits. */
static void keep_first_error(LLVMDiagnosticInfoRef diagnostic, void *first_error) {
    char **message = (char **)first_error;
    if (LLVMGetDiagInfoSeverity(diagnostic) == LLVMDSError && !*message)
        *message = LLVMGetDiagInfoDescription(diagnostic);
}

static mxjit_status generate_code(mx_ir *ir, LLVMTargetMachineRef machine, LLVMCodeGenFileType kind,
                                  mx_bytes *code) {
    char *message = NULL;
    LLVMMemoryBufferRef buffer = NULL;
    LLVMContextSetDiagnosticHandler(ir->context, keep_first_error, (void *)&message);
    LLVMTargetMachineEmitToMemoryBuffer(machine, ir->module, kind, &message, &buffer);
    LLVMContextSetDiagnosticHandler(ir->context, NULL, NULL);
    if (!message)
        return take_buffer(buffer, code);
    LLVMDisposeMemoryBuffer(buffer);
    return llvm_failed("generate code", message);
}

static mxjit_status write_out(mx_ir *ir, LLVMTargetMachineRef machine, mx_lowered form,
                              mx_bytes *code) {
    if (form == MX_ASSEMBLY || form == MX_OBJECT)
        return generate_code(ir, machine, form == MX_OBJECT ? LLVMObjectFile : LLVMAssemblyFile,
                             code);
    if (form == MX_IR_BITCODE)
        return take_buffer(LLVMWriteBitcodeToMemoryBuffer(ir->module), code);
    char *text = LLVMPrintModuleToString(ir->module);
    mxjit_status status = mx_bytes_copy(text, strlen(text), code);
    LLVMDisposeMessage(text);
    return status;
}

mxjit_status mx_lower(mx_ir *ir, const char *processor, const char *features, mx_lowered form,
                      mx_bytes *code) {
    const char *triple = ir->back_end->triple;
    LLVMTargetRef back_end = NULL;
    char *message = NULL;
    if (LLVMGetTargetFromTriple(triple, &back_end, &message))
        return llvm_failed("find the back end", message);
    LLVMTargetMachineRef machine =
        LLVMCreateTargetMachine(back_end, triple, processor, features, LLVMCodeGenLevelDefault,
                                LLVMRelocDefault, LLVMCodeModelDefault);
    mxjit_status status = optimize(ir, machine);
    if (status == MXJIT_OK)
        status = write_out(ir, machine, form, code);
    LLVMDisposeTargetMachine(machine);
    return status;
}
