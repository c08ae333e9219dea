#include "templates/gemm/ring.h"

#include "compiler/targets/nvidia.h"
#include "compiler/targets/nvidia_cluster.h"

static stage stage_at(const context *c, value index) {
    const mx_blueprint *blueprint = c->blueprint;
    value memory = shared_memory(c->ir);
    stage s = {.index = index};
    s.x = add(memory, mul(index, blueprint->ring.x_stage_bytes));
    s.weights = add(add(memory, blueprint->ring.weights_offset),
                    mul(index, blueprint->ring.weight_stage_bytes));
    s.full = add(add(memory, blueprint->ring.barriers_offset), mul(index, NV_MBARRIER_BYTES));
    s.empty = add(s.full, c->config->stages * NV_MBARRIER_BYTES);
    return s;
}

void ring_open(const context *c, int producers, int consumers) {
    IF (eq(c->thread, 0)) {
        for (int index = 0; index < c->config->stages; index++) {
            stage s = stage_at(c, ir_literal(index));
            nv_mbarrier_init(s.full, producers);
            nv_mbarrier_init(s.empty, consumers);
        }
        nv_fence_async_proxy(c->ir);
    }
    c->isa->sync_block(c->ir);
}

ring_cursor ring_start(const context *c) {
    ring_cursor ring;
    ring.index = declare(ir_constant(c->ir, IR_I32, 0));
    ring.phase = declare(ir_constant(c->ir, IR_I32, 0));
    return ring;
}

static stage next_stage(const context *c, const ring_cursor *ring) {
    value index = get(ring->index);
    stage s = stage_at(c, index);
    s.phase = get(ring->phase);
    value wraps = eq(index, c->config->stages - 1);
    set(ring->index, pick(wraps, 0, add(index, 1)));
    set(ring->phase, bxor(s.phase, wraps));
    return s;
}

stage await_empty_stage(const context *c, const ring_cursor *ring) {
    stage s = next_stage(c, ring);
    nv_mbarrier_wait(s.empty, bxor(s.phase, 1)); /* on the first pass this passes at once */
    return s;
}

stage await_full_stage(const context *c, const ring_cursor *ring) {
    stage s = next_stage(c, ring);
    nv_mbarrier_wait(s.full, s.phase);
    return s;
}

/* One local arrival for each warp is no faster, and racecheck takes it for a race. */
void release_stage(const context *c, value empty) {
    nv_mbarrier_arrive(empty);
    IF (c->config->cluster_n > 1 ? eq(c->lane, 0) : VALUE(false))
        nv_mbarrier_arrive_remote(nv_mapa(empty, bxor(c->rank, 1)));
}

int release_arrivals(const context *c) {
    return c->config->warps * (c->isa->lanes + c->config->cluster_n - 1);
}
