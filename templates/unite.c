#include "templates/unite.h"

#include "compiler/nvidia.h"
#include "compiler/nvidia_cluster.h"
#include "templates/sum_slots.h"

value own_team(const context *c) {
    return c->blueprint->specialized.teams > 1 ? quot(c->warp, c->blueprint->specialized.team_warps)
                                               : VALUE(0);
}

static value slot_address(const context *c, int first_offset, value slot) {
    value first = add(shared_memory(c->ir), first_offset);
    return own_place(c, add(first, mul(slot, slot_bytes(c))));
}

/* Adds `count` slots, `stride` of them apart. */
static void add_slots(const context *c, value first, int count, int stride, const variable sums[]) {
    for (int slot = 0; slot < count; slot++)
        add_left_sums(c, add(first, slot * stride * slot_bytes(c)), VALUE(true), sums);
}

/* The first team takes the others' sums. */
static void unite_teams(const context *c, const variable sums[]) {
    int threads = c->config->warps * c->isa->lanes;
    int team_warps = c->blueprint->specialized.team_warps;
    value slot = slot_address(c, c->blueprint->specialized.sums_offset, c->warp);

    nv_sync_first_threads(c->ir, threads); /* the last tile's sums have been taken */
    IF (ne(own_team(c), 0))
        leave_sums(c, add(slot, -team_warps * slot_bytes(c)), sums);
    nv_sync_first_threads(c->ir, threads);
    IF (eq(own_team(c), 0))
        add_slots(c, slot, c->blueprint->specialized.teams - 1, team_warps, sums);
}

/* A cluster has one tile, so each block's inbox is filled only once. Its barrier follows it. */
static value inbox_barrier(const context *c) {
    return add(shared_memory(c->ir),
               c->blueprint->specialized.inbox_offset + c->blueprint->specialized.inbox_bytes);
}

void unite_prepare(const context *c) {
    if (c->config->cluster_k == 1)
        return;
    IF (eq(c->thread, 0))
        nv_barrier_init(inbox_barrier(c), 1);
    c->isa->sync_warp(c->ir); /* racecheck takes the set-up for a write by the whole warp */
    IF (eq(c->thread, 0))
        nv_barrier_arrive_expecting(inbox_barrier(c),
                                    ir_literal(c->blueprint->specialized.inbox_bytes));
}

/* The blocks take the warps in turn. So all of them store y, and none exits while sums are on
 * their way to it. */
static value owning_rank(const context *c) {
    return rem(c->warp, c->config->cluster_k);
}

static void unite_cluster(const context *c, const variable sums[]) {
    int others = c->config->cluster_k - 1;
    value owner = owning_rank(c);
    value first_slot = mul(quot(c->warp, c->config->cluster_k), others);
    value slots = slot_address(c, c->blueprint->specialized.inbox_offset, first_slot);

    ir_scope owns = ir_if(eq(owner, c->rank));
    nv_await_sent(inbox_barrier(c));
    add_slots(c, slots, others, 1, sums);
    ir_else(&owns);
    value among_others = sub(c->rank, lt(owner, c->rank));
    value slot = nv_in_block(add(slots, mul(among_others, slot_bytes(c))), owner);
    value barrier = nv_in_block(inbox_barrier(c), owner);
    for (int i = 0; i < c->blueprint->thread_sums; i += MX_SUM_VECTOR) {
        value vector[MX_SUM_VECTOR];
        get_vector(&sums[i], vector);
        nv_send(vector_address(c, slot, i), vector, barrier);
    }
    ir_end(&owns);
}

value unite_sums(const context *c, const variable sums[]) {
    if (c->blueprint->specialized.teams > 1)
        unite_teams(c, sums);
    value is_first_team = eq(own_team(c), 0);
    if (c->config->cluster_k == 1)
        return is_first_team;
    nv_cluster_wait(c->ir); /* the producers skip this, and by now need nothing more to exit */
    IF (is_first_team)
        unite_cluster(c, sums);
    return band(eq(owning_rank(c), c->rank), is_first_team);
}
