#include "templates/gemm/reduce_k.h"

#include "compiler/targets/nvidia.h"
#include "compiler/targets/nvidia_cluster.h"

/* ---- Slots ----------------------------------------------------------------------------------- */

enum { ACC_BYTES = 4 };

int slot_bytes(const context *c) {
    return c->blueprint->thread_accs * c->isa->lanes * ACC_BYTES;
}

value own_place(const context *c, value slot) {
    return add(slot, mul(c->lane, MX_ACC_VECTOR * ACC_BYTES));
}

static value vector_address(const context *c, value place, int first_acc) {
    return add(place, first_acc * c->isa->lanes * ACC_BYTES);
}

static void get_vector(const variable acc[], value vector[MX_ACC_VECTOR]) {
    for (int i = 0; i < MX_ACC_VECTOR; i++)
        vector[i] = get(acc[i]);
}

void store_partials(const context *c, value place, const variable acc[]) {
    for (int i = 0; i < c->blueprint->thread_accs; i += MX_ACC_VECTOR) {
        value vector[MX_ACC_VECTOR];
        get_vector(&acc[i], vector);
        store_many(vector_address(c, place, i), MX_ACC_VECTOR, vector);
    }
}

void add_partials(const context *c, value place, value counts, const variable acc[]) {
    for (int i = 0; i < c->blueprint->thread_accs; i += MX_ACC_VECTOR) {
        value theirs[MX_ACC_VECTOR];
        load_many(vector_address(c, place, i), IR_F32, MX_ACC_VECTOR, theirs);
        for (int j = 0; j < MX_ACC_VECTOR; j++) {
            value sum = get(acc[i + j]);
            set(acc[i + j], pick(counts, add(sum, theirs[j]), sum));
        }
    }
}

/* ---- Within a block, and within a cluster ---------------------------------------------------- */

value own_k_slice(const context *c) {
    return c->blueprint->specialized.k_slices > 1
               ? quot(c->warp, c->blueprint->specialized.slice_warps)
               : VALUE(0);
}

static value slot_address(const context *c, int first_offset, value slot) {
    value first = add(shared_memory(c->ir), first_offset);
    return own_place(c, add(first, mul(slot, slot_bytes(c))));
}

/* Adds `count` slots, `stride` of them apart. */
static void add_slots(const context *c, value first, int count, int stride, const variable acc[]) {
    for (int slot = 0; slot < count; slot++)
        add_partials(c, add(first, slot * stride * slot_bytes(c)), VALUE(true), acc);
}

/* The first k-slice takes the others' accumulators. */
static void reduce_slices(const context *c, const variable acc[]) {
    int threads = c->config->warps * c->isa->lanes;
    int slice_warps = c->blueprint->specialized.slice_warps;
    value slot = slot_address(c, c->blueprint->specialized.partials_offset, c->warp);

    nv_sync_first_threads(c->ir, threads); /* the last tile's accumulators have been taken */
    IF (ne(own_k_slice(c), 0))
        store_partials(c, add(slot, -slice_warps * slot_bytes(c)), acc);
    nv_sync_first_threads(c->ir, threads);
    IF (eq(own_k_slice(c), 0))
        add_slots(c, slot, c->blueprint->specialized.k_slices - 1, slice_warps, acc);
}

/* A cluster has one tile, so a block's DSMEM buffer is filled once. Its mbarrier follows it. */
static value dsmem_barrier(const context *c) {
    return add(shared_memory(c->ir),
               c->blueprint->specialized.dsmem_offset + c->blueprint->specialized.dsmem_bytes);
}

void reduce_k_prepare(const context *c) {
    if (c->config->cluster_k == 1)
        return;
    IF (eq(c->thread, 0))
        nv_mbarrier_init(dsmem_barrier(c), 1);
    c->isa->sync_warp(c->ir); /* racecheck takes the set-up for a write by the whole warp */
    IF (eq(c->thread, 0))
        nv_mbarrier_arrive_expecting(dsmem_barrier(c),
                                     ir_literal(c->blueprint->specialized.dsmem_bytes));
}

/* The blocks take the warps in turn. So all of them store y, and none exits while accumulators are
 * on their way to it. */
static value owning_rank(const context *c) {
    return rem(c->warp, c->config->cluster_k);
}

static void reduce_cluster(const context *c, const variable acc[]) {
    int others = c->config->cluster_k - 1;
    value owner = owning_rank(c);
    value first_slot = mul(quot(c->warp, c->config->cluster_k), others);
    value slots = slot_address(c, c->blueprint->specialized.dsmem_offset, first_slot);

    ir_scope owns = ir_if(eq(owner, c->rank));
    nv_await_st_async(dsmem_barrier(c));
    add_slots(c, slots, others, 1, acc);
    ir_else(&owns);
    value among_others = sub(c->rank, lt(owner, c->rank));
    value slot = nv_mapa(add(slots, mul(among_others, slot_bytes(c))), owner);
    value barrier = nv_mapa(dsmem_barrier(c), owner);
    for (int i = 0; i < c->blueprint->thread_accs; i += MX_ACC_VECTOR) {
        value vector[MX_ACC_VECTOR];
        get_vector(&acc[i], vector);
        nv_st_async(vector_address(c, slot, i), vector, barrier);
    }
    ir_end(&owns);
}

value reduce_k(const context *c, const variable acc[]) {
    if (c->blueprint->specialized.k_slices > 1)
        reduce_slices(c, acc);
    value is_first_slice = eq(own_k_slice(c), 0);
    if (c->config->cluster_k == 1)
        return is_first_slice;
    nv_cluster_wait(c->ir); /* the producers skip this, and by now need nothing more to exit */
    IF (is_first_slice)
        reduce_cluster(c, acc);
    return band(eq(owning_rank(c), c->rank), is_first_slice);
}
