#include "runtime/program.h"

#include <stdlib.h>

void mx_program_free(mx_program *program) {
    if (!program)
        return;
    for (int i = 0; i < program->kernel_count; i++)
        free(program->kernels[i].binary.data);
    free(program);
}
