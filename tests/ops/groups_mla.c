/* Both weights of latent attention, derived from kv_b_proj. */
#include <stdlib.h>
#include <string.h>

#include "tests/ops/product.h"

enum { HEADS = 3, NOPE = 64, V = 32, RANK = 96, ROWS = HEADS * (NOPE + V) };

static product open_heads(int64_t n, int64_t k) {
    mxjit_problem problem = {
        .op = MXJIT_BMM, .weights = MXJIT_MXFP4, .groups = HEADS, .n = n, .k = k};
    product l = product_open((product_spec){.problem = problem, .m = 5, .config = configs[DIRECT]});
    l.token_major = true;
    return l;
}

static void quantize_into(const float *values, int64_t columns, buffer *codes, buffer *scales) {
    ASSERT_OK(mxjit_host_quantize(&(mxjit_quantize_args){.size = sizeof(mxjit_quantize_args),
                                                         .format = MXJIT_MXFP4,
                                                         .values_type = MXJIT_F32,
                                                         .rows = codes->rows,
                                                         .columns = columns,
                                                         .values = values,
                                                         .codes = codes->host,
                                                         .scales = scales->host}));
}

/* Fills the source's host copies, and gives the values that they stand for. */
static void draw_source(mxjit_type type, buffer *data, buffer *scales, float *values) {
    dice d = {test_seed()};
    for (int i = 0; i < ROWS * RANK; i++)
        values[i] = dice_normal(&d);
    if (type != MXJIT_MXFP4) {
        ASSERT_OK(mxjit_host_convert(data->host, type, values, MXJIT_F32, (size_t)ROWS * RANK));
        ASSERT_OK(mxjit_host_convert(values, MXJIT_F32, data->host, type, (size_t)ROWS * RANK));
        return;
    }
    quantize_into(values, RANK, data, scales);
    ASSERT_OK(mxjit_host_dequantize(&(mxjit_dequantize_args){.size = sizeof(mxjit_dequantize_args),
                                                             .format = type,
                                                             .rows = ROWS,
                                                             .columns = RANK,
                                                             .codes = data->host,
                                                             .scales = scales->host,
                                                             .values_type = MXJIT_F32,
                                                             .values = values}));
}

/* The host's copies get what the device should derive, so that the reference can judge its
 * products. */
static void split_on_the_host(const float *source, product *query, product *value) {
    static float keys[HEADS][RANK][NOPE], values[HEADS][V][RANK];
    for (int row = 0; row < ROWS; row++) {
        int head = row / (NOPE + V), at = row % (NOPE + V);
        for (int r = 0; r < RANK; r++)
            *(at < NOPE ? &keys[head][r][at] : &values[head][at - NOPE][r]) = *source++;
    }
    quantize_into(&keys[0][0][0], NOPE, &query->codes, &query->scales);
    quantize_into(&values[0][0][0], RANK, &value->codes, &value->scales);
}

LOOP_TEST(both_weights_come_from_one_matrix, 3) {
    mxjit_type type = (mxjit_type[]){MXJIT_BF16, MXJIT_F16, MXJIT_MXFP4}[_i];
    product query = open_heads(RANK, NOPE), value = open_heads(V, RANK);
    buffer data = buffer_create(query.device, 1,
                                (buffer_shape){ROWS, .width = RANK * mxjit_type_bits(type) / 8});
    buffer scales = buffer_create(
        query.device, 1, (buffer_shape){ROWS, .width = type == MXJIT_MXFP4 ? RANK / 32 : 0});
    static float source[ROWS * RANK];
    draw_source(type, &data, &scales, source);
    buffer_upload(&data);
    buffer_upload(&scales);
    split_on_the_host(source, &query, &value);

    mxjit_mla_args args = {.size = sizeof args,
                           .type = type,
                           .kv_b_proj = data.device,
                           .scales = scales.device,
                           .query_packed = query.packed.device,
                           .query_packed_bytes = query.packed.width,
                           .value_packed = value.packed.device,
                           .value_packed_bytes = value.packed.width};
    ASSERT_REFUSED(mxjit_mla_repack(query.plan, query.plan, &args, &query.weights, &value.weights),
                   MXJIT_INVALID_ARGUMENT, "the query's N must be the value's K");
    mxjit_mla_args one_buffer = args;
    one_buffer.value_packed = args.query_packed;
    ASSERT_REFUSED(
        mxjit_mla_repack(query.plan, value.plan, &one_buffer, &query.weights, &value.weights),
        MXJIT_INVALID_ARGUMENT, "value_packed overlaps query_packed");
    ASSERT_OK(mxjit_mla_repack(query.plan, value.plan, &args, &query.weights, &value.weights));
    product *both[] = {&query, &value};
    for (int i = 0; i < 2; i++) {
        product_upload(both[i]);
        product_launch(both[i], both[i]->spec.m);
        product_verify(both[i], both[i]->spec.m);
        product_close(both[i]);
    }
    buffer_destroy(&data);
    buffer_destroy(&scales);
}

TEST(a_source_with_a_global_scale_of_its_own_is_refused) {
    product query = open_heads(RANK, NOPE), value = open_heads(V, RANK);
    buffer codes = buffer_create(query.device, 1, (buffer_shape){ROWS, .width = RANK / 2});
    buffer scales = buffer_create(query.device, 1, (buffer_shape){ROWS, .width = RANK / 16});
    mxjit_mla_args args = {.size = sizeof args,
                           .type = MXJIT_NVFP4,
                           .kv_b_proj = codes.device,
                           .scales = scales.device,
                           .query_packed = query.packed.device,
                           .query_packed_bytes = query.packed.width,
                           .value_packed = value.packed.device,
                           .value_packed_bytes = value.packed.width};
    ASSERT_REFUSED(mxjit_mla_repack(query.plan, value.plan, &args, &query.weights, &value.weights),
                   MXJIT_UNSUPPORTED, "dequantize it first");
    buffer_destroy(&codes);
    buffer_destroy(&scales);
    product_close(&query);
    product_close(&value);
}
