/* mxjit_mla_repack: both weights of latent attention, out of kv_b_proj.
 *
 * The value product sums along kv_b_proj's rows and the query product along its columns. One
 * kernel quantizes it both ways, and each head's matrices are strided views of the two results. */
#include <inttypes.h>

#include "mxjit_bmm.h"
#include "mxjit_quantize.h"
#include "runtime/base/sized.h"
#include "runtime/base/status.h"
#include "runtime/launch/plan.h"
#include "runtime/problem/formats.h"
#include "runtime/problem/groups.h"
#include "runtime/problem/regions.h"

enum { VALUES, CODES, SCALES, COLUMN_CODES, COLUMN_SCALES, BUFFER_COUNT };

typedef struct {
    const mxjit_plan *query;
    const mxjit_plan *value;
    mxjit_mla_args args;
    int64_t head_rows;
    int64_t rows;
    int64_t rank;
    void *buffers[BUFFER_COUNT];
    mxjit_plan *decoding;
    mxjit_plan *encoding;
} job;

static mxjit_status measure(job *j) {
    const mxjit_problem *query = &j->query->problem, *value = &j->value->problem;
    if (j->query->device != j->value->device || query->groups != value->groups ||
        query->weights != value->weights || query->block != value->block || query->n != value->k)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT,
                       "the two plans must agree in device, groups, format and block, and the "
                       "query's N must be the value's K");
    if (value->n % value->block != 0)
        return MX_FAIL(MXJIT_UNSUPPORTED,
                       "the value's N is %" PRId64 ", which is not a multiple of the block of %d",
                       value->n, value->block);
    if (mx_is_gated(query) || mx_is_gated(value))
        return MX_FAIL(MXJIT_INVALID_ARGUMENT, "kv_b_proj has no rows for a gate");
    mx_region first, second;
    MX_TRY(mx_region_of_buffer("query_packed", j->args.query_packed, j->args.query_packed_bytes,
                               j->query->program->packed_bytes, &first));
    MX_TRY(mx_region_of_buffer("value_packed", j->args.value_packed, j->args.value_packed_bytes,
                               j->value->program->packed_bytes, &second));
    MX_TRY(mx_region_check_apart(&second, &first, 1));
    j->head_rows = query->k + value->n;
    j->rows = query->groups * j->head_rows;
    j->rank = query->n;
    return MXJIT_OK;
}

static int64_t code_bytes(const job *j, int64_t elements) {
    return elements * mxjit_type_bits(j->query->problem.weights) / 8;
}

static int64_t scale_bytes(const job *j, int64_t elements) {
    return elements / j->query->problem.block;
}

static mxjit_status allocate(job *j, int buffer, int64_t bytes) {
    return mxjit_alloc(j->query->device, (size_t)bytes, &j->buffers[buffer]);
}

/* Every code times its scale is a bf16, so from here on the source is one. */
static mxjit_status decode(job *j) {
    mxjit_mla_args *args = &j->args;
    if (mx_format_has_global_scale(mx_format_of(args->type)))
        return MX_FAIL(MXJIT_UNSUPPORTED,
                       "kv_b_proj is %s, whose global scale would be lost; dequantize it first",
                       mxjit_type_name(args->type));
    MX_TRY(allocate(j, VALUES, j->rows * j->rank * 2));
    mxjit_dequantize_args cast = {.size = sizeof cast,
                                  .format = args->type,
                                  .rows = j->rows,
                                  .columns = j->rank,
                                  .codes = args->kv_b_proj,
                                  .codes_stride = args->stride,
                                  .scales = args->scales,
                                  .scales_stride = args->scales_stride,
                                  .values_type = MXJIT_BF16,
                                  .values = j->buffers[VALUES],
                                  .stream = args->stream};
    mxjit_problem problem = {.size = sizeof problem};
    MX_TRY(mxjit_dequantize_problem(&cast, &problem));
    MX_TRY(mxjit_plan_create(j->query->device, &problem, NULL, &j->decoding));
    args->type = MXJIT_BF16;
    args->kv_b_proj = cast.values;
    args->stride = 0;
    return mxjit_dequantize(j->decoding, &cast);
}

