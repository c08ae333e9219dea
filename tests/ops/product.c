#include "tests/ops/product.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "mxjit_operands.h"
#include "runtime/problem/problem.h"

const mxjit_type weight_formats[6] = {MXJIT_MXFP4,      MXJIT_NVFP4,      MXJIT_MXFP6_E2M3,
                                      MXJIT_MXFP6_E3M2, MXJIT_MXFP8_E4M3, MXJIT_MXFP8_E5M2};
const mxjit_type x_types[2] = {MXJIT_BF16, MXJIT_F16};

const char *const configs[CONFIG_COUNT] = {
    [DIRECT] = "{loop='direct', tile_m=16, tile_n=32, warps=4, stages=2}",
    [SPLIT] = "{loop='specialized', tile_m=16, tile_n=128, warps=8, stages=3, split_k=4}",
    [THREAD_LOADED] =
        "{loop='specialized', tile_m=24, tile_n=64, warps=4, stages=2, loader='threads'}",
    [CLUSTER_K] = "{loop='specialized', tile_m=16, tile_n=64, warps=4, stages=3, lookahead=2, "
                  "blocks=0, cluster_k=problem.k > 192 and 4 or problem.k > 64 and 2 or 1}",
    [CLUSTER_N] = "{loop='specialized', tile_m=24, tile_n=64, warps=4, stages=2, split_k=2, "
                  "cluster_n=problem.unaligned and 1 or 2}",
};

product_spec usual_spec(const char *config, int64_t m) {
    return (product_spec){
        .problem = {.weights = MXJIT_MXFP4, .n = 288, .k = 288, .min_m = 1, .max_m = MX_MAX_M},
        .m = m,
        .config = config,
    };
}

mxjit_device *shared_device(int compute_units) {
    static mxjit_device *devices[16];
    ck_assert_int_lt(compute_units, MX_COUNT(devices));
    mxjit_device_options options = {.size = sizeof options,
                                    .backend = test_options.backend,
                                    .target = test_options.target,
                                    .compute_units = compute_units};
    if (!devices[compute_units])
        ASSERT_OK(mxjit_device_open(&options, &devices[compute_units]));
    return devices[compute_units];
}

static bool has_target(const mxjit_device *device, const char *target) {
    mxjit_device_info info = {.size = sizeof info};
    ASSERT_OK(mxjit_device_describe(device, &info));
    return strcmp(info.target, target) == 0;
}

mxjit_device *device_for(const char *target) {
    enum { COMPUTE_UNITS = 3 };
    if (has_target(shared_device(COMPUTE_UNITS), target))
        return shared_device(COMPUTE_UNITS);
    static mxjit_device *simulated[16];
    int slot = 0;
    while (simulated[slot] && !has_target(simulated[slot], target))
        slot++;
    mxjit_device_options options = {.size = sizeof options,
                                    .backend = MXJIT_BACKEND_SIM,
                                    .target = target,
                                    .compute_units = COMPUTE_UNITS};
    if (!simulated[slot])
        ASSERT_OK(mxjit_device_open(&options, &simulated[slot]));
    return simulated[slot];
}

int64_t kernels_compiled(const mxjit_device *device) {
    mxjit_device_info info = {.size = sizeof info};
    ASSERT_OK(mxjit_device_describe(device, &info));
    return info.compiled;
}

product_spec with_defaults(product_spec spec) {
    mxjit_problem *problem = &spec.problem;
    problem->size = sizeof *problem;
    problem->block = problem->block ? problem->block : mxjit_type_block(problem->weights);
    problem->x = problem->x ? problem->x : MXJIT_BF16;
    problem->y = problem->y ? problem->y : problem->x;
    if (problem->op == MXJIT_MOE && !problem->activation)
        problem->activation = MXJIT_ACTIVATION_SILU;
    if (!problem->min_m && !problem->max_m)
        problem->min_m = problem->max_m = spec.m;
    spec.exact_sizes |= test_options.backend == MXJIT_BACKEND_SIM;
    return spec;
}

