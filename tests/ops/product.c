/* The fixture of the GEMM tests: a planned product with its buffers, and a check of its result. */
#include "tests/ops/product.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/problem/groups.h"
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
    if (!problem->min_m && !problem->max_m)
        problem->min_m = problem->max_m = spec.m;
    spec.exact_sizes |= test_options.backend == MXJIT_BACKEND_SIM;
    return spec;
}

bool has_specialized_loop(void) {
    mxjit_device_info info = {.size = sizeof info};
    ASSERT_OK(mxjit_device_describe(shared_device(0), &info));
    return strcmp(info.target, "sm_90a") == 0;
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
        "  local streams = device.multiplies_codes and device.has_copy_engine\n"
        "    and c.loop == 'specialized'\n"
        "  if c.loop == 'specialized' or device.multiplies_codes then\n"
        "    c.loop, c.loader, c.tile_n = 'pipelined', nil, -(-c.tile_n // 64) * 64\n"
        "  end\n"
        "  while c.loop == 'pipelined' and c.tile_n // n %% c.warps ~= 0 do\n"
        "    c.warps = c.warps - 1\n"
        "  end\n"
        "  if device.multiplies_codes and device.has_tensor_memory then\n"
        "    c.loop, c.tile_n, c.tile_k, c.warps = 'tensor', 128, k, c.warps > 4 and 8 or 4\n"
        "    c.stages, c.occupancy = math.min(c.stages, 4), 1\n"
        "  elseif streams then\n"
        "    c.loop, c.tile_k, c.warps = 'streamed', k, c.tile_n %% 128 == 0 and 8 or 4\n"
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
    const mxjit_problem *problem = &spec->problem;
    mxjit_kernel_info kernel = {.size = sizeof kernel, .schedule = spec->config};
    if (p->plan && mxjit_plan_kernel_count(p->plan) == 1)
        ASSERT_OK(mxjit_plan_kernel(p->plan, 0, &kernel));
    return test_format(
        "--seed %" PRIu64 ": %s/%d, x %s, y %s, bias %s, global scale %d, M %" PRId64 ", N %" PRId64
        ", K %" PRId64 ", problem flags %u, launch flags %" PRIu64 ", %d compute units, gaps %d %d "
        "%d %d, offsets %d %d, %s",
        test_options.seed, mxjit_type_name(problem->weights), problem->block,
        mxjit_type_name(problem->x), mxjit_type_name(problem->y),
        problem->bias ? mxjit_type_name(problem->bias) : "none", problem->global_scale, spec->m,
        problem->n, problem->k, problem->flags, spec->launch_flags, spec->compute_units,
        spec->x_gap, spec->y_gap, spec->codes_gap, spec->scales_gap, spec->x_offset, spec->y_offset,
        kernel.schedule ? kernel.schedule : "the built-in schedule");
}

#define ASSERT_WORKS(p, call)                                                                      \
    do {                                                                                           \
        if ((call) != MXJIT_OK) {                                                                  \
            const char *why = test_format("%s", mxjit_last_error());                               \
            ck_abort_msg("%s\n    %s", why, product_describe(p));                                  \
        }                                                                                          \
    } while (0)

static int bytes_of(mxjit_type type) {
    return mxjit_type_bits(type) / 8;
}

static void allocate(product *p) {
    const product_spec *spec = &p->spec;
    const mxjit_problem *problem = &spec->problem;
    mxjit_device *device = p->device;
    int64_t after = spec->exact_sizes ? 0 : 4096;
    int64_t n = mx_weight_rows(problem);
    int64_t k = problem->k;
    int64_t code_bytes = k * mxjit_type_bits(problem->weights) / 8;
    int64_t global_scales = (int64_t[]){0, 1, n, 2}[problem->global_scale];
    int64_t packed = (int64_t)mxjit_packed_bytes(p->plan);
    int64_t workspace = (int64_t)mxjit_workspace_bytes(p->plan, spec->m);

    if (mxjit_type_block(problem->x) == 0) /* a test that has codes for x brings its own */
        p->x = buffer_create(device, bytes_of(problem->x),
                             (buffer_shape){spec->m, k, spec->x_gap, spec->x_offset, after});
    p->y = buffer_create(device, bytes_of(problem->y),
                         (buffer_shape){spec->m, problem->n, spec->y_gap, spec->y_offset, after});
    p->codes = buffer_create(device, 1, (buffer_shape){n, code_bytes, spec->codes_gap, 0, after});
    p->scales =
        buffer_create(device, 1, (buffer_shape){n, k / problem->block, spec->scales_gap, 0, after});
    p->packed = buffer_create(device, 1, (buffer_shape){1, packed, .after = after});
    p->workspace = buffer_create(device, 1, (buffer_shape){1, workspace, .after = after});
    if (problem->global_scale)
        p->global_scale =
            buffer_create(device, sizeof(float), (buffer_shape){1, global_scales, .after = after});
    if (problem->acts == MXJIT_NVFP4) {
        p->x_global_scale =
            buffer_create(device, sizeof(float), (buffer_shape){1, 1, .after = after});
        memcpy(p->x_global_scale.host, &(float){0.0013F}, sizeof(float)); /* so that some x clip */
    }
    if (problem->bias)
        p->bias =
            buffer_create(device, bytes_of(problem->bias), (buffer_shape){1, n, .after = after});
}

