/* A GPU kernel, compiled for the host. */
#ifndef MX_SIM_KERNEL_H
#define MX_SIM_KERNEL_H

#include <llvm-c/LLJIT.h>

#include "simulator/machine.h"

/* Runs one thread. Each argument is an integer or an address. */
typedef void mx_sim_entry(mx_sim_thread *thread, const uint64_t *arguments);

typedef struct {
    char name[MX_NAME_BYTES];
    const mx_sim_machine *machine;
    mx_sim_bounds bounds;
    int argument_count;
    size_t frame_bytes; /* no less than the entry's stack frame */
    mx_sim_site *sites;
    mx_sim_entry *entry;
    LLVMOrcLLJITRef jit;
    char complaint[256]; /* the first error that LLVM reported on the side */
} mx_sim_kernel;

mxjit_status mx_sim_load(const mx_sim_machine *machine, const mx_kernel *source,
                         mx_sim_kernel **loaded);
void mx_sim_unload(mx_sim_kernel *kernel);

#endif
