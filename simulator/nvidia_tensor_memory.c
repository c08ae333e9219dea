/* Models of tensor memory and the tcgen05 instructions, for a block on its own (.cta_group::1).
 *
 * Copies and products run only when a thread waits for a commit that follows them. Each column
 * remembers what is in flight on it, and when it last changed hands. */
#include "simulator/nvidia.h"

#include <stdio.h>

#include "runtime/base/arithmetic.h"
#include "simulator/narrow_floats.h"
#include "simulator/nvidia_scaled.h"

enum { LANES = 128, COLUMNS = 512, QUARTER = 32, FEWEST_COLUMNS = 32, MAX_WIDTH = 256 };

typedef struct {
    uint32_t cells[LANES];
    int copies;        /* in flight, that will write it */
    int products;      /* likewise */
    int readers;       /* products in flight, whose scales or A it has */
    uint32_t loading;  /* warps that have yet to wait for a load of it, */
    uint32_t unfenced; /* and to fence after that */
    uint32_t storing;  /* likewise for a store to it */
    uint32_t unfenced_stores;
    uint32_t written_at;  /* the block's clock when a product last wrote it, */
    uint32_t stored_at;   /* when a store to it was last fenced, */
    uint32_t released_at; /* and when a reader was last done with it */
} column;

/* A K-major matrix in shared memory. */
typedef struct {
    uint32_t start;
    uint32_t swizzle;
    uint32_t group_bytes; /* from 8 rows to the next 8 */
    uint32_t piece_bytes; /* from a row's 16 bytes to its next 16 */
    int rows;
    int pieces;
} matrix;

typedef struct {
    matrix codes;
    mx_ptx_element type;
    column *scales;
    int scale_byte;
} operand;

typedef struct {
    enum { COPY, PRODUCT, PRODUCT_OF_HALVES, COMMIT } kind;
    column *to;
    matrix source;
    operand a, b;
    mx_ptx_scaling scaling;
    column *halves; /* A of .kind::f16, whose B is `source` */
    bool is_bf16;
    bool accumulates;
    mx_ptx_mbarrier *mbarrier;
} operation;

struct mx_ptx_tensor_memory {
    uint32_t first; /* of the allocated columns; only one allocation is modeled */
    uint32_t count;
    const mx_sim_thread *issuer;
    MX_SIM_LIST(operation) queue;
    uint32_t fenced_at[MX_SIM_MAX_THREADS]; /* by ::after_thread_sync */
    column columns[COLUMNS];
};

static mx_ptx_tensor_memory *memory_of(mx_sim_thread *thread) {
    mx_ptx_block *block = mx_ptx_block_of(thread);
    if (!block->tensor_memory)
        block->tensor_memory = calloc(1, sizeof *block->tensor_memory);
    if (!block->tensor_memory)
        mx_sim_fault(thread, "there is no room to model tensor memory");
    return block->tensor_memory;
}

/* The columns from an address on, which must be in `lane`. */
static column *find_columns(mx_sim_thread *thread, uint64_t address, uint32_t lane, int count) {
    mx_ptx_tensor_memory *memory = memory_of(thread);
    uint32_t first = address & 0xFFFF;
    if (address >> 16 != lane || first < memory->first ||
        first + count > memory->first + memory->count)
        mx_sim_fault(thread, "%d columns of tensor memory at 0x%x are out of bounds", count,
                     (unsigned)address);
    return &memory->columns[first];
}

static void check_fenced_since(mx_sim_thread *thread, uint32_t time) {
    if (time > memory_of(thread)->fenced_at[thread->index])
        mx_sim_fault(thread, "tensor memory changes hands with no fence::after_thread_sync");
}

/* Products may follow one another into the same accumulator. */
static void check_unused(mx_sim_thread *thread, const column *it, bool by_product) {
    if (it->copies || it->readers || (it->products && !by_product))
        mx_sim_fault(thread, "a write of tensor memory races with a copy or product in flight");
    if (it->loading)
        mx_sim_fault(thread, "a write of tensor memory races with a load that lacks its wait::ld");
    if (it->unfenced)
        mx_sim_fault(thread, "tensor memory changes hands with no fence::before_thread_sync");
    check_fenced_since(thread, it->released_at);
}