void draw_floats(dice *d, buffer *b, mxjit_type type) {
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

void product_draw_weights(product *p) {
    draw_weights(&p->dice, &p->spec.problem, 0, &p->codes, &p->scales);
}

product product_open_on(mxjit_device *device, product_spec spec) {
    product p = {.spec = with_defaults(spec), .device = device, .dice = {test_seed()}};
    ASSERT_WORKS(&p, plan_spec(p.device, spec, &p.plan));
    allocate(&p);
    product_draw_x(&p);
    product_draw_weights(&p);
    draw_floats(&p.dice, &p.global_scale, MXJIT_F32);
    draw_floats(&p.dice, &p.bias, spec.problem.bias);
    return p;
}

product product_open(product_spec spec) {
    return product_open_on(shared_device(spec.compute_units), spec);
}

void product_close(product *p) {
    buffer *all[] = {&p->x,      &p->x_global_scale, &p->codes,
                     &p->scales, &p->global_scale,   &p->bias,
                     &p->y,      &p->packed,         &p->workspace};
    for (int i = 0; i < MX_COUNT(all); i++)
        buffer_destroy(all[i]);
    mxjit_plan_destroy(p->plan);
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
    const buffer *all[] = {&p->x,      &p->x_global_scale, &p->codes,
                           &p->scales, &p->global_scale,   &p->bias,
                           &p->y,      &p->workspace};
    for (int i = 0; i < MX_COUNT(all); i++)
        buffer_upload(all[i]);
}

mxjit_repack_args product_repack_args(const product *p) {
    return (mxjit_repack_args){
        .size = sizeof(mxjit_repack_args),
        .stream = p->stream,
        .codes = p->codes.device,
        .codes_stride = p->spec.codes_gap ? p->codes.stride : 0,
        .scales = p->scales.device,
        .scales_stride = p->spec.scales_gap ? p->scales.stride : 0,
        .packed = p->packed.device,
        .packed_bytes = p->packed.width,
    };
}

mxjit_gemm_args product_gemm_args(const product *p, int64_t m) {
    return (mxjit_gemm_args){
        .size = sizeof(mxjit_gemm_args),
        .stream = p->stream,
        .m = m,
        .x = p->x.device,
        .x_stride = p->spec.x_gap ? p->x.stride : 0,
        .x_global_scale = (const float *)p->x_global_scale.device,
        .weights = p->weights,
        .global_scale = (const float *)p->global_scale.device,
        .bias = p->bias.device,
        .y = p->y.device,
        .y_stride = p->spec.y_gap ? p->y.stride : 0,
        .workspace = p->workspace.device,
        .workspace_bytes = p->workspace.width,
        .flags = p->spec.launch_flags,
    };
}

void product_repack(product *p) {
    mxjit_repack_args args = product_repack_args(p);
    ASSERT_WORKS(p, mxjit_repack(p->plan, &args, &p->weights));
}

void product_launch(const product *p, int64_t m) {
    mxjit_gemm_args args = product_gemm_args(p, m);
    ASSERT_WORKS(p, mxjit_gemm(p->plan, &args));
}

mxjit_check_args product_check_args(const product *p, int64_t m) {
    return (mxjit_check_args){
        .size = sizeof(mxjit_check_args),
        .m = m,
        .x = p->x.host,
        .x_stride = p->x.stride,
        .codes = p->codes.host,
        .codes_stride = p->codes.stride,
        .scales = p->scales.host,
        .scales_stride = p->scales.stride,
        .global_scale = (const float *)p->global_scale.host,
        .bias = p->bias.host,
        .y = p->y.host,
        .y_stride = p->y.stride,
        .x_global_scale = (const float *)p->x_global_scale.host,
    };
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

uint64_t product_verify(product *p, int64_t m) {
    ASSERT_WORKS(p, mxjit_synchronize(p->device, p->stream));
    assert_untouched_outside(p, &p->y, m, "y");
    assert_untouched_outside(p, &p->workspace, 1, "the workspace");
    product_check(p, m);
    return buffer_digest(&p->y, m);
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
