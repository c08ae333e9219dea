/* Models of NVIDIA's loads and asynchronous copies. A copy lands only when it is waited for. */
#include "simulator/nvidia.h"

#include <inttypes.h>

#include "runtime/base/arithmetic.h"
#include "runtime/base/status.h"

enum { BULK_ALIGNMENT = 16, BOX_ALIGNMENT = 128, MAX_BOX = 256 };
enum { PADDED_ALIGNMENT = 32, PADDED_ROW = 128 };

static void load_words(mx_sim_thread *thread) {
    size_t count = thread->site->model->variant;
    const uint32_t *words =
        mx_sim_global(thread, thread->in[0].bits, 4 * count, 4 * count, MX_SIM_READ);
    for (size_t i = 0; i < count; i++)
        thread->out[i].bits = words[i];
}

static void land(mx_sim_block *block, const mx_ptx_copy *copy, const mx_sim_thread *writer) {
    uint8_t *to = block->shared + copy->destination;
    if (copy->source_bytes > 0)
        memcpy(to, copy->source, copy->source_bytes);
    memset(to + copy->source_bytes, 0, copy->bytes - copy->source_bytes);
    mx_sim_finish_copy(block, copy->destination, copy->bytes, writer);
}

static void signal_later(mx_sim_thread *thread, uint64_t mbarrier, mx_ptx_signal signal) {
    signal.mbarrier = mx_ptx_find_mbarrier(thread, mbarrier);
    signal.issuer = thread;
    *MX_SIM_APPEND(thread, mx_ptx_block_of(thread)->signals) = signal;
}

/* ---- cp.async ------------------------------------------------------------------------------- */

/* Operands: destination, source, and perhaps how many of the bytes to read. */
static void start_thread_copy(mx_sim_thread *thread) {
    mx_ptx_thread *state = mx_ptx_thread_of(thread);
    uint32_t bytes = thread->site->model->variant;
    mx_ptx_copy copy = {
        .source_bytes = thread->site->operand_count > 2 ? thread->in[2].bits : bytes,
        .destination = thread->in[0].bits,
        .bytes = bytes,
        .group = state->copy_groups,
    };
    if (copy.source_bytes > bytes)
        mx_sim_fault(thread, "a cp.async of %u bytes cannot read %u", bytes, copy.source_bytes);
    if (copy.source_bytes > 0)
        copy.source =
            mx_sim_global(thread, thread->in[1].bits, copy.source_bytes, bytes, MX_SIM_READ);
    mx_sim_start_copy(thread, copy.destination, bytes, bytes);
    *MX_SIM_APPEND(thread, state->copies) = copy;
}

static void land_thread_copies(const mx_sim_thread *thread, int count) {
    mx_ptx_thread *state = mx_ptx_thread_of(thread);
    for (int i = 0; i < count; i++)
        land(thread->block, &state->copies.items[i], thread);
    MX_SIM_REMOVE(state->copies, 0, count);
    state->copies_landed += count;
}

static void commit_thread_copies(mx_sim_thread *thread) {
    mx_ptx_thread_of(thread)->copy_groups++;
}

static void wait_for_thread_copies(mx_sim_thread *thread) {
    const mx_ptx_thread *state = mx_ptx_thread_of(thread);
    int64_t first_pending = state->copy_groups - (int64_t)thread->in[0].bits;
    int count = 0;
    while (count < state->copies.count && state->copies.items[count].group < first_pending)
        count++;
    land_thread_copies(thread, count);
}

static void arrive_after_thread_copies(mx_sim_thread *thread) {
    const mx_ptx_thread *state = mx_ptx_thread_of(thread);
    signal_later(thread, thread->in[0].bits,
                 (mx_ptx_signal){.kind = MX_PTX_THREAD_COPIES,
                                 .thread_copies = state->copies_landed + state->copies.count});
}

/* ---- cp.async.bulk -------------------------------------------------------------------------- */

static void check_bulk_range(mx_sim_thread *thread, uint64_t address, uint64_t bytes) {
    if (address % BULK_ALIGNMENT != 0 || bytes % BULK_ALIGNMENT != 0)
        mx_sim_fault(thread,
                     "a bulk range of %" PRIu64 " bytes at 0x%" PRIx64 " is not aligned to %d",
                     bytes, address, BULK_ALIGNMENT);
}

