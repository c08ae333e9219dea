#include "templates/common/context.h"

context context_open(mx_ir *ir, const mx_blueprint *blueprint) {
    context c = {
        .ir = ir,
        .blueprint = blueprint,
        .config = &blueprint->config,
        .packing = &blueprint->packing,
        .mma = &blueprint->packing.mma,
        .isa = blueprint->target->isa,
        .pair =
            blueprint->stored.compute == mx_format_of(MXJIT_F16)->element ? IR_F16X2 : IR_BF16X2,
    };
    c.block = c.isa->block_index(ir);
    bool has_clusters = blueprint->cluster_blocks > 1;
    c.cluster = has_clusters ? quot(c.block, blueprint->cluster_blocks) : c.block;
    c.rank = has_clusters ? rem(c.block, blueprint->cluster_blocks) : VALUE(0);
    c.thread = c.isa->thread_index(ir);
    c.lane = rem(c.thread, c.isa->lanes);
    /* The broadcast tells the assembler that the whole warp agrees on it. */
    c.warp = c.isa->broadcast(quot(c.thread, c.isa->lanes));
    return c;
}

context stored_context(const context *c) {
    context stored = *c;
    stored.packing = &c->blueprint->stored;
    stored.mma = &stored.packing->mma;
    return stored;
}

value argument(const context *c, mx_input input, ir_type type) {
    return parameter(launch_input(c->ir, input), type);
}

value on_device(value number) {
    return number.node ? number : parameter(number, IR_I32);
}

bool multiplies_codes(const context *c) {
    return c->packing->decoder == MX_DECODE_NOTHING;
}

int type_bytes(mxjit_type type) {
    return mxjit_type_bits(type) / 8;
}

ir_type float_type(mxjit_type type) {
    switch (type) {
    case MXJIT_BF16: return IR_BF16;
    case MXJIT_F16: return IR_F16;
    default: return IR_F32;
    }
}

ir_type pair_type(mxjit_type type) {
    return float_type(type) == IR_F16 ? IR_F16X2 : IR_BF16X2;
}

value row_address(value base, value row, value stride) {
    return add(base, mul(convert(row, IR_I64), stride));
}

value load_unaligned_pair(value address) {
    value low = convert(load(address, IR_I16), IR_I32);
    value high = convert(load(add(address, 2), IR_I16), IR_I32);
    return bor(low, shl(high, 16));
}

value widen_bf16(value pair, int half) {
    return reinterpret(half ? band(pair, 0xFFFF0000) : shl(pair, 16), IR_F32);
}

value within(value index, int64_t limit, int64_t granule) {
    return limit % granule == 0 ? VALUE(true) : lt(index, limit);
}

void pdl_wait(const context *c) {
    if (!c->blueprint->target->has_pdl)
        return;
    c->isa->pdl_wait(c->ir);
    c->isa->pdl_launch_dependents(c->ir);
}

void pdl_begin(const context *c) {
    if (!c->blueprint->target->has_pdl)
        return;
    IF (eq(argument(c, MX_IN_CONSTANT_WEIGHTS, IR_I32), 0))
        pdl_wait(c);
}
