/* What an experiment can ask of the compiler and the device. These run inside the sandbox. */
#ifndef MX_COMPILER_EXPERIMENT_FUNCTIONS_H
#define MX_COMPILER_EXPERIMENT_FUNCTIONS_H

#include <lua.h>

#include "mxjit_tune.h"

typedef struct {
    mxjit_device *device;
    mxjit_experiment_args args;
    mxjit_status status; /* of a failure that was not the script's */
    int failures;        /* trials that did not compile, or were wrong */
    char *report;
} mx_experiment;

/* Defines `gemm` and its like, and pushes a table of the functions that experiment.lua wraps. */
void mx_push_experiment_functions(lua_State *L, mx_experiment *experiment);

#endif