bool has_specialized_loop(void) {
    return has_target(shared_device(0), "sm_90a");
}

const char *schedule_of(const char *config) {
    return test_format(
        "return function(problem, device)\n"
        "  local c = %s\n"
        "  if device.has_warpgroup_mma or #c > 0 then return c end\n"
        "  c.cluster_k, c.cluster_n, c.min_tile_m, c.store = nil\n"
        "  local m, n, k = device.tile_m_step, device.tile_n_step, device.tile_k_step\n"
        "  c.tile_m, c.tile_n = -(-c.tile_m // m) * m, -(-c.tile_n // n) * n\n"
        "  c.tile_k = -(-(c.tile_k or 64) // k) * k\n"
        "  local streams = device.has_copy_engine and c.loop == 'specialized'\n"
        "  local loader = not device.multiplies_codes and c.loader or nil\n"
        "  if c.loop == 'specialized' or device.multiplies_codes then\n"
        "    c.loop, c.loader, c.tile_n = 'pipelined', nil, -(-c.tile_n // 64) * 64\n"
        "  end\n"
        "  while c.loop == 'pipelined' and c.tile_n // n %% c.warps ~= 0 do\n"
        "    c.warps = c.warps - 1\n"
        "  end\n"
        "  if device.multiplies_codes and device.has_tensor_memory then\n"
        "    c.loop, c.tile_n, c.tile_k, c.warps = 'tensor', 128, k, c.warps > 4 and 8 or 4\n"
        "    c.stages, c.occupancy = math.min(c.stages, 4), 1\n"
        "  elseif streams and device.has_tensor_memory and not problem.batch_invariant\n"
        "    and c.stages * c.tile_k <= 512 then\n"
        "    c.loop, c.tile_n, c.warps = 'tensor', 128, c.warps > 4 and 8 or 4\n"
        "    c.tile_m, c.occupancy, c.loader = -(-c.tile_m // 16) * 16, 1, loader\n"
        "  elseif streams then\n"
        "    c.loop, c.loader, c.warps = 'streamed', loader, c.tile_n %% 128 == 0 and 8 or 4\n"
        "    c.tile_k = device.multiplies_codes and k or c.tile_k\n"
        "  end\n"
        "  c.lookahead = c.loop ~= 'pipelined' and c.lookahead or nil\n"
        "  return c\n"
        "end",
        config);
}

mxjit_status plan_spec(mxjit_device *device, product_spec spec, mxjit_plan **plan) {
    spec = with_defaults(spec);
    mxjit_plan_options options = {.size = sizeof options};
    if (spec.config)
        options.schedule = schedule_of(spec.config);
    return mxjit_plan_create(device, &spec.problem, &options, plan);
}

const char *product_describe(const product *p) {
    const product_spec *spec = &p->spec;
    const char *problem = mxjit_choice_name("op", (int)spec->problem.op);
    for (const mxjit_field *field = mxjit_problem_fields(); field->name; field++) {
        int32_t number; /* extents are small, and their low words come first */
        memcpy(&number, (const char *)&spec->problem + field->offset, sizeof number);
        if (field->kind == MXJIT_FIELD_FLAG ? number & (int32_t)field->flag : number)
            problem = test_format("%s, %s %s", problem, field->name,
                                  field->choice ? field->choice(number)
                                                : test_format("%d", field->flag ? 1 : number));
    }
    mxjit_kernel_info kernel = {.size = sizeof kernel, .schedule = spec->config};
    if (p->plan && mxjit_plan_kernel_count(p->plan) == 1)
        ASSERT_OK(mxjit_plan_kernel(p->plan, 0, &kernel));
    return test_format("--seed %" PRIu64 ": %s, M %" PRId64 ", launch flags %" PRIu64
                       ", %d compute units, gaps "
                       "%d %d %d %d, offsets %d %d, %s",
                       test_options.seed, problem, spec->m, spec->launch_flags, spec->compute_units,
                       spec->x_gap, spec->y_gap, spec->codes_gap, spec->scales_gap, spec->x_offset,
                       spec->y_offset, kernel.schedule ? kernel.schedule : "the built-in schedule");
}