static mxjit_status encode(job *j) {
    for (int way = 0; way < 2; way++) {
        MX_TRY(allocate(j, way ? COLUMN_CODES : CODES, code_bytes(j, j->rows * j->rank)));
        MX_TRY(allocate(j, way ? COLUMN_SCALES : SCALES, scale_bytes(j, j->rows * j->rank)));
    }
    mxjit_quantize_args cast = {.size = sizeof cast,
                                .format = j->query->problem.weights,
                                .block = j->query->problem.block,
                                .values_type = j->args.type,
                                .rows = j->rows,
                                .columns = j->rank,
                                .values = j->args.kv_b_proj,
                                .values_stride = j->args.stride,
                                .global_scale = j->args.global_scale,
                                .codes = j->buffers[CODES],
                                .scales = j->buffers[SCALES],
                                .flags = MXJIT_QUANTIZE_COLUMNWISE,
                                .column_codes = j->buffers[COLUMN_CODES],
                                .column_scales = j->buffers[COLUMN_SCALES],
                                .stream = j->args.stream};
    mxjit_problem problem = {.size = sizeof problem};
    MX_TRY(mxjit_quantize_problem(&cast, &problem));
    MX_TRY(mxjit_plan_create(j->query->device, &problem, NULL, &j->encoding));
    return mxjit_quantize(j->encoding, &cast);
}

/* Where the heads' matrices lie in a pair of buffers, counted in elements. */
typedef struct {
    int codes;
    int scales;
    int64_t first;
    int64_t stride;
    int64_t head_stride;
} view;

static mxjit_status repack(const job *j, const mxjit_plan *plan, view from, void *packed,
                           size_t packed_bytes, mxjit_weights *weights) {
    mxjit_repack_args args = {
        .size = sizeof args,
        .stream = j->args.stream,
        .codes = (char *)j->buffers[from.codes] + code_bytes(j, from.first),
        .codes_stride = code_bytes(j, from.stride),
        .codes_group_stride = code_bytes(j, from.head_stride),
        .scales = (char *)j->buffers[from.scales] + scale_bytes(j, from.first),
        .scales_stride = scale_bytes(j, from.stride),
        .scales_group_stride = scale_bytes(j, from.head_stride),
        .packed = packed,
        .packed_bytes = packed_bytes,
    };
    return mxjit_repack(plan, &args, weights);
}

static mxjit_status derive(job *j, mxjit_weights *query, mxjit_weights *value) {
    MX_TRY(measure(j));
    if (mxjit_type_block(j->args.type) > 0)
        MX_TRY(decode(j));
    MX_TRY(encode(j));
    view keys = {COLUMN_CODES, COLUMN_SCALES, 0, j->rows, j->head_rows};
    view values = {CODES, SCALES, j->query->problem.k * j->rank, j->rank, j->head_rows * j->rank};
    MX_TRY(repack(j, j->query, keys, j->args.query_packed, j->args.query_packed_bytes, query));
    return repack(j, j->value, values, j->args.value_packed, j->args.value_packed_bytes, value);
}

mxjit_status mxjit_mla_repack(const mxjit_plan *query_plan, const mxjit_plan *value_plan,
                              const mxjit_mla_args *args, mxjit_weights *query,
                              mxjit_weights *value) {
    MX_TRY(mx_plan_check_op(query_plan, MXJIT_BMM));
    MX_TRY(mx_plan_check_op(value_plan, MXJIT_BMM));
    job j = {.query = query_plan, .value = value_plan};
    MX_TRY(MX_SIZED_READ(mxjit_mla_args, args, &j.args));
    mxjit_status status = derive(&j, query, value);
    mxjit_status waited = mxjit_synchronize(query_plan->device, j.args.stream);
    for (int i = 0; i < BUFFER_COUNT; i++)
        mxjit_free(query_plan->device, j.buffers[i]);
    mxjit_plan_destroy(j.decoding);
    mxjit_plan_destroy(j.encoding);
    return status == MXJIT_OK ? waited : status;
}
