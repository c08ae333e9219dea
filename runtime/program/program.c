#include "runtime/program/program.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/base/arithmetic.h"
#include "runtime/base/status.h"

const char *const mx_origin_names[] = {
    [MX_FROM_PACK] = "pack", [MX_FROM_CACHE] = "cache", [MX_FROM_COMPILER] = "compiler"};

const char *const mx_chooser_names[] = {
    [MX_BY_DEFAULT] = "default", [MX_BY_RECORD] = "record", [MX_BY_SCHEDULE] = "schedule"};

mxjit_status mx_bytes_copy(const void *data, size_t size, mx_bytes *copy) {
    char *memory = malloc(size + 1);
    if (!memory)
        return MX_OUT_OF_MEMORY();
    memory[size] = '\0';
    *copy = (mx_bytes){memcpy(memory, data, size), size};
    return MXJIT_OK;
}

static void keep_used_kernels(mx_program *program) {
    mx_steps *lists[1 + MX_MAX_BUCKETS] = {&program->repack};
    int list_count = 1;
    for (int i = 0; i < program->bucket_count; i++)
        lists[list_count++] = &program->buckets[i].steps;
    int kept = 0;
    for (int kernel = 0; kernel < program->kernel_count; kernel++) {
        bool used = false;
        for (int list = 0; list < list_count; list++) {
            for (int i = 0; i < lists[list]->count; i++) {
                if (lists[list]->kernels[i] != kernel)
                    continue;
                lists[list]->kernels[i] = kept;
                used = true;
            }
        }
        if (used)
            program->kernels[kept++] = program->kernels[kernel];
        else
            free(program->kernels[kernel].binary.data);
    }
    program->kernel_count = kept;
}

void mx_program_narrow(mx_program *program, int64_t min_m, int64_t max_m) {
    int kept = 0;
    for (int i = 0; i < program->bucket_count; i++) {
        mx_bucket bucket = program->buckets[i];
        bucket.min_m = mx_max(bucket.min_m, min_m);
        bucket.max_m = mx_min(bucket.max_m, max_m);
        if (bucket.min_m <= bucket.max_m)
            program->buckets[kept++] = bucket;
    }
    program->bucket_count = kept;
    keep_used_kernels(program);
}

void mx_program_free(mx_program *program) {
    if (!program)
        return;
    for (int i = 0; i < program->kernel_count; i++)
        free(program->kernels[i].binary.data);
    free(program);
}
