/* Dequantizing on the host. */
#include "mxjit_host.h"
#include "runtime/base/arithmetic.h"
#include "runtime/base/sized.h"
#include "runtime/base/status.h"
#include "runtime/host/floats.h"
#include "runtime/host/matrix.h"

typedef struct {
    mxjit_dequantize_args args;
    mx_scaled_matrix matrix;
    mx_float_type values_type;
    mx_code_values code_values;
} dequantizer;

static void dequantize_row(void *context, int64_t row) {
    const dequantizer *job = context;
    const mxjit_dequantize_args *args = &job->args;
    float global_scale = args->global_scale ? *args->global_scale : 1;
    for (int64_t first = 0; first < args->columns; first += MX_MAX_BLOCK) {
        int count = (int)mx_min(MX_MAX_BLOCK, args->columns - first);
        double scaled[MX_MAX_BLOCK];
        float values[MX_MAX_BLOCK];
        mx_read_scaled(&job->matrix, &job->code_values, row, first, count, scaled);
        for (int i = 0; i < count; i++)
            values[i] = (float)scaled[i] * global_scale;
        mx_write_floats(&job->values_type, args->values, row * args->values_stride + first, values,
                        count);
    }
}

mxjit_status mxjit_host_dequantize(const mxjit_dequantize_args *args) {
    dequantizer job;
    MX_TRY(MX_SIZED_READ(mxjit_dequantize_args, args, &job.args));
    args = &job.args;
    job.matrix = MX_SCALED_MATRIX_OF(args);
    MX_TRY(mx_resolve_scaled_matrix(&job.matrix));
    MX_TRY(mx_float_type_of(args->values_type, "values_type", &job.values_type));
    MX_TRY(mx_resolve_rows("values", args->values, args->rows, args->columns,
                           &job.args.values_stride));
    int bytes = job.values_type.bytes;
    mx_region regions[3] = {mx_host_region("values", args->values, args->rows,
                                           args->columns * bytes, args->values_stride * bytes)};
    mx_scaled_regions(&job.matrix, regions + 1);
    MX_TRY(mx_region_check_apart(regions, regions, MX_COUNT(regions)));
    mx_tabulate_codes(job.matrix.format, &job.code_values);
    if (args->columns > 0)
        mx_parallel_for(args->rows, 3 * args->columns, dequantize_row, &job);
    return MXJIT_OK;
}