static void check_stores_done(mx_sim_thread *thread, const column *it) {
    if (it->storing)
        mx_sim_fault(thread, "a use of tensor memory races with a store that lacks its wait::st");
    if (it->unfenced_stores)
        mx_sim_fault(thread, "tensor memory changes hands with no fence::before_thread_sync");
    check_fenced_since(thread, it->stored_at);
}

/* For what reaches all the lanes. */
static void check_writable(mx_sim_thread *thread, const column *it, bool by_product) {
    check_unused(thread, it, by_product);
    check_stores_done(thread, it);
}

/* ---- Allocation and fences ------------------------------------------------------------------ */

/* The last columns, so that a kernel which assumes the first ones fails. */
static void allocate(mx_sim_thread *thread) {
    mx_ptx_tensor_memory *memory = memory_of(thread);
    int64_t count = (int64_t)thread->in[1].bits;
    if (count < FEWEST_COLUMNS || count > COLUMNS || !mx_is_power_of_two(count) || memory->first ||
        memory->count)
        mx_sim_fault(thread, "cannot allocate %d columns of tensor memory", (int)count);
    if (mx_ptx_block_of(thread)->has_launched_dependents)
        mx_sim_fault(thread, "it asks for tensor memory after admitting its successor, which may "
                             "hold it all while it waits for this kernel");
    memory->count = count;
    memory->first = COLUMNS - count;
    for (int i = 0; i < COLUMNS; i++)
        memset(memory->columns[i].cells, MX_SIM_POISON, sizeof memory->columns[i].cells);
    *(uint32_t *)mx_sim_shared(thread, thread->in[0].bits, 4, 4, MX_SIM_WRITE) = memory->first;
}

static void deallocate(mx_sim_thread *thread) {
    mx_ptx_tensor_memory *memory = memory_of(thread);
    if (thread->in[0].bits != memory->first || thread->in[1].bits != memory->count)
        mx_sim_fault(thread, "it frees tensor memory that was not allocated so");
    for (uint32_t i = 0; i < memory->count; i++)
        check_writable(thread, &memory->columns[memory->first + i], false);
    memory->count = 0;
}

static void fence_before(mx_sim_thread *thread) {
    uint32_t warp = 1U << thread->warp->index;
    column *columns = memory_of(thread)->columns;
    for (column *it = columns; it < columns + COLUMNS; it++) {
        if (it->unfenced & warp)
            it->released_at = thread->block->clock;
        if (it->unfenced_stores & warp)
            it->stored_at = thread->block->clock;
        it->unfenced &= ~warp;
        it->unfenced_stores &= ~warp;
    }
}

static void fence_after(mx_sim_thread *thread) {
    memory_of(thread)->fenced_at[thread->index] = thread->block->clock++;
}

/* ---- Loads and stores ----------------------------------------------------------------------- */

/* The first of the 16 lanes that a warp names, which must be in its own quarter. */
static uint32_t own_first_lane(mx_sim_thread *thread) {
    uint64_t address = thread->in[0].bits;
    for (int lane = 0; lane < MX_PTX_LANES; lane++)
        if (thread->warp->lanes[lane].in[0].bits != address)
            mx_sim_fault(thread, "the lanes of a tcgen05.ld or .st have different addresses");
    return thread->warp->index % MX_PTX_WARPGROUP * QUARTER + (address >> 16 & 16);
}

/* .16x256b: a quad has 8 columns of a lane, and then those of the lane 8 further on. */
static void load(mx_sim_thread *thread) {
    mx_sim_thread *lanes = thread->warp->lanes;
    int registers = thread->site->result_count;
    uint32_t first_lane = own_first_lane(thread);
    column *columns = find_columns(thread, thread->in[0].bits, first_lane, 2 * registers);
    for (column *it = columns; it < columns + 2 * registers; it++) {
        if (it->copies || it->products)
            mx_sim_fault(thread, "a load of tensor memory races with a copy or product in flight");
        check_stores_done(thread, it);
        check_fenced_since(thread, it->written_at);
        it->loading |= 1U << thread->warp->index;
    }
    for (int lane = 0; lane < MX_PTX_LANES; lane++)
        for (int i = 0; i < registers; i++)
            lanes[lane].out[i].bits = columns[i / 4 * 8 + lane % 4 * 2 + i % 2]
                                          .cells[first_lane + lane / 4 + i / 2 % 2 * 8];
}

