/* From a GPU's bitcode to host code: parse, rewrite, compile, link. */
#include "simulator/kernel.h"

#include <llvm-c/Analysis.h>
#include <llvm-c/BitReader.h>
#include <llvm-c/Core.h>
#include <llvm-c/Transforms/PassBuilder.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "compiler/ir/llvm_start.h"
#include "runtime/base/status.h"
#include "simulator/narrow_floats.h"
#include "simulator/rewrite.h"

/* Fails with a message of LLVM's, and frees it. */
static mxjit_status fail_with(const char *what, char *message) {
    mx_set_error("%s: %s", what, message);
    LLVMDisposeMessage(message);
    return MXJIT_COMPILE_FAILED;
}

static mxjit_status check(LLVMErrorRef error, const mx_sim_kernel *kernel) {
    if (!error)
        return MXJIT_OK;
    char *message = LLVMGetErrorMessage(error);
    mx_set_error("%s", kernel->complaint[0] ? kernel->complaint : message);
    LLVMDisposeErrorMessage(message);
    return MXJIT_COMPILE_FAILED;
}

static void keep_complaint(mx_sim_kernel *kernel, const char *message) {
    if (!kernel->complaint[0])
        (void)snprintf(kernel->complaint, sizeof kernel->complaint, "%s", message);
}

/* Without handlers of ours LLVM would print these errors, and exit on the first kind. */
static void on_diagnostic(LLVMDiagnosticInfoRef diagnostic, void *kernel) {
    if (LLVMGetDiagInfoSeverity(diagnostic) != LLVMDSError)
        return;
    char *message = LLVMGetDiagInfoDescription(diagnostic);
    keep_complaint(kernel, message);
    LLVMDisposeMessage(message);
}

static void on_link_error(void *kernel, LLVMErrorRef error) {
    char *message = LLVMGetErrorMessage(error);
    keep_complaint(kernel, message);
    LLVMDisposeErrorMessage(message);
}

static mxjit_status verify(LLVMModuleRef module, const char *what) {
    char *message = NULL;
    if (LLVMVerifyModule(module, LLVMReturnStatusAction, &message))
        return fail_with(what, message);
    LLVMDisposeMessage(message);
    return MXJIT_OK;
}

/* The module belongs to the context. */
static mxjit_status parse(mx_sim_kernel *kernel, LLVMContextRef context, mx_bytes bitcode,
                          LLVMModuleRef *module) {
    LLVMMemoryBufferRef buffer =
        LLVMCreateMemoryBufferWithMemoryRange(bitcode.data, bitcode.size, kernel->name, false);
    bool failed = LLVMParseBitcodeInContext2(context, buffer, module);
    LLVMDisposeMemoryBuffer(buffer);
    if (failed)
        return MX_FAIL(MXJIT_COMPILE_FAILED, "it is not LLVM bitcode: %s", kernel->complaint);
    if (!mx_sim_matches(kernel->machine->architecture, LLVMGetTarget(*module)))
        return MX_FAIL(MXJIT_COMPILE_FAILED, "it is for \"%s\", and not for %s",
                       LLVMGetTarget(*module), kernel->machine->target);
    return verify(*module, "its IR is invalid");
}

/* No optimization, since most kernels take longer to compile than to run. And the baseline CPU,
 * since the bf16 conversions of newer x86 ones flush subnormals to zero. */
static mxjit_status describe_host(const char *triple, LLVMTargetMachineRef *host) {
    LLVMTargetRef target = NULL;
    char *message = NULL;
    if (LLVMGetTargetFromTriple(triple, &target, &message))
        return fail_with("LLVM cannot compile for this host", message);
    *host = LLVMCreateTargetMachine(target, triple, "", "", LLVMCodeGenLevelNone, LLVMRelocPIC,
                                    LLVMCodeModelSmall);
    return MXJIT_OK;
}

