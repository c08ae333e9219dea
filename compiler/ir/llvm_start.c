#include "compiler/ir/llvm_start.h"

#include <llvm-c/Support.h>
#include <llvm-c/Target.h>
#include <pthread.h>

static void register_back_ends(void) {
    LLVMInitializeNVPTXTargetInfo();
    LLVMInitializeNVPTXTarget();
    LLVMInitializeNVPTXTargetMC();
    LLVMInitializeNVPTXAsmPrinter();
    LLVMInitializeAMDGPUTargetInfo();
    LLVMInitializeAMDGPUTarget();
    LLVMInitializeAMDGPUTargetMC();
    LLVMInitializeAMDGPUAsmPrinter();
    LLVMInitializeNativeTarget();
    LLVMInitializeNativeAsmPrinter();
    /* 32-bit pointers into shared memory. This LLVM is ours alone, so its options are too. */
    LLVMParseCommandLineOptions(2, (const char *const[]){"mxjit", "-nvptx-short-ptr"}, NULL);
}

void mx_llvm_start(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, register_back_ends);
}
