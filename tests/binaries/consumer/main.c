/* A user's program, in both C and C++: says whether its library can compile a kernel. */
#include <mxjit.h>
#include <stdio.h>
#include <stdlib.h>

static mxjit_device_options options;
static mxjit_problem problem;

int main(void) {
    options.size = sizeof options;
    options.backend = MXJIT_BACKEND_OFFLINE;
    problem.size = sizeof problem;
    problem.weights = MXJIT_MXFP4;
    problem.n = 256;
    problem.k = 512;

    mxjit_device *device = NULL;
    void *code = NULL;
    size_t bytes = 0;
    if (mxjit_device_open(&options, &device) == MXJIT_OK &&
        mxjit_emit(device, &problem, NULL, 1, MXJIT_CODE_LLVM, &code, &bytes) == MXJIT_OK)
        printf("mxjit %s: compiled %zu bytes\n", mxjit_version(), bytes);
    else
        printf("mxjit %s: refused: %s\n", mxjit_version(), mxjit_last_error());
    free(code);
    mxjit_device_close(device);
    return 0;
}