static bool is_load(const char *text, const mx_sim_site *site) {
    int n = site->result_count;
    char form[1024];
    int length = snprintf(form, sizeof form, "tcgen05.ld.sync.aligned.16x256b.x%d.b32 {$0", n / 4);
    for (int i = 1; i < n && n <= LANES; i++)
        length += snprintf(form + length, sizeof form - length, ",$%d", i);
    (void)snprintf(form + length, sizeof form - length, "}, [$%d];", n);
    return n >= 4 && mx_is_power_of_two(n) && mx_sim_matches(form, text);
}

static void wait_for_loads(mx_sim_thread *thread) {
    uint32_t warp = 1U << thread->warp->index;
    column *columns = memory_of(thread)->columns;
    for (column *it = columns; it < columns + COLUMNS; it++) {
        it->unfenced |= it->loading & warp;
        it->loading &= ~warp;
    }
}

/* .16x128b: a quad has 4 columns of a lane, and then those of the lane 8 further on. Other warps
 * may be storing to their own lanes of the same columns. */
static void store(mx_sim_thread *thread) {
    mx_sim_thread *lanes = thread->warp->lanes;
    int registers = thread->site->operand_count - 1;
    uint32_t first_lane = own_first_lane(thread);
    column *columns = find_columns(thread, thread->in[0].bits, first_lane, 2 * registers);
    for (column *it = columns; it < columns + 2 * registers; it++) {
        check_unused(thread, it, false);
        it->storing |= 1U << thread->warp->index;
    }
    for (int lane = 0; lane < MX_PTX_LANES; lane++)
        for (int i = 0; i < registers; i++)
            columns[i / 2 * 4 + lane % 4].cells[first_lane + lane / 4 + i % 2 * 8] =
                (uint32_t)lanes[lane].in[1 + i].bits;
}

static bool is_store(const char *text, const mx_sim_site *site) {
    int n = site->operand_count - 1;
    char form[1024];
    int length =
        snprintf(form, sizeof form, "tcgen05.st.sync.aligned.16x128b.x%d.b32 [$0], {$1", n / 2);
    for (int i = 2; i <= n && n <= LANES; i++)
        length += snprintf(form + length, sizeof form - length, ",$%d", i);
    (void)snprintf(form + length, sizeof form - length, "};");
    return n >= 2 && mx_is_power_of_two(n) && mx_sim_matches(form, text);
}

static void wait_for_stores(mx_sim_thread *thread) {
    uint32_t warp = 1U << thread->warp->index;
    column *columns = memory_of(thread)->columns;
    for (column *it = columns; it < columns + COLUMNS; it++) {
        it->unfenced_stores |= it->storing & warp;
        it->storing &= ~warp;
    }
}

/* ---- Starting copies and products ----------------------------------------------------------- */

static uint32_t address_in(const matrix *m, int row, int piece) {
    uint32_t offset = row / 8 * m->group_bytes + row % 8 * (m->swizzle ? m->swizzle : 16);
    return mx_ptx_swizzle(m->start + offset + piece * m->piece_bytes, m->swizzle);
}

static matrix start_reading(mx_sim_thread *thread, uint64_t descriptor, int rows, int pieces) {
    static const uint32_t swizzles[] = {0, 128, 64, 32};
    const uint64_t modeled_fields = 0xC0003FFF3FFF3FFFU;
    const uint64_t fixed_constant = 1ULL << 46;
    uint32_t swizzle = swizzles[descriptor >> 62];
    matrix m = {.start = (descriptor & 0x3FFF) << 4,
                .swizzle = swizzle,
                .group_bytes = (descriptor >> 32 & 0x3FFF) << 4,
                .piece_bytes = swizzle ? 16 : (descriptor >> 16 & 0x3FFF) << 4,
                .rows = rows,
                .pieces = pieces};
    if ((descriptor & ~modeled_fields) != fixed_constant ||
        (swizzle && m.start % (8 * swizzle) + 16 * pieces > swizzle))
        mx_sim_fault(thread,
                     "the descriptor 0x%llx is not aligned to its swizzle, or has stray bits",
                     (unsigned long long)descriptor);
    for (int i = 0; i < rows * pieces; i++)
        mx_ptx_start_async_read(thread, address_in(&m, i / pieces, i % pieces));
    return m;
}

