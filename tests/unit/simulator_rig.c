/* The rig that the simulator's tests share. */
#include "tests/unit/simulator_rig.h"

#include <llvm-c/BitWriter.h>
#include <llvm-c/Core.h>
#include <llvm-c/IRReader.h>
#include <stdio.h>
#include <string.h>

static const char nvidia_module[] =
    "target datalayout = \"e-p3:32:32-p7:32:32-i64:64-n16:32:64\"\n"
    "target triple = \"nvptx64-nvidia-cuda\"\n"
    "@shared = external addrspace(3) global [0 x i8], align 1024\n"
    "define ptx_kernel void @kernel(ptr byval([128 x i8]) align 64 %map, GLOBAL %in, GLOBAL %out)"
    " \"nvvm.maxntid\"=\"384\" ATTRIBUTES {\n"
    "entry:\n"
    "%tid = call i32 NV.read.ptx.sreg.tid.x()\n"
    "%warp = lshr i32 %tid, 5\n"
    "%first = icmp eq i32 %tid, 0\n"
    "%mbarrier = getelementptr i8, SHARED @shared, i32 4088\n"
    "BODY\n"
    "ret void\n"
    "}\n";

static const char cdna4_module[] = "target datalayout = \"e-p3:32:32\"\n"
                                   "target triple = \"amdgcn-amd-amdhsa\"\n"
                                   "@shared = external addrspace(3) global [0 x i8], align 1024\n"
                                   "define amdgpu_kernel void @kernel(GLOBAL %in, GLOBAL %out) {\n"
                                   "BODY\n"
                                   "ret void\n"
                                   "}\n";

rig rig_open(void) {
    return rig_open_on("sm_90a");
}

rig rig_open_on(const char *target) {
    rig r = {.module = nvidia_module, .attributes = ""};
    mx_device_facts facts = {.shared_bytes = 2 * RIG_BYTES};
    (void)snprintf(facts.target, sizeof facts.target, "%s", target);
    ASSERT_OK(sim->open(0, &facts, &r.device));
    ASSERT_OK(sim->allocate(r.device, RIG_BYTES, (void **)&r.in));
    ASSERT_OK(sim->allocate(r.device, RIG_BYTES, (void **)&r.out));
    uint8_t bytes[RIG_BYTES];
    for (int i = 0; i < RIG_BYTES; i++)
        bytes[i] = i % 251;
    ASSERT_OK(sim->upload(r.device, r.in, bytes, RIG_BYTES));
    r.launch = (mx_launch){
        .blocks = 1,
        .threads = 32,
        .shared_bytes = RIG_BYTES,
        .tensor_map_count = 1,
        .tensor_maps = {{2, 1, 0, 128, (uintptr_t)r.in, {128, 32}, {0, 128}, {128, 8}}},
        .parameter_count = 2,
        .parameters = {(intptr_t)r.in, (intptr_t)r.out},
    };
    return r;
}

rig rig_open_cdna4(void) {
    rig r = rig_open_on("gfx950");
    r.module = cdna4_module;
    r.launch.threads = 64;
    r.launch.tensor_map_count = 0;
    return r;
}

void rig_close(rig *r) {
    sim->unload(r->device, r->launch.function);
    sim->release(r->device, r->in);
    sim->release(r->device, r->out);
    sim->close(r->device);
}

static const char *replace(const char *text, const char *word, const char *with) {
    for (const char *at; (at = strstr(text, word));)
        text = test_format("%.*s%s%s", (int)(at - text), text, with, at + strlen(word));
    return text;
}

mxjit_status rig_load(rig *r, const char *body) {
    const char *text = replace(replace(r->module, "BODY", body), "NV.", "@llvm.nvvm.");
    text = replace(text, "ATTRIBUTES", r->attributes);
    text = replace(replace(text, "GLOBAL", "ptr addrspace(1)"), "SHARED", "ptr addrspace(3)");
    LLVMContextRef context = LLVMContextCreate();
    LLVMMemoryBufferRef source = LLVMCreateMemoryBufferWithMemoryRangeCopy(text, strlen(text), "");
    LLVMModuleRef module = NULL;
    char *message = NULL;
    if (LLVMParseIRInContext2(context, source, &module, &message))
        ck_abort_msg("%s", message);
    LLVMMemoryBufferRef bitcode = LLVMWriteBitcodeToMemoryBuffer(module);
    mx_kernel kernel = {
        .name = "kernel",
        .binary = {(void *)LLVMGetBufferStart(bitcode), LLVMGetBufferSize(bitcode)}};
    sim->unload(r->device, r->launch.function);
    r->launch.function = NULL;
    mxjit_status status = sim->load(r->device, &kernel, &r->launch.function);
    LLVMDisposeMemoryBuffer(bitcode);
    LLVMDisposeMemoryBuffer(source);
    LLVMContextDispose(context);
    return status;
}

mxjit_status rig_run(rig *r, const char *body) {
    ASSERT_OK(rig_load(r, body));
    return sim->launch(r->device, &r->launch);
}

uint32_t rig_word(const rig *r, int index) {
    uint32_t word = 0;
    ASSERT_OK(sim->download(r->device, &word, r->out + index * sizeof word, sizeof word));
    return word;
}