#define ASSERT_WORKS(p, call)                                                                      \
    do {                                                                                           \
        if ((call) != MXJIT_OK) {                                                                  \
            const char *why = test_format("%s", mxjit_last_error());                               \
            ck_abort_msg("%s\n    %s", why, product_describe(p));                                  \
        }                                                                                          \
    } while (0)

/* ---- Operands ------------------------------------------------------------------------------- */

static buffer *buffer_named(product *p, const char *name) {
#define MATCH(operand) strcmp(name, #operand) == 0 ? &p->operand:
    return PRODUCT_OPERANDS(MATCH) NULL;
}

static buffer allocate(const product *p, int element_bytes, buffer_shape shape) {
    shape.after = p->spec.exact_sizes ? 0 : 4096;
    return buffer_create(p->device, element_bytes, shape);
}

/* The matrices of all groups are one below another. Whatever is no matrix is one row. */
static void allocate_operand(product *p, const mxjit_operand *operand) {
    const product_spec *spec = &p->spec;
    buffer *b = buffer_named(p, operand->name);
    if (!b || !operand->bytes || (b == &p->x && mxjit_type_block(spec->problem.x)))
        return; /* a test that has codes for x brings its own */
    int64_t count = operand->shape[0] * operand->strides[0];
    bool is_matrix = b == &p->x || b == &p->y || operand->role == MXJIT_ROLE_MATRIX;
    int64_t width = is_matrix ? operand->shape[operand->rank - 1] : count;
    buffer_shape shape = {.rows = count / width, .width = width};
    shape.gap = b == &p->x        ? spec->x_gap
                : b == &p->y      ? spec->y_gap
                : b == &p->codes  ? spec->codes_gap
                : b == &p->scales ? spec->scales_gap
                                  : 0;
    shape.before = b == &p->x ? spec->x_offset : b == &p->y ? spec->y_offset : 0;
    *b = allocate(p, (int)((int64_t)operand->bytes / count), shape);
}

static void draw_floats(dice *d, buffer *b, mxjit_type type) {
    if (!b->host)
        return;
    float *values = malloc(b->width * sizeof *values);
    ck_assert_ptr_nonnull(values);
    for (int64_t row = 0; row < b->rows; row++) {
        for (int64_t i = 0; i < b->width; i++)
            values[i] = dice_normal(d);
        ASSERT_OK(mxjit_host_convert(buffer_at(b, row, 0), type, values, MXJIT_F32, b->width));
    }
    free(values);
}

static void draw_factors(dice *d, buffer *b, float middle) {
    for (int64_t i = 0; i < b->width; i++)
        ((float *)b->host)[i] = middle * exp2f(dice_normal(d) / 2);
}

void product_draw_x(product *p) {
    draw_floats(&p->dice, &p->x, p->spec.problem.x);
}

/* Rows and blocks differ in size, so that a scale taken from the wrong place shows. */
void draw_weights(dice *d, const mxjit_problem *problem, int exponent, const buffer *codes,
                  const buffer *scales) {
    int64_t rows = scales->rows, columns = scales->width * problem->block;
    float *values = malloc(rows * columns * sizeof *values);
    ck_assert_ptr_nonnull(values);
    for (float *value = values; value < values + rows * columns;) {
        int row_exponent = exponent + dice_between(d, -4, 0);
        for (int64_t k = 0; k < columns; k += problem->block) {
            float size = ldexpf(1, row_exponent + dice_between(d, -1, 2));
            for (int i = 0; i < problem->block; i++)
                *value++ = size * dice_normal(d);
        }
    }
    mxjit_quantize_args args = {
        .size = sizeof args,
        .format = problem->weights,
        .block = problem->block,
        .values_type = MXJIT_F32,
        .rows = rows,
        .columns = columns,
        .values = values,
        .codes = codes->host,
        .codes_stride = codes->stride,
        .scales = scales->host,
        .scales_stride = scales->stride,
    };
    ASSERT_OK(mxjit_host_quantize(&args));
    free(values);
}