static void enqueue(mx_sim_thread *thread, operation op) {
    mx_ptx_tensor_memory *memory = memory_of(thread);
    if (memory->queue.count && memory->issuer != thread)
        mx_sim_fault(thread, "only one thread's tcgen05 operations at a time are modeled");
    memory->issuer = thread;
    *MX_SIM_APPEND(thread, memory->queue) = op;
}

enum { COPY_COLUMNS = 4 };

/* .32x128b.warpx4. Operands: the destination, and the source's descriptor. */
static void start_copy(mx_sim_thread *thread) {
    operation copy = {COPY, .to = find_columns(thread, thread->in[0].bits, 0, COPY_COLUMNS)};
    for (column *it = copy.to; it < copy.to + COPY_COLUMNS; it++) {
        check_writable(thread, it, false);
        it->copies++;
    }
    copy.source = start_reading(thread, thread->in[1].bits, QUARTER, 1);
    enqueue(thread, copy);
}

static int scale_columns(const operand *o) {
    return (int)mx_ceil_div(o->codes.rows, QUARTER);
}

static operand start_operand(mx_sim_thread *thread, int index, int rows, unsigned type,
                             unsigned scale_byte) {
    mx_ptx_scaling scaling = thread->site->model->variant;
    bool is_mixed = scaling == MX_PTX_MXF8F6F4_1X;
    if ((is_mixed ? type == 2 || type > MX_PTX_E2M1 : type != 1) ||
        scale_byte % mx_ptx_scale_count(scaling) != 0)
        mx_sim_fault(thread, "an instruction descriptor has an invalid type or scale factor ID");
    operand o = {.codes = start_reading(thread, thread->in[1 + index].bits, rows, 2),
                 .type = is_mixed ? type : MX_PTX_E2M1,
                 .scale_byte = (int)scale_byte};
    o.scales = find_columns(thread, thread->in[4 + index].bits, 0, scale_columns(&o));
    for (int i = 0; i < scale_columns(&o); i++)
        o.scales[i].readers++;
    return o;
}

/* Operand 0 is D. */
static void enqueue_product(mx_sim_thread *thread, operation product, int width) {
    product.to = find_columns(thread, thread->in[0].bits, 0, width);
    for (column *it = product.to; it < product.to + width; it++) {
        check_writable(thread, it, true);
        it->products++;
    }
    enqueue(thread, product);
}

/* Operands: D, the descriptors of A, of B and of the instruction, the scales of A and of B, and
 * whether to add to D. Only dense, K-major matrices that are not negated are modeled. */
static void start_product(mx_sim_thread *thread) {
    const uint32_t modeled_fields = 3U << 4 | 0x3FU << 7 | 0x3FU << 17 | 3U << 29;
    mx_ptx_scaling scaling = thread->site->model->variant;
    uint32_t descriptor = thread->in[3].bits;
    uint32_t scale_type_and_m = (scaling != MX_PTX_NVF4_4X) << 23 | LANES >> 7 << 27;
    int width = (int)(descriptor >> 17 & 0x3F) << 3;
    if ((descriptor & ~modeled_fields) != scale_type_and_m || width == 0 || width > MAX_WIDTH)
        mx_sim_fault(thread, "the instruction descriptor 0x%x is invalid, or not modeled",
                     descriptor);
    operation product = {PRODUCT, .scaling = scaling, .accumulates = thread->in[6].bits};
    product.a = start_operand(thread, 0, LANES, descriptor >> 7 & 7, descriptor >> 29 & 3);
    product.b = start_operand(thread, 1, width, descriptor >> 10 & 7, descriptor >> 4 & 3);
    enqueue_product(thread, product, width);
}

enum { HALVES_DEPTH = 16, HALVES_COLUMNS = HALVES_DEPTH / 2 };

/* .kind::f16. Operands: D, A in tensor memory, the descriptors of B and of the instruction, and
 * whether to add to D. Only f32 sums of 128 rows are modeled. The manual lets N go in steps of 8,
 * but with A in tensor memory CUTLASS allows only steps of 16. */