/* Operands: destination, mbarrier, source, bytes, blocks, cache hint, and a flag for those two.
 * A copy within the block has no operands for other blocks. */
static void start_bulk_copy(mx_sim_thread *thread) {
    uint32_t bytes = thread->in[3].bits;
    if (thread->site->operand_count > 6 && thread->in[6].bits)
        mx_sim_fault(thread, "multicast is modeled only for tensors");
    check_bulk_range(thread, thread->in[2].bits, bytes);
    mx_ptx_copy copy = {
        .source = mx_sim_global(thread, thread->in[2].bits, bytes, BULK_ALIGNMENT, MX_SIM_READ),
        .source_bytes = bytes,
        .destination = thread->in[0].bits,
        .bytes = bytes,
    };
    mx_sim_start_copy(thread, copy.destination, bytes, BULK_ALIGNMENT);
    signal_later(thread, thread->in[1].bits,
                 (mx_ptx_signal){.kind = MX_PTX_BULK_COPY, .copy = copy});
}

/* ---- cp.async.bulk.tensor ------------------------------------------------------------------- */

/* The rules of cuTensorMapEncodeTiled. Returns the one that is broken, or NULL. */
static const char *broken_rule(const mx_tensor_map *map) {
    if (map->rank < 1 || map->rank > MX_MAX_TENSOR_RANK)
        return "its rank is out of range";
    if (!mx_is_power_of_two(map->element_bytes) || map->element_bytes > 8)
        return "its elements must have 1, 2, 4 or 8 bytes";
    if (map->address == 0 || map->address % BULK_ALIGNMENT != 0)
        return "its address must be aligned to 16 bytes, and not null";
    for (int i = 0; i < map->rank; i++) {
        if (map->extent[i] < 1 || map->extent[i] > 1ULL << 32)
            return "its extents must be from 1 to 2^32";
        if (i > 0 && (map->stride[i] % BULK_ALIGNMENT != 0 || map->stride[i] >= 1ULL << 40))
            return "its strides must be multiples of 16 below 2^40";
        if (map->box[i] < 1 || map->box[i] > MAX_BOX)
            return "the sides of its box must be from 1 to 256";
    }
    int row_bytes = (int)map->box[0] * map->element_bytes;
    int swizzle = map->swizzle_bytes;
    if (row_bytes % BULK_ALIGNMENT != 0)
        return "the rows of its box must be a multiple of 16 bytes";
    if (swizzle != 0 && swizzle != 32 && swizzle != 64 && swizzle != 128)
        return "its swizzle must be 0, 32, 64 or 128 bytes";
    if (swizzle != 0 && row_bytes != swizzle) /* shorter ones are legal, but not modeled */
        return "the rows of its box must be as long as its swizzle";
    if (!map->stored_bits)
        return NULL;
    if (map->address % PADDED_ALIGNMENT != 0 || map->stride[1] % PADDED_ALIGNMENT != 0 ||
        map->stride[2] % PADDED_ALIGNMENT != 0)
        return "to be padded, its address and strides must be multiples of 32";
    if (map->stride[2] % map->stride[1] != 0)
        return "to be padded, each of its strides must be a multiple of the one before";
    if (map->extent[0] % PADDED_ROW != 0 || row_bytes != PADDED_ROW || map->element_bytes != 1)
        return "to be padded, its rows must be whole boxes of 128 elements";
    return NULL;
}

mxjit_status mx_ptx_check_tensor_maps(const mx_launch *launch) {
    for (int i = 0; i < launch->tensor_map_count; i++) {
        const char *rule = broken_rule(&launch->tensor_maps[i]);
        if (rule)
            return MX_FAIL(MXJIT_DEVICE_FAILED, "tensor map %d: %s", i, rule);
    }
    return MXJIT_OK;
}

