/* Our LLVM and another in one process, as beside Triton or a graphics driver. */
#include <dlfcn.h>
#include <llvm-c/Core.h>
#include <llvm-c/Target.h>
#include <llvm-c/TargetMachine.h>
#include <stdlib.h>

#include "tests/support/harness.h"

#define CALL(library, function, ...) ((typeof(&(function)))find(library, #function))(__VA_ARGS__)

static void *find(void *library, const char *name) {
    void *symbol = dlsym(library, name);
    ck_assert_msg(symbol, "no %s", name);
    return symbol;
}

static void *load(const char *path) {
    void *library = dlopen(path, RTLD_NOW | RTLD_GLOBAL);
    ck_assert_msg(library, "%s", dlerror());
    return library;
}

static void compile_a_kernel(void *mxjit) {
    mxjit_device_options options = {
        .size = sizeof options, .backend = MXJIT_BACKEND_OFFLINE, .flags = MXJIT_DEVICE_NO_CACHE};
    mxjit_problem problem = {.size = sizeof problem, .weights = MXJIT_MXFP4, .n = 256, .k = 512};
    mxjit_device *device = NULL;
    void *ptx = NULL;
    size_t bytes;
    mxjit_status status = CALL(mxjit, mxjit_device_open, &options, &device);
    if (status == MXJIT_OK)
        status =
            CALL(mxjit, mxjit_emit, device, &problem, NULL, 1, MXJIT_CODE_ASSEMBLY, &ptx, &bytes);
    ck_assert_msg(status == MXJIT_OK, "%s", CALL(mxjit, mxjit_last_error));
    ASSERT_CONTAINS(ptx, ".entry");
    free(ptx);
    CALL(mxjit, mxjit_device_close, device);
}

/* Registers the same back end as we do, which clashes if the two share any state. */
static void compile_a_module(void *llvm) {
    CALL(llvm, LLVMInitializeNVPTXTargetInfo);
    CALL(llvm, LLVMInitializeNVPTXTarget);
    CALL(llvm, LLVMInitializeNVPTXTargetMC);
    CALL(llvm, LLVMInitializeNVPTXAsmPrinter);
    LLVMContextRef context = CALL(llvm, LLVMContextCreate);
    LLVMModuleRef module = CALL(llvm, LLVMModuleCreateWithNameInContext, "theirs", context);
    LLVMTypeRef word = CALL(llvm, LLVMInt32TypeInContext, context);
    LLVMValueRef global = CALL(llvm, LLVMAddGlobalInAddressSpace, module, word, "answer", 1);
    CALL(llvm, LLVMSetInitializer, global, CALL(llvm, LLVMConstInt, word, 42, false));

    const char *triple = "nvptx64-nvidia-cuda";
    char *error = NULL;
    LLVMTargetRef target;
    ck_assert_msg(!CALL(llvm, LLVMGetTargetFromTriple, triple, &target, &error), "%s", error);
    LLVMTargetMachineRef machine =
        CALL(llvm, LLVMCreateTargetMachine, target, triple, "sm_80", "", LLVMCodeGenLevelDefault,
             LLVMRelocDefault, LLVMCodeModelDefault);
    LLVMMemoryBufferRef ptx;
    ck_assert(!CALL(llvm, LLVMTargetMachineEmitToMemoryBuffer, machine, module, LLVMAssemblyFile,
                    &error, &ptx));
    ASSERT_CONTAINS(CALL(llvm, LLVMGetBufferStart, ptx), "answer = 42");
    CALL(llvm, LLVMDisposeMemoryBuffer, ptx);
    CALL(llvm, LLVMDisposeTargetMachine, machine);
    CALL(llvm, LLVMContextDispose, context);
}

static void *load_other_llvm(void) {
    if (!*SHARED_LLVM)
        test_skip("needs a shared libLLVM");
    return load(SHARED_LLVM);
}

TEST(another_llvm_loaded_before_us) {
    void *llvm = load_other_llvm();
    compile_a_module(llvm);
    compile_a_kernel(load(test_program_path("../lib/libmxjit.so")));
    compile_a_module(llvm);
}

TEST(another_llvm_loaded_after_us) {
    void *mxjit = load(test_program_path("../lib/libmxjit.so"));
    compile_a_kernel(mxjit);
    compile_a_module(load_other_llvm());
    compile_a_kernel(mxjit);
}
