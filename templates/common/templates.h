/* The kernels that the compiler can ask for. */
#ifndef MX_TEMPLATES_COMMON_TEMPLATES_H
#define MX_TEMPLATES_COMMON_TEMPLATES_H

#include "compiler/planning/blueprint.h"

typedef void mx_template(mx_ir *ir, const mx_blueprint *blueprint);

mx_template mx_emit_repack;
mx_template mx_emit_repack_table;
mx_template mx_emit_unpack;
mx_template mx_emit_direct_loop;
mx_template mx_emit_specialized_loop;
mx_template mx_emit_pipelined_loop;
mx_template mx_emit_interleaved_loop;
mx_template mx_emit_streamed_loop;
mx_template mx_emit_tensor_loop;
mx_template mx_emit_tile_list;
mx_template mx_emit_sort;
mx_template mx_emit_staging;
mx_template mx_emit_combine;
mx_template mx_emit_combining_product;
mx_template mx_emit_quantize;
mx_template mx_emit_quantize_both_ways;
mx_template mx_emit_dequantize;
mx_template mx_emit_round_x;
mx_template mx_emit_fold_x;
mx_template mx_emit_repack_scaled;
mx_template mx_emit_pack_x;

#endif
