#include "templates/gemm/warp_pipeline.h"

#include "templates/gemm/warp_tile.h"
#include "templates/gemm/x_loader.h"
#include "templates/weights/decoder.h"

value warp_memory(const context *c, value warp) {
    return add(shared_memory(c->ir), mul(warp, c->blueprint->direct.warp_bytes));
}

static value x_stage(const context *c, int stage) {
    return add(warp_memory(c, c->warp), stage * c->blueprint->x_chunk_bytes);
}

static void pipeline_open(warp_pipeline *p) {
    const context *c = p->c;
    value zero = ir_constant(c->ir, IR_I32, 0);
    for (int strip = 0; strip < c->blueprint->warp_strips; strip++) {
        value index = tile_strip(c, p->t, ir_literal(strip));
        p->strips[strip] = strip_locate(c, p->t->packed, c->packing->chunks, index);
        for (int stage = 0; stage < c->config->stages; stage++) {
            for (int i = 0; i < c->packing->code_words; i++)
                p->weights[stage][strip].codes[i] = declare(zero);
            for (int i = 0; i < c->packing->scale_words; i++)
                p->weights[stage][strip].scales[i] = declare(zero);
        }
    }
    declare_acc(c, p->acc);
}

/* The chunk that this warp takes `turns` turns after `first`. */
static value later_chunk(const warp_pipeline *p, value first, int turns) {
    return add(first, turns * p->turns);
}

/* Whether one of the warp's first `stages` chunks, or one a whole round after it, exists. */
static value in_whole_round(const warp_pipeline *p, value chunk_index) {
    return within(chunk_index, p->c->packing->chunks, (int64_t)p->turns * p->c->config->stages);
}

static void fetch_weights(const warp_pipeline *p, int stage, value first, int turns) {
    const context *c = p->c;
    value offset = add(convert(mul(first, c->packing->chunk_bytes), IR_I64),
                       (int64_t)turns * p->turns * c->packing->chunk_bytes);
    for (int strip = 0; strip < c->blueprint->warp_strips; strip++) {
        chunk packed = chunk_load(c, &p->strips[strip], offset);
        for (int i = 0; i < c->packing->code_words; i++)
            set(p->weights[stage][strip].codes[i], packed.codes[i]);
        for (int i = 0; i < c->packing->scale_words; i++)
            set(p->weights[stage][strip].scales[i], packed.scales[i]);
    }
}

static void fetch_x(const warp_pipeline *p, int stage, value chunk_index) {
    const context *c = p->c;
    x_copy_chunk(c, p->t, chunk_index, x_stage(c, stage), c->lane, c->isa->lanes);
}

static void multiply_strip(const warp_pipeline *p, int stage, int strip,
                           value x[][MX_CHUNK_OPERANDS]) {
    const context *c = p->c;
    chunk packed = {0};
    for (int i = 0; i < c->packing->code_words; i++)
        packed.codes[i] = get(p->weights[stage][strip].codes[i]);
    for (int i = 0; i < c->packing->scale_words; i++)
        packed.scales[i] = get(p->weights[stage][strip].scales[i]);
    /* Or LLVM decodes every stage at once, and runs out of registers. */
    c->isa->pin(c->packing->code_words, packed.codes);
    c->isa->pin(c->packing->scale_words, packed.scales);
    value weights[MX_CHUNK_OPERANDS];
    decoder_of(c)->decode(c, &packed, weights);

    for (int group = 0; group < c->blueprint->token_groups; group++)
        multiply_chunk(c, weights, x[group], p->acc, strip, group);
}

/* Multiplies the chunk that a stage holds, and refills the stage for the next round. */
static void take_turn(const warp_pipeline *p, int stage, value round_first) {
    const context *c = p->c;
    int stages = c->config->stages;
    copies_await(c, stages - 1);
    c->isa->sync_warp(c->ir); /* other lanes copied what this one reads */
    value x[MX_MAX_DIRECT_TOKENS / 8][MX_CHUNK_OPERANDS];
    for (int group = 0; group < c->blueprint->token_groups; group++)
        x_read_group(c, x_stage(c, stage), group, x[group]);
    for (int strip = 0; strip < c->blueprint->warp_strips; strip++)
        multiply_strip(p, stage, strip, x);
    c->isa->sync_warp(c->ir); /* and read what it overwrites */

    value refill = later_chunk(p, round_first, stage + stages);
    bool has_more_rounds = c->packing->chunks > stages * p->turns;
    IF (has_more_rounds ? lt(refill, c->packing->chunks) : VALUE(false)) {
        fetch_weights(p, stage, round_first, stage + stages);
        fetch_x(p, stage, refill);
    }
    copies_commit(c);
}

void pipeline_fetch_weights(warp_pipeline *p) {
    pipeline_open(p);
    for (int stage = 0; stage < p->c->config->stages; stage++)
        IF (in_whole_round(p, later_chunk(p, p->turn, stage)))
            fetch_weights(p, stage, p->turn, stage);
}

void pipeline_fetch_x(const warp_pipeline *p) {
    for (int stage = 0; stage < p->c->config->stages; stage++) {
        value chunk_index = later_chunk(p, p->turn, stage);
        IF (in_whole_round(p, chunk_index))
            fetch_x(p, stage, chunk_index);
        copies_commit(p->c);
    }
}

void pipeline_multiply(const warp_pipeline *p) {
    const context *c = p->c;
    int stages = c->config->stages;
    FOR (c->ir, round_first, p->turn, c->packing->chunks, stages * p->turns) {
        for (int stage = 0; stage < stages; stage++)
            IF (in_whole_round(p, later_chunk(p, round_first, stage)))
                take_turn(p, stage, round_first);
    }
}