static mxjit_status compile(mx_sim_kernel *kernel, LLVMModuleRef module, LLVMTargetMachineRef host,
                            LLVMMemoryBufferRef *object) {
    LLVMSetTarget(module, LLVMOrcLLJITGetTripleString(kernel->jit));
    LLVMSetDataLayout(module, LLVMOrcLLJITGetDataLayoutStr(kernel->jit));
    MX_TRY(mx_sim_rewrite(module, kernel));
    mx_sim_round_by_calls(LLVMGetNamedFunction(module, MX_SIM_ENTRY_NAME));
    mx_sim_define_conversions(module);
    MX_TRY(verify(module, "its IR is invalid on the host"));

    /* Threads take turns, so plain accesses are atomic enough. */
    LLVMPassBuilderOptionsRef options = LLVMCreatePassBuilderOptions();
    LLVMErrorRef error = LLVMRunPasses(module, "function(lower-atomic)", host, options);
    LLVMDisposePassBuilderOptions(options);
    MX_TRY(check(error, kernel));

    char *message = NULL;
    if (LLVMTargetMachineEmitToMemoryBuffer(host, module, LLVMObjectFile, &message, object))
        return fail_with("it does not compile for the host", message);
    if (!kernel->complaint[0])
        return MXJIT_OK;
    LLVMDisposeMemoryBuffer(*object);
    return MX_FAIL(MXJIT_COMPILE_FAILED, "it does not compile for the host: %s", kernel->complaint);
}

static mxjit_status link_object(mx_sim_kernel *kernel, LLVMMemoryBufferRef object) {
    LLVMOrcLLJITRef jit = kernel->jit;
    LLVMOrcExecutionSessionSetErrorReporter(LLVMOrcLLJITGetExecutionSession(jit), on_link_error,
                                            kernel);
    MX_TRY(check(LLVMOrcLLJITAddObjectFile(jit, LLVMOrcLLJITGetMainJITDylib(jit), object), kernel));
    LLVMOrcExecutorAddress address = 0;
    MX_TRY(check(LLVMOrcLLJITLookup(jit, &address, MX_SIM_ENTRY_NAME), kernel));
    memcpy((void *)&kernel->entry, &address, sizeof kernel->entry);
    return MXJIT_OK;
}

static mxjit_status build(mx_sim_kernel *kernel, LLVMContextRef context, mx_bytes bitcode) {
    LLVMModuleRef module = NULL;
    MX_TRY(parse(kernel, context, bitcode, &module));
    MX_TRY(check(LLVMOrcCreateLLJIT(&kernel->jit, NULL), kernel));
    LLVMTargetMachineRef host = NULL;
    MX_TRY(describe_host(LLVMOrcLLJITGetTripleString(kernel->jit), &host));
    LLVMMemoryBufferRef object = NULL;
    mxjit_status status = compile(kernel, module, host, &object);
    LLVMDisposeTargetMachine(host);
    return status == MXJIT_OK ? link_object(kernel, object) : status;
}

mxjit_status mx_sim_load(const mx_sim_machine *machine, const mx_kernel *source,
                         mx_sim_kernel **loaded) {
    mx_llvm_start();
    mx_sim_kernel *kernel = calloc(1, sizeof *kernel);
    if (!kernel)
        return MX_OUT_OF_MEMORY();
    kernel->machine = machine;
    memcpy(kernel->name, source->name, sizeof kernel->name - 1);

    LLVMContextRef context = LLVMContextCreate();
    LLVMContextSetDiagnosticHandler(context, on_diagnostic, kernel);
    LLVMContextSetDiscardValueNames(context, true);
    mxjit_status status = build(kernel, context, source->binary);
    LLVMContextDispose(context);
    if (status != MXJIT_OK) {
        mx_set_error("the simulator cannot load %s: %s", kernel->name, mxjit_last_error());
        mx_sim_unload(kernel);
        return status;
    }
    *loaded = kernel;
    return MXJIT_OK;
}

void mx_sim_unload(mx_sim_kernel *kernel) {
    if (!kernel)
        return;
    if (kernel->jit)
        LLVMConsumeError(LLVMOrcDisposeLLJIT(kernel->jit));
    while (kernel->sites) {
        mx_sim_site *site = kernel->sites;
        kernel->sites = site->next;
        free(site);
    }
    free(kernel);
}
