#include "templates/gemm/row_copies.h"

#include "compiler/targets/nvidia.h"

value map_of_rows(const context *c, const mx_packing *p, mx_input operand, value chunks) {
    ir_tensor rows = {
        .rank = 3,
        .element_bytes = 1,
        .stored_bits = p->code_bits < p->mma.code_bits ? p->code_bits : 0,
        .swizzle_bytes = MX_X_ROW_BYTES,
        .extent = {ir_literal(MX_X_ROW_BYTES), ir_literal(p->panel_rows), chunks},
        .stride = {[1] = ir_literal(p->scales_offset / p->panel_rows), ir_literal(p->chunk_bytes)},
        .box = {ir_literal(MX_X_ROW_BYTES), ir_literal(p->panel_rows), ir_literal(1)},
    };
    rows.address = launch_input(c->ir, operand);
    value map = tensor_parameter(c->ir, &rows);
    IF (eq(c->lane, 0))
        nv_tensor_map_prefetch(map);
    return map;
}

/* The barrier counts the bytes that are read, and so none of the padding that TMA adds. */
void copy_rows(const context *c, const mx_packing *p, mx_input operand, value map,
               value chunk_index, value to, value barrier) {
    value chunk =
        row_address(argument(c, operand, IR_GLOBAL), chunk_index, ir_literal(p->chunk_bytes));
    value scales = add(chunk, p->scales_offset);
    nv_barrier_arrive_expecting(barrier, ir_literal(p->chunk_bytes));
    nv_tensor_copy(to, map, 3, (value[]){VALUE(0), VALUE(0), chunk_index}, barrier, 1);
    nv_bulk_copy(add(to, p->panel_rows * MX_X_ROW_BYTES), scales, p->chunk_bytes - p->scales_offset,
                 barrier, VALUE(false));
}