/* An expert's weights are small enough for the sums to land where activations bend. */
void product_draw_weights(product *p) {
    const mxjit_problem *problem = &p->spec.problem;
    int exponent = problem->op == MXJIT_GEMM ? 0 : -2;
    draw_weights(&p->dice, problem, exponent, &p->codes, &p->scales);
    if (p->w2_codes.host)
        draw_weights(&p->dice, problem, exponent, &p->w2_codes, &p->w2_scales);
}

void product_draw_routing(product *p) {
    int ids = p->expert_map.host ? (int)p->expert_map.width : p->spec.problem.groups;
    for (int64_t i = 0; i < p->topk_ids.width; i++)
        ((int32_t *)p->topk_ids.host)[i] = dice_between(&p->dice, 0, ids - 1);
}

static void draw_inputs(product *p) {
    dice *d = &p->dice;
    product_draw_x(p);
    product_draw_weights(p);
    draw_floats(d, &p->global_scale, MXJIT_F32);
    draw_floats(d, &p->bias, p->spec.problem.bias);
    draw_floats(d, &p->w2_global_scale, MXJIT_F32);
    draw_floats(d, &p->w2_bias, p->spec.problem.bias);
    if (p->x_global_scale.width == 1)
        *(float *)p->x_global_scale.host = 0.0013F; /* so that some x clip */
    else
        draw_factors(d, &p->x_global_scale, 0.004F);
    draw_factors(d, &p->w2_x_global_scale, 0.004F);
    draw_factors(d, &p->y_scale, 3);
    draw_factors(d, &p->topk_weights, 0.5F);
    product_draw_routing(p);
    if (p->counts.host)
        memset(p->counts.host, 0, p->counts.width * sizeof(int32_t));
}

product product_open_on(mxjit_device *device, product_spec spec) {
    product p = {.spec = with_defaults(spec), .device = device, .dice = {test_seed()}};
    ASSERT_WORKS(&p, plan_spec(device, spec, &p.plan));
    mxjit_operand operands[MXJIT_MAX_OPERANDS];
    ASSERT_WORKS(&p, mxjit_problem_operands(&p.spec.problem, spec.m, operands));
    for (const mxjit_operand *operand = operands; operand->name; operand++)
        allocate_operand(&p, operand);
    p.packed = allocate(&p, 1, (buffer_shape){1, .width = (int64_t)mxjit_packed_bytes(p.plan)});
    p.workspace =
        allocate(&p, 1, (buffer_shape){1, .width = (int64_t)mxjit_workspace_bytes(p.plan, spec.m)});
    draw_inputs(&p);
    return p;
}

product product_open(product_spec spec) {
    return product_open_on(shared_device(spec.compute_units), spec);
}

void product_close(product *p) {
#define DESTROY(name) buffer_destroy(&p->name);
    PRODUCT_OPERANDS(DESTROY)
    buffer_destroy(&p->packed);
    buffer_destroy(&p->workspace);
    mxjit_plan_destroy(p->plan);
}

void product_set_expert_map(product *p, const int32_t *map, int count) {
    p->expert_map = allocate(p, sizeof *map, (buffer_shape){1, .width = count});
    buffer_set(&p->expert_map, map);
}

void product_set_x(product *p, int64_t row, int64_t k, float value) {
    ASSERT_WORKS(
        p, mxjit_host_convert(buffer_at(&p->x, row, k), p->spec.problem.x, &value, MXJIT_F32, 1));
}

void product_set_code(product *p, int64_t row, int64_t k, unsigned code) {
    int bits = mxjit_type_bits(p->spec.problem.weights);
    for (int64_t bit = k * bits; bit < (k + 1) * bits; bit++, code >>= 1) {
        uint8_t *byte = buffer_at(&p->codes, row, bit / 8);
        *byte = (*byte & ~(1U << bit % 8)) | (code & 1) << bit % 8;
    }
}

