/* Compiling one kernel, stage by stage. */
#ifndef MX_COMPILE_H
#define MX_COMPILE_H

#include "runtime/device.h"
#include "templates/templates.h"

/* A kernel that is yet to be compiled. */
typedef struct {
    mx_template *emit;
    mx_blueprint blueprint;
    mx_kernel *kernel; /* has its key, name and schedule; compiling adds the rest */
} mx_job;

/* A NULL configuration asks for the repack. */
mxjit_status mx_job_open(const mxjit_device *device, const mxjit_problem *problem,
                         const mx_config *config, mx_kernel *kernel, mx_job *job);

/* Code for people, or for another machine. */
mxjit_status mx_job_emit(const mxjit_device *device, const mx_job *job, mxjit_code kind,
                         mx_bytes *code);

/* Gives the kernel what the device loads. */
mxjit_status mx_job_compile(const mxjit_device *device, const mx_job *job);

#endif