static const mx_tensor_map *find_tensor_map(mx_sim_thread *thread, uint64_t address) {
    const mx_launch *launch = thread->block->grid->launch;
    for (int i = 0; i < launch->tensor_map_count; i++)
        if (address == (uintptr_t)&launch->tensor_maps[i])
            return &launch->tensor_maps[i];
    mx_sim_fault(thread, "the tensor map is not one of the kernel's parameters");
}

static void prefetch_tensor_map(mx_sim_thread *thread) {
    find_tensor_map(thread, thread->in[0].bits);
}

static uint32_t box_rows(const mx_tensor_map *map) {
    uint32_t rows = 1;
    for (int i = 1; i < map->rank; i++)
        rows *= map->box[i];
    return rows;
}

/* What the tensor has in global memory for so many bytes of a box. */
static int64_t stored_bytes(const mx_tensor_map *map, int64_t bytes) {
    return map->stored_bits ? bytes * map->stored_bits / 8 : bytes;
}

/* The part of one row of a box that lies inside the tensor. */
typedef struct {
    uint64_t address;
    uint32_t skipped; /* bytes of the row that come before it */
    uint32_t bytes;
} row_part;

static row_part clip_row(const mx_ptx_signal *box, uint32_t row) {
    const mx_tensor_map *map = box->map;
    int64_t begin = mx_max(box->corner[0], 0);
    int64_t end = mx_min((int64_t)box->corner[0] + map->box[0], (int64_t)map->extent[0]);
    uint64_t address = map->address + stored_bytes(map, begin * map->element_bytes);
    bool inside = begin < end;
    for (int i = 1; i < map->rank; row /= map->box[i++]) {
        uint64_t at = (int64_t)box->corner[i] + row % map->box[i];
        inside &= at < map->extent[i];
        address += at * map->stride[i];
    }
    if (!inside)
        return (row_part){0};
    return (row_part){address, stored_bytes(map, (begin - box->corner[0]) * map->element_bytes),
                      stored_bytes(map, (end - begin) * map->element_bytes)};
}

static void start_box(mx_sim_thread *thread, const mx_ptx_signal *box) {
    mx_sim_start_copy(thread, box->copy.destination, box->copy.bytes, BOX_ALIGNMENT);
    signal_later(thread, thread->in[1].bits, *box);
}

/* Operands: destination, mbarrier, map, the corner, blocks, cache hint, and a flag for each of
 * those two. A copy to the block's own space has neither the blocks nor their flag. */
static void start_tensor_copy(mx_sim_thread *thread) {
    int rank = thread->site->model->variant;
    const mx_tensor_map *map = find_tensor_map(thread, thread->in[2].bits);
    if (map->rank != rank)
        mx_sim_fault(thread, "a copy of rank %d uses a tensor map of rank %d", rank, map->rank);
    mx_ptx_signal box = {.kind = MX_PTX_TENSOR_COPY, .map = map};
    for (int i = 0; i < rank; i++)
        box.corner[i] = (int32_t)thread->in[3 + i].bits;
    if ((int64_t)box.corner[0] * map->element_bytes % BULK_ALIGNMENT != 0 ||
        (map->stored_bits && box.corner[0] % PADDED_ROW != 0))
        mx_sim_fault(thread, "a box at column %d is not aligned to 16 bytes", box.corner[0]);
    box.copy.destination = thread->in[0].bits;
    box.copy.bytes = box_rows(map) * map->box[0] * map->element_bytes;
    for (uint32_t row = 0; row < box_rows(map); row++) {
        row_part part = clip_row(&box, row);
        if (part.bytes > 0)
            mx_sim_global(thread, part.address, part.bytes, 1, MX_SIM_READ);
    }
    bool has_blocks = thread->site->operand_count > 3 + rank + 2;
    if (!has_blocks || !thread->in[3 + rank + 2].bits) {
        start_box(thread, &box);
        return;
    }
    for (uint64_t blocks = thread->in [3 + rank].bits; blocks; blocks &= blocks - 1) {
        mx_sim_block *home = mx_ptx_visit(thread, __builtin_ctzll(blocks));
        start_box(thread, &box);
        thread->block = home;
    }
}