float product_y(const product *p, int64_t row, int64_t column) {
    float value;
    ASSERT_WORKS(p, mxjit_host_convert(&value, MXJIT_F32, buffer_at(&p->y, row, column),
                                       p->spec.problem.y, 1));
    return value;
}

void product_upload(product *p) {
    buffer_fill(&p->y, POISON);
    buffer_fill(&p->workspace, POISON);
#define UPLOAD(name) buffer_upload(&p->name);
    PRODUCT_OPERANDS(UPLOAD)
    buffer_upload(&p->workspace);
}

/* ---- Calls ---------------------------------------------------------------------------------- */

/* 0 stands for dense rows. */
static int64_t stride_of(const buffer *b) {
    return b->stride == b->width ? 0 : b->stride;
}

static int64_t row_stride(const product *p, const buffer *b) {
    return p->token_major ? b->stride * p->spec.problem.groups : stride_of(b);
}

static int64_t group_stride(const product *p, const buffer *b) {
    return p->token_major ? b->stride : 0;
}

mxjit_repack_args product_repack_args(const product *p) {
    return (mxjit_repack_args){
        .size = sizeof(mxjit_repack_args),
        .stream = p->stream,
        .codes = p->codes.device,
        .codes_stride = stride_of(&p->codes),
        .scales = p->scales.device,
        .scales_stride = stride_of(&p->scales),
        .w2_codes = p->w2_codes.device,
        .w2_scales = p->w2_scales.device,
        .packed = p->packed.device,
        .packed_bytes = p->packed.width,
    };
}

