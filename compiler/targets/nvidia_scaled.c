#include "compiler/targets/nvidia_scaled.h"

#include "compiler/targets/nvidia_calls.h"

static void multiply(const char *shape_and_kind, const char *scale_type,
                     const mx_scaled_operand *weights, const mx_scaled_operand *x, value acc[]) {
    mx_ir *ir = x->scale.ir;
    line name = {0};
    append(&name, "llvm.nvvm.mma.block.scale.%s.f32.%s.%s.f32.%s", shape_and_kind,
           weights->element->name, x->element->name, scale_type);
    const value *a = weights->codes;
    value first_lanes = ir_constant(ir, IR_I16, 0);
    ir_intrinsic(ir, name.text, (ir_results){IR_F32, 4, acc},
                 ARGUMENTS(a[0], a[1], a[2], a[3], x->codes[0], x->codes[1], acc[0], acc[1], acc[2],
                           acc[3], weights->scale, ir_constant(ir, IR_I16, weights->scale_byte),
                           first_lanes, x->scale, ir_constant(ir, IR_I16, x->scale_byte),
                           first_lanes));
}

void nv_mma_mxf4(const mx_scaled_operand *weights, const mx_scaled_operand *x, value acc[]) {
    multiply("m16n8k64.row.col.mxf4nvf4.scale.2x", "ue8m0", weights, x, acc);
}

void nv_mma_nvf4(const mx_scaled_operand *weights, const mx_scaled_operand *x, value acc[]) {
    multiply("m16n8k64.row.col.mxf4nvf4.scale.4x", "ue4m3", weights, x, acc);
}

void nv_mma_mxf8f6f4(const mx_scaled_operand *weights, const mx_scaled_operand *x, value acc[]) {
    multiply("m16n8k32.row.col.mxf8f6f4.scale.1x", "ue8m0", weights, x, acc);
}