static void land_box(mx_sim_block *block, const mx_ptx_signal *box) {
    const mx_tensor_map *map = box->map;
    uint32_t row_bytes = map->box[0] * map->element_bytes;
    for (uint32_t row = 0; row < box_rows(map); row++) {
        uint8_t bytes[MAX_BOX * sizeof(uint64_t)];
        row_part part = clip_row(box, row);
        memset(bytes, 0, row_bytes);
        if (part.bytes > 0) {
            mx_sim_allocation *source = mx_sim_find(block->grid->memory, part.address, part.bytes);
            memcpy(bytes + part.skipped, mx_sim_touch(source, part.address, part.bytes),
                   part.bytes);
        }
        for (uint32_t i = 0; i < row_bytes; i += 16) {
            uint32_t address = box->copy.destination + row * row_bytes + i;
            memcpy(block->shared + mx_ptx_swizzle(address, map->swizzle_bytes),
                   bytes + stored_bytes(map, i),
                   stored_bytes(map, 16)); /* padding is not written */
        }
    }
    mx_sim_finish_copy(block, box->copy.destination, box->copy.bytes, NULL);
}

bool mx_ptx_land_copy(mx_sim_block *block) {
    mx_ptx_block *state = block->state;
    for (int i = 0; i < state->signals.count; i++) {
        if (!state->signals.items[i].mbarrier->waiters.first)
            continue;
        mx_ptx_signal signal = state->signals.items[i];
        MX_SIM_REMOVE(state->signals, i, 1);
        if (signal.kind == MX_PTX_BULK_COPY) {
            land(block, &signal.copy, NULL);
        } else if (signal.kind == MX_PTX_TENSOR_COPY) {
            land_box(block, &signal);
            signal.copy.bytes = stored_bytes(signal.map, signal.copy.bytes); /* nor counted */
        } else {
            int64_t landed = mx_ptx_thread_of(signal.issuer)->copies_landed;
            land_thread_copies(signal.issuer, (int)mx_max(signal.thread_copies - landed, 0));
        }
        mx_ptx_signal_mbarrier(signal.mbarrier, signal.issuer, signal.kind == MX_PTX_THREAD_COPIES,
                               signal.copy.bytes);
        return true;
    }
    return false;
}

static void count_in(mx_sim_thread *thread) {
    uint64_t *counter = mx_sim_global(thread, thread->in[0].bits, 8, 8, MX_SIM_WRITE);
    thread->out[0].bits = (*counter)++;
}

const mx_sim_model mx_ptx_copy_models[] = {
    {"atom.acq_rel.gpu.global.add.u64 $0, [$1], 1;", .run = count_in},
    {"ld.global.L1::no_allocate.b32 $0, [$1];", .run = load_words, 1},
    {"ld.global.L1::no_allocate.v2.b32 {$0, $1}, [$2];", .run = load_words, 2},
    {"ld.global.L1::no_allocate.v4.b32 {$0, $1, $2, $3}, [$4];", .run = load_words, 4},
    {"llvm.nvvm.cp.async.cg.shared.global.16*", .run = start_thread_copy, 16},
    {"llvm.nvvm.cp.async.commit.group", .run = commit_thread_copies},
    {"llvm.nvvm.cp.async.wait.group", .run = wait_for_thread_copies},
    {"llvm.nvvm.cp.async.mbarrier.arrive.noinc.shared", .run = arrive_after_thread_copies},
    {"llvm.nvvm.cp.async.bulk.global.to.shared.cluster", .run = start_bulk_copy},
    {"llvm.nvvm.cp.async.bulk.global.to.shared.cta", .run = start_bulk_copy},
    {"llvm.nvvm.cp.async.bulk.tensor.g2s.tile.2d", .run = start_tensor_copy, 2},
    {"llvm.nvvm.cp.async.bulk.tensor.g2s.tile.3d", .run = start_tensor_copy, 3},
    {"llvm.nvvm.cp.async.bulk.tensor.g2s.cta.tile.2d", .run = start_tensor_copy, 2},
    {"llvm.nvvm.cp.async.bulk.tensor.g2s.cta.tile.3d", .run = start_tensor_copy, 3},
    {"llvm.nvvm.prefetch.tensormap.*", .run = prefetch_tensor_map},
    {0},
};