#define FLOATS(b) ((const float *)(b).device)
#define INTEGERS(b) ((const int32_t *)(b).device)
#define TERMS(p, w)                                                                                \
    .global_scale = FLOATS((p)->w##global_scale), .bias = (p)->w##bias.device,                     \
    .x_global_scale = FLOATS((p)->w##x_global_scale)
#define COMMON_ARGUMENTS(type, p, rows)                                                            \
    .size = sizeof(type), .stream = (p)->stream, .m = (rows), .x = (p)->x.device,                  \
    .x_stride = row_stride(p, &(p)->x), .weights = (p)->weights, .y = (p)->y.device,               \
    .y_stride = row_stride(p, &(p)->y), .workspace = (p)->workspace.device,                        \
    .workspace_bytes = (p)->workspace.width, .flags = (p)->spec.launch_flags

mxjit_gemm_args product_gemm_args(const product *p, int64_t m) {
    return (mxjit_gemm_args){COMMON_ARGUMENTS(mxjit_gemm_args, p, m), TERMS(p, )};
}

mxjit_bmm_args product_bmm_args(const product *p, int64_t m) {
    return (mxjit_bmm_args){COMMON_ARGUMENTS(mxjit_bmm_args, p, m), TERMS(p, ),
                            .x_batch_stride = group_stride(p, &p->x),
                            .y_batch_stride = group_stride(p, &p->y),
                            .y_scale = FLOATS(p->y_scale)};
}

mxjit_moe_args product_moe_args(const product *p, int64_t m) {
    return (mxjit_moe_args){COMMON_ARGUMENTS(mxjit_moe_args, p, m),
                            .topk_ids = INTEGERS(p->topk_ids),
                            .topk_weights = FLOATS(p->topk_weights),
                            .expert_map = INTEGERS(p->expert_map),
                            .expert_map_count = p->expert_map.width,
                            .w13 = {TERMS(p, )},
                            .w2 = {TERMS(p, w2_)}};
}

mxjit_grouped_args product_grouped_args(const product *p, int64_t m) {
    return (mxjit_grouped_args){COMMON_ARGUMENTS(mxjit_grouped_args, p, m),
                                .x_group_stride = group_stride(p, &p->x),
                                .y_group_stride = group_stride(p, &p->y),
                                .counts = INTEGERS(p->counts), .terms = {TERMS(p, )}};
}

void product_repack(product *p) {
    mxjit_repack_args args = product_repack_args(p);
    ASSERT_WORKS(p, mxjit_repack(p->plan, &args, &p->weights));
}

void product_launch(const product *p, int64_t m) {
    mxjit_gemm_args gemm = product_gemm_args(p, m);
    mxjit_bmm_args bmm = product_bmm_args(p, m);
    mxjit_moe_args moe = product_moe_args(p, m);
    mxjit_grouped_args grouped = product_grouped_args(p, m);
    switch (p->spec.problem.op) {
    case MXJIT_GEMM: ASSERT_WORKS(p, mxjit_gemm(p->plan, &gemm)); break;
    case MXJIT_BMM: ASSERT_WORKS(p, mxjit_bmm(p->plan, &bmm)); break;
    case MXJIT_MOE: ASSERT_WORKS(p, mxjit_moe(p->plan, &moe)); break;
    default: ASSERT_WORKS(p, mxjit_grouped(p->plan, &grouped));
    }
}

/* ---- Checks --------------------------------------------------------------------------------- */

mxjit_check_args product_check_args(const product *p, int64_t m) {
#define ON_HOST(name) .name = (void *)p->name.host,
    return (mxjit_check_args){.size = sizeof(mxjit_check_args),
                              .m = m,
                              .x_stride = row_stride(p, &p->x),
                              .x_group_stride = group_stride(p, &p->x),
                              .codes_stride = p->codes.stride,
                              .scales_stride = p->scales.stride,
                              .y_stride = row_stride(p, &p->y),
                              .y_group_stride = group_stride(p, &p->y),
                              .expert_map_count = p->expert_map.width,
                              PRODUCT_OPERANDS(ON_HOST)};
}

void product_check(const product *p, int64_t m) {
    mxjit_check_args args = product_check_args(p, m);
    ASSERT_WORKS(p, mxjit_host_check(&p->spec.problem, &args, NULL));
}

static void assert_untouched_outside(const product *p, buffer *b, int64_t rows, const char *name) {
    buffer_download(b);
    if (!buffer_is_poison_outside(b, rows))
        ck_abort_msg("a write went outside %s\n    %s", name, product_describe(p));
}

/* Whether a row of y's buffer lies within the counts. */
static bool is_counted(const product *p, int64_t m, int64_t row) {
    const int32_t *counts = (const int32_t *)p->counts.host;
    int64_t groups = p->spec.problem.groups;
    if (p->spec.problem.op == MXJIT_MASKED)
        return p->token_major ? row / groups < counts[row % groups] : row % m < counts[row / m];
    for (int i = 0; i < groups && row >= 0; i++) {
        if (row < counts[i])
            return true;
        row -= mx_round_up(mx_max(counts[i], 0), mx_group_step(&p->spec.problem));
    }
    return false;
}

uint64_t product_verify(product *p, int64_t m) {
    const mxjit_problem *problem = &p->spec.problem;
    int64_t rows =
        m * (problem->op == MXJIT_BMM || problem->op == MXJIT_MASKED ? problem->groups : 1);
    ASSERT_WORKS(p, mxjit_synchronize(p->device, p->stream));
    assert_untouched_outside(p, &p->y, rows, "y");
    assert_untouched_outside(p, &p->workspace, 1, "the workspace");
    for (int64_t row = 0; p->counts.host && row < rows; row++)
        for (int64_t i = is_counted(p, m, row) ? 0 : p->y.width * p->y.element_bytes; i-- > 0;)
            if (buffer_at(&p->y, row, 0)[i] != POISON)
                ck_abort_msg("a write went past the counts\n    %s", product_describe(p));
    product_check(p, m);
    return buffer_digest(&p->y, rows);
}

uint64_t product_run(product *p, int64_t m) {
    product_upload(p);
    buffer_fill(&p->packed, POISON);
    buffer_upload(&p->packed);
    product_repack(p);
    if (p->spec.launch_flags & MXJIT_LAUNCH_CONSTANT_WEIGHTS)
        ASSERT_WORKS(p, mxjit_synchronize(p->device, p->stream));
    product_launch(p, m);
    uint64_t digest = product_verify(p, m);
    assert_untouched_outside(p, &p->packed, 1, "the packed weights");
    return digest;
}