static void start_product_of_halves(mx_sim_thread *thread) {
    uint32_t descriptor = thread->in[3].bits;
    uint32_t is_bf16 = descriptor >> 7 & 1;
    uint32_t types_and_m = 1U << 4 | is_bf16 << 7 | is_bf16 << 10 | LANES >> 4 << 24;
    int width = (int)(descriptor >> 17 & 0x3F) << 3;
    if ((descriptor & ~(0x3FU << 17)) != types_and_m || width == 0 || width > MAX_WIDTH ||
        width % 16 != 0)
        mx_sim_fault(thread, "the instruction descriptor 0x%x is invalid, or not modeled",
                     descriptor);
    operation product = {PRODUCT_OF_HALVES, .is_bf16 = is_bf16, .accumulates = thread->in[4].bits};
    product.halves = find_columns(thread, thread->in[1].bits, 0, HALVES_COLUMNS);
    for (column *it = product.halves; it < product.halves + HALVES_COLUMNS; it++) {
        check_stores_done(thread, it);
        it->readers++;
    }
    product.source = start_reading(thread, thread->in[2].bits, width, 2);
    enqueue_product(thread, product, width);
}

static void commit(mx_sim_thread *thread) {
    enqueue(thread,
            (operation){COMMIT, .mbarrier = mx_ptx_find_mbarrier(thread, thread->in[0].bits)});
}

/* ---- Finishing them ------------------------------------------------------------------------- */

static void finish_copy(mx_sim_block *block, const operation *copy) {
    for (int row = 0; row < QUARTER; row++) {
        const uint32_t *words = mx_sim_finish_read(block, address_in(&copy->source, row, 0));
        for (int i = 0; i < COPY_COLUMNS; i++)
            for (int lane = row; lane < LANES; lane += QUARTER)
                copy->to[i].cells[lane] = words[i];
    }
    for (int i = 0; i < COPY_COLUMNS; i++)
        copy->to[i].copies--;
}

/* A piece has 32 codes of 4 bits, or under .kind::mxf8f6f4, 16 codes and then padding. Row r has
 * its scales in lane r % 32 of column r / 32, and a copy leaves all four quarters alike. */
static void read_row(mx_sim_block *block, mx_ptx_scaling scaling, const operand *o, int row,
                     double values[]) {
    int bits = mx_ptx_element_bits(o->type);
    int per_piece = mx_ptx_depth(scaling) / 2;
    uint8_t codes[MX_PTX_MAX_DEPTH];
    for (int piece = 0; piece < 2; piece++) {
        unsigned __int128 stream;
        memcpy(&stream, mx_sim_finish_read(block, address_in(&o->codes, row, piece)), 16);
        for (int i = 0; i < per_piece; i++, stream >>= bits)
            codes[piece * per_piece + i] = (uint8_t)stream & ((1U << bits) - 1);
    }
    uint32_t scales = o->scales[row / QUARTER].cells[row % QUARTER] >> 8 * o->scale_byte;
    mx_ptx_scale_row(scaling, o->type, codes, scales, values);
}

static void release_columns(const mx_sim_block *block, column *columns, int count) {
    for (column *it = columns; it < columns + count; it++) {
        it->readers--;
        it->released_at = block->clock;
    }
}

static void finish_product(mx_sim_block *block, const operation *product) {
    double a[LANES][MX_PTX_MAX_DEPTH];
    double b[MX_PTX_MAX_DEPTH];
    for (int row = 0; row < LANES; row++)
        read_row(block, product->scaling, &product->a, row, a[row]);
    for (int n = 0; n < product->b.codes.rows; n++) {
        column *d = &product->to[n];
        read_row(block, product->scaling, &product->b, n, b);
        for (int row = 0; row < LANES; row++) {
            float sum = product->accumulates ? mx_sim_float_of_bits(d->cells[row]) : 0;
            sum = mx_ptx_add_products(sum, mx_ptx_depth(product->scaling), a[row], b);
            memcpy(&d->cells[row], &sum, sizeof sum);
        }
        d->products--;
        d->written_at = block->clock;
    }
    release_columns(block, product->a.scales, scale_columns(&product->a));
    release_columns(block, product->b.scales, scale_columns(&product->b));
}

static float widen(const operation *product, uint32_t half) {
    return product->is_bf16 ? mx_sim_widen_bf16((uint16_t)half) : mx_sim_widen_f16((uint16_t)half);
}

/* A has a row in each lane, and in each column two k, the lower one in the low bits. */
static void finish_product_of_halves(mx_sim_block *block, const operation *product) {
    float a[HALVES_DEPTH][LANES];
    for (int k = 0; k < HALVES_DEPTH; k++)
        for (int row = 0; row < LANES; row++)
            a[k][row] = widen(product, product->halves[k / 2].cells[row] >> k % 2 * 16);
    for (int n = 0; n < product->source.rows; n++) {
        uint16_t b[HALVES_DEPTH];
        memcpy(b, mx_sim_finish_read(block, address_in(&product->source, n, 0)), 16);
        memcpy(b + 8, mx_sim_finish_read(block, address_in(&product->source, n, 1)), 16);
        float sums[LANES] = {0};
        for (int k = 0; k < HALVES_DEPTH; k++) {
            float factor = widen(product, b[k]);
            for (int row = 0; row < LANES; row++)
                sums[row] += a[k][row] * factor;
        }
        column *d = &product->to[n];
        for (int row = 0; product->accumulates && row < LANES; row++)
            sums[row] += mx_sim_float_of_bits(d->cells[row]);
        memcpy(d->cells, sums, sizeof sums);
        d->products--;
        d->written_at = block->clock;
    }
    release_columns(block, product->halves, HALVES_COLUMNS);
}

bool mx_ptx_finish_tensor_operations(mx_sim_block *block) {
    mx_ptx_tensor_memory *memory = ((mx_ptx_block *)block->state)->tensor_memory;
    for (int last = 0; memory && last < memory->queue.count; last++) {
        const operation *queue = memory->queue.items;
        if (queue[last].kind != COMMIT || !queue[last].mbarrier->waiters.first)
            continue;
        for (const operation *op = queue; op <= &queue[last]; op++) {
            if (op->kind == COPY)
                finish_copy(block, op);
            else if (op->kind == PRODUCT)
                finish_product(block, op);
            else if (op->kind == PRODUCT_OF_HALVES)
                finish_product_of_halves(block, op);
            else
                mx_ptx_signal_mbarrier(op->mbarrier, memory->issuer, 1, 0);
        }
        MX_SIM_REMOVE(memory->queue, 0, last + 1);
        return true;
    }
    return false;
}

const char *mx_ptx_check_tensor_memory(const mx_ptx_tensor_memory *memory) {
    return memory && memory->count ? "it exited without freeing its tensor memory" : NULL;
}

void mx_ptx_free_tensor_memory(mx_ptx_tensor_memory *memory) {
    if (memory)
        free(memory->queue.items);
    free(memory);
}

#define PRODUCT_OF(kind, block)                                                                    \
    "tcgen05.mma.cta_group::1.kind::" kind ".block_scale." block                                   \
    " [$0], $1, $2, $3, [$4], [$5], $6;"

const mx_sim_model mx_ptx_tensor_memory_models[] = {
    {"llvm.nvvm.tcgen05.alloc.shared.cg1", MX_SIM_FULL_WARP, .run = allocate},
    {"llvm.nvvm.tcgen05.relinq.alloc.permit.cg1", MX_SIM_FULL_WARP, .run = mx_ptx_do_nothing},
    {"tcgen05.dealloc.cta_group::1.sync.aligned.b32 $0, $1;", MX_SIM_FULL_WARP, .run = deallocate},
    {"tcgen05.fence::before_thread_sync;", .run = fence_before},
    {"tcgen05.fence::after_thread_sync;", .run = fence_after},
    {"tcgen05.ld.*", MX_SIM_FULL_WARP, load, 0, is_load},
    {"tcgen05.wait::ld.sync.aligned;", MX_SIM_FULL_WARP, .run = wait_for_loads},
    {"tcgen05.st.*", MX_SIM_FULL_WARP, store, 0, is_store},
    {"tcgen05.wait::st.sync.aligned;", MX_SIM_FULL_WARP, .run = wait_for_stores},
    {"tcgen05.cp.cta_group::1.32x128b.warpx4 [$0], $1;", .run = start_copy},
    {PRODUCT_OF("mxf8f6f4", "block32"), .run = start_product, MX_PTX_MXF8F6F4_1X},
    {PRODUCT_OF("mxf4nvf4", "block32"), .run = start_product, MX_PTX_MXF4_2X},
    {PRODUCT_OF("mxf4nvf4", "block16"), .run = start_product, MX_PTX_NVF4_4X},
    {"tcgen05.mma.cta_group::1.kind::f16 [$0], [$1], $2, $3, $4;", .run = start_product_of_halves},
    {"llvm.nvvm.tcgen05.commit.shared.cg1", .run = commit},
    {0},
};
