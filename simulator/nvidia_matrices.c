/* Models of NVIDIA's matrix instructions: ldmatrix, mma and wgmma.
 *
 * The manual's fragment layouts all cut a warp into eight groups of four lanes. A register holds
 * an 8 x 8 tile: the group picks the row, and the lane within it a pair of adjacent columns. */
#include "simulator/nvidia.h"

#include <stdio.h>

#include "simulator/narrow_floats.h"

enum { BF16, F16, E4M3 };
enum { ROWS = 16, DEPTH = 16, MAX_WIDTH = 256 };

typedef struct {
    int row;
    int column;
} position;

/* Where element `i` of a lane lies in a matrix of 16 rows, be it A or an accumulator. Elements go
 * through a pair of columns, then down 8 rows, then across 8 columns. */
static position position_of(int lane, int i) {
    return (position){lane / 4 + (i & 2) * 4, lane % 4 * 2 + (i & 1) + i / 4 * 8};
}

static float widen(uint64_t bits, int type) {
    if (type == E4M3)
        return mx_sim_widen_e4m3((uint8_t)bits);
    return type == BF16 ? mx_sim_widen_bf16((uint16_t)bits) : mx_sim_widen_f16((uint16_t)bits);
}

/* 8-bit types put two neighbouring elements wherever the others have one. */
static int elements_per_half(int type) {
    return type == E4M3 ? 2 : 1;
}

static void gather_a(const mx_sim_thread *lanes, int first_operand, int type, mx_ptx_fragment *a) {
    int per_half = elements_per_half(type);
    for (int lane = 0; lane < MX_PTX_LANES; lane++)
        for (int i = 0; i < 8; i++) {
            position at = position_of(lane, i);
            uint64_t half = lanes[lane].in[first_operand + i / 2].bits >> (i % 2 * 16);
            for (int j = 0; j < per_half; j++)
                a->at[at.column * per_half + j][at.row] = widen(half >> 8 * j, type);
        }
}

/* One column of D += A B. */
static void accumulate(float d[ROWS], const mx_ptx_fragment *a, const uint16_t b[DEPTH], int type) {
    typedef float quad __attribute__((vector_size(16), aligned(4), may_alias));
    quad sums[4] = {0};
    int per_half = elements_per_half(type);
    for (int k = 0; k < DEPTH * per_half; k++) {
        const quad *column = (const quad *)a->at[k];
        float factor = widen(b[k / per_half] >> k % per_half * 8, type);
        sums[0] += column[0] * factor;
        sums[1] += column[1] * factor;
        sums[2] += column[2] * factor;
        sums[3] += column[3] * factor;
    }
    for (int i = 0; i < 4; i++)
        ((quad *)d)[i] += sums[i];
}

/* ---- ldmatrix and mma ----------------------------------------------------------------------- */

/* Each 8 lanes give the addresses of the rows of one tile. */
static void load_matrices(mx_sim_thread *thread) {
    mx_sim_thread *lanes = thread->warp->lanes;
    for (int tile = 0; tile < thread->site->result_count; tile++)
        for (int row = 0; row < 8; row++) {
            mx_sim_thread *giver = &lanes[tile * 8 + row];
            const uint32_t *pairs = mx_sim_shared(thread, giver->in[0].bits, 16, 16, MX_SIM_READ);
            for (int i = 0; i < 4; i++)
                lanes[row * 4 + i].out[tile].bits = pairs[i];
        }
}

/* m16n8k16. Operands: four registers of A, two of B, and four of C. */
static void multiply(mx_sim_thread *thread) {
    mx_sim_thread *lanes = thread->warp->lanes;
    int type = thread->site->model->variant;
    mx_ptx_fragment a;
    uint16_t b[8][DEPTH];
    float d[8][ROWS];
    gather_a(lanes, 0, type, &a);
    for (int lane = 0; lane < MX_PTX_LANES; lane++)
        for (int i = 0; i < 4; i++) {
            position at = position_of(lane, i);
            d[at.column][at.row] = lanes[lane].in[6 + i].real;
            b[lane / 4][lane % 4 * 2 + i % 2 + i / 2 * 8] =
                (uint16_t)(lanes[lane].in[4 + i / 2].bits >> (i % 2 * 16));
        }
    for (int column = 0; column < 8; column++)
        accumulate(d[column], &a, b[column], type);
    for (int lane = 0; lane < MX_PTX_LANES; lane++)
        for (int i = 0; i < 4; i++) {
            position at = position_of(lane, i);
            lanes[lane].out[i].real = d[at.column][at.row];
        }
}

const mx_sim_model mx_ptx_mma_models[] = {
    {"llvm.nvvm.ldmatrix.sync.aligned.m8n8.x2.b16.*", MX_SIM_FULL_WARP, .run = load_matrices},
    {"llvm.nvvm.ldmatrix.sync.aligned.m8n8.x4.b16.*", MX_SIM_FULL_WARP, .run = load_matrices},
    {"llvm.nvvm.mma.m16n8k16.row.col.bf16", MX_SIM_FULL_WARP, .run = multiply, BF16},
    {"llvm.nvvm.mma.m16n8k16.row.col.f32.f32", MX_SIM_FULL_WARP, .run = multiply, F16},
    {0},
};

/* ---- wgmma's accumulators ---------------------------------------------------------------------
 *
 * In the IR a wgmma returns its sums at once, but on the GPU they arrive later. So the model keeps
 * the sums, and returns tickets: signaling NaNs that name an accumulator, its version and one of
 * its registers. Another wgmma takes tickets as they are. A pin, which is empty inline assembly,
 * redeems those whose products have been waited for. Any other use sees a NaN. */

enum {
    REGISTER_BITS = 7,
    ACCUMULATOR_BITS = 6,
    VERSION_BITS = 8,
    TICKET_BITS = REGISTER_BITS + ACCUMULATOR_BITS + VERSION_BITS,
    TICKET_MARK = 0x7FA00000,
};

static bool is_ticket(mx_sim_value value) {
    return value.real_bits >> TICKET_BITS == TICKET_MARK >> TICKET_BITS;
}

/* The ticket for register 0. The others count up from it. */
static uint32_t first_ticket(const mx_ptx_warp *warp, const mx_ptx_accumulator *accumulator) {
    uint32_t version = accumulator->version % (1U << VERSION_BITS);
    uint32_t index = accumulator - warp->accumulators;
    return TICKET_MARK | (version << ACCUMULATOR_BITS | index) << REGISTER_BITS;
}

static mx_ptx_accumulator *accumulator_of(mx_ptx_warp *warp, mx_sim_value ticket) {
    return &warp->accumulators[(ticket.real_bits >> REGISTER_BITS) % MX_PTX_ACCUMULATORS];
}

/* Anything but the current ticket of a finished accumulator comes back as it is. */
static mx_sim_value redeem(mx_ptx_warp *warp, int lane, mx_sim_value value) {
    if (!is_ticket(value))
        return value;
    const mx_ptx_accumulator *accumulator = accumulator_of(warp, value);
    uint32_t i = value.real_bits - first_ticket(warp, accumulator);
    if (accumulator->pending > 0 || i >= (uint32_t)accumulator->width / 2)
        return value;
    position at = position_of(lane, (int)i);
    warp->registers_fenced = false;
    return (mx_sim_value){.real = accumulator->columns[at.column][at.row]};
}

static void pin(mx_sim_thread *thread) {
    mx_ptx_warp *warp = mx_ptx_warp_of(thread);
    for (int i = 0; i < thread->site->result_count; i++)
        thread->out[i] =
            thread->site->is_real[i] ? redeem(warp, thread->lane, thread->in[i]) : thread->in[i];
}

static bool is_pin(const char *text, const mx_sim_site *site) {
    (void)text;
    return site->result_count <= site->operand_count;
}

/* The accumulator of an earlier wgmma, if the operands are exactly its tickets. */
static mx_ptx_accumulator *continued_accumulator(mx_sim_thread *thread, int width) {
    mx_ptx_warp *warp = mx_ptx_warp_of(thread);
    mx_ptx_accumulator *accumulator = accumulator_of(warp, thread->in[0]);
    uint32_t first = first_ticket(warp, accumulator);
    bool same = accumulator->width == width;
    for (int lane = 0; lane < MX_PTX_LANES && same; lane++)
        for (int i = 0; i < width / 2; i++)
            same &= thread->warp->lanes[lane].in[i].real_bits == first + i;
    return same ? accumulator : NULL;
}

/* Nothing says when a kernel is done with an accumulator, so the stalest one makes way. */
static mx_ptx_accumulator *new_accumulator(mx_sim_thread *thread, int width) {
    mx_ptx_warp *warp = mx_ptx_warp_of(thread);
    if (!warp->registers_fenced)
        mx_sim_fault(thread, "a wgmma takes new accumulators with no wgmma.fence before it");
    mx_ptx_accumulator *stalest = &warp->accumulators[0];
    for (int i = 1; i < MX_PTX_ACCUMULATORS; i++)
        if (warp->accumulators[i].used_at < stalest->used_at)
            stalest = &warp->accumulators[i];
    void *columns =
        stalest->pending ? NULL : realloc(stalest->columns, sizeof(float[ROWS]) * width);
    if (!columns)
        mx_sim_fault(thread, "there is no room for another wgmma accumulator");
    *stalest = (mx_ptx_accumulator){columns, width, .version = stalest->version + 1};
    for (int lane = 0; lane < MX_PTX_LANES; lane++)
        for (int i = 0; i < width / 2; i++) {
            mx_sim_value value = thread->warp->lanes[lane].in[i];
            if (is_ticket(value))
                value = redeem(warp, lane, value);
            if (is_ticket(value))
                mx_sim_fault(thread, "a wgmma takes accumulators that another has in flight");
            position at = position_of(lane, i);
            stalest->columns[at.column][at.row] = value.real;
        }
    warp->registers_fenced = true;
    return stalest;
}

/* ---- wgmma ---------------------------------------------------------------------------------- */

/* A matrix descriptor, decoded for a K-major operand. */
typedef struct {
    uint32_t start;
    uint32_t swizzle;
    uint32_t row_bytes;   /* from one row to the next, within a group of 8 */
    uint32_t group_bytes; /* the "stride dimension byte offset" */
    uint32_t half_bytes;  /* from a row's first 16 bytes to its second */
} operand_layout;

static operand_layout decode_descriptor(uint64_t descriptor) {
    static const uint32_t swizzles[] = {0, 128, 64, 32};
    uint32_t swizzle = swizzles[descriptor >> 62];
    return (operand_layout){
        .start = (descriptor & 0x3FFF) << 4,
        .swizzle = swizzle,
        .row_bytes = swizzle ? swizzle : 16,
        .group_bytes = (descriptor >> 32 & 0x3FFF) << 4,
        .half_bytes = swizzle ? 16 : (descriptor >> 16 & 0x3FFF) << 4,
    };
}

static uint32_t address_in(const operand_layout *layout, uint32_t row, uint32_t half) {
    uint32_t offset = row / 8 * layout->group_bytes + row % 8 * layout->row_bytes;
    return mx_ptx_swizzle(layout->start + offset + half * layout->half_bytes, layout->swizzle);
}

void mx_ptx_start_async_read(mx_sim_thread *thread, uint32_t address) {
    const mx_ptx_block *block = mx_ptx_block_of(thread);
    const mx_sim_granule *granule = mx_sim_start_read(thread, address);
    if (granule->stored_at > block->proxy_fence_at[thread->warp->index / MX_PTX_WARPGROUP] &&
        granule->stored_at > block->threads[granule->stored_by].proxy_fence_at)
        mx_sim_fault(thread,
                     "a product reads what thread %d wrote, with no fence.proxy.async between",
                     granule->stored_by);
}

static void start_reading_b(mx_sim_thread *thread, uint64_t descriptor, int width) {
    const uint64_t modeled_fields = 0xC0003FFF3FFF3FFFU;
    operand_layout layout = decode_descriptor(descriptor);
    /* Row 0 must be the first of its swizzle pattern, unless a base offset says otherwise. */
    if (descriptor & ~modeled_fields ||
        (layout.swizzle && layout.start % (8 * layout.swizzle) + 32 > layout.swizzle))
        mx_sim_fault(thread,
                     "the descriptor 0x%llx is not aligned to its swizzle, or has stray bits",
                     (unsigned long long)descriptor);
    for (int i = 0; i < 2 * width; i++)
        mx_ptx_start_async_read(thread, address_in(&layout, i / 2, i % 2));
}

/* Each warp does its own 16 rows. Operands: the accumulators, four registers of A, and B. */
static void start_product(mx_sim_thread *thread) {
    mx_sim_thread *lanes = thread->warp->lanes;
    mx_ptx_warp *warp = mx_ptx_warp_of(thread);
    int registers = thread->site->result_count;
    uint64_t descriptor = thread->in[registers + 4].bits;
    for (int lane = 0; lane < MX_PTX_LANES; lane++)
        if (lanes[lane].in[registers + 4].bits != descriptor)
            mx_sim_fault(thread, "the lanes of a wgmma have different descriptors");
    mx_ptx_join_warpgroup(thread, descriptor);
    start_reading_b(thread, descriptor, 2 * registers);

    mx_ptx_accumulator *accumulator = continued_accumulator(thread, 2 * registers);
    if (!accumulator)
        accumulator = new_accumulator(thread, 2 * registers);
    accumulator->pending++;
    accumulator->version++;
    accumulator->used_at = ++warp->products_started;

    mx_ptx_product *product = MX_SIM_APPEND(thread, warp->products);
    product->b = descriptor;
    product->type = thread->site->model->variant;
    product->accumulator = accumulator;
    product->group = warp->product_groups;
    gather_a(lanes, registers, product->type, &product->a);
    uint32_t first = first_ticket(warp, accumulator);
    for (int lane = 0; lane < MX_PTX_LANES; lane++)
        for (int i = 0; i < registers; i++)
            lanes[lane].out[i].real_bits = first + i;
}

static void finish_product(mx_sim_block *block, const mx_ptx_product *product) {
    operand_layout layout = decode_descriptor(product->b);
    mx_ptx_accumulator *accumulator = product->accumulator;
    for (int column = 0; column < accumulator->width; column++) {
        uint16_t b[DEPTH];
        memcpy(b, mx_sim_finish_read(block, address_in(&layout, column, 0)), 16);
        memcpy(b + 8, mx_sim_finish_read(block, address_in(&layout, column, 1)), 16);
        accumulate(accumulator->columns[column], &product->a, b, product->type);
    }
    accumulator->pending--;
}

static void fence_registers(mx_sim_thread *thread) {
    mx_ptx_join_warpgroup(thread, 0);
    mx_ptx_warp_of(thread)->registers_fenced = true;
}

static void commit_products(mx_sim_thread *thread) {
    mx_ptx_join_warpgroup(thread, 0);
    mx_ptx_warp_of(thread)->product_groups++;
}

static void wait_for_products(mx_sim_thread *thread) {
    mx_ptx_warp *warp = mx_ptx_warp_of(thread);
    int64_t first_pending = warp->product_groups - (int64_t)thread->in[0].bits;
    mx_ptx_join_warpgroup(thread, 0);
    int count = 0;
    while (count < warp->products.count && warp->products.items[count].group < first_pending)
        finish_product(thread->block, &warp->products.items[count++]);
    MX_SIM_REMOVE(warp->products, 0, count);
}

/* Only this form is modeled: A in registers, D += A B, and B not transposed. Inputs are numbered
 * after the outputs, and the accumulators come first among them. */
static bool is_product(const char *text, const mx_sim_site *site, const char *shape_and_types,
                       const char *options) {
    int n = site->result_count;
    if (n < 4 || n > MAX_WIDTH / 2 || n % 4 != 0 || site->operand_count != n + 5)
        return false;
    char form[1024];
    int length = snprintf(form, sizeof form, "wgmma.mma_async.sync.aligned.m64n%d%s {$0", 2 * n,
                          shape_and_types);
    for (int i = 1; i < n; i++)
        length += snprintf(form + length, sizeof form - length, ",$%d", i);
    (void)snprintf(form + length, sizeof form - length, "}, {$%d, $%d, $%d, $%d}, $%d, %s;", 2 * n,
                   2 * n + 1, 2 * n + 2, 2 * n + 3, 2 * n + 4, options);
    return mx_sim_matches(form, text);
}

static bool is_bf16_product(const char *text, const mx_sim_site *site) {
    return is_product(text, site, "k16.f32.bf16.bf16", "1, 1, 1, 0");
}

static bool is_f16_product(const char *text, const mx_sim_site *site) {
    return is_product(text, site, "k16.f32.f16.f16", "1, 1, 1, 0");
}

static bool is_e4m3_product(const char *text, const mx_sim_site *site) {
    return is_product(text, site, "k32.f32.e4m3.e4m3", "1, 1, 1");
}

const mx_sim_model mx_ptx_wgmma_models[] = {
    {"", MX_SIM_THREAD, pin, 0, is_pin},
    {"wgmma.mma_async.*", MX_SIM_FULL_WARP, start_product, BF16, is_bf16_product},
    {"wgmma.mma_async.*", MX_SIM_FULL_WARP, start_product, F16, is_f16_product},
    {"wgmma.mma_async.*", MX_SIM_FULL_WARP, start_product, E4M3, is_e4m3_product},
    {"llvm.nvvm.wgmma.fence.sync.aligned", MX_SIM_FULL_WARP, .run = fence_registers},
    {"llvm.nvvm.wgmma.commit_group.sync.aligned", MX_SIM_FULL_WARP, .run = commit_products},
    {"llvm.nvvm.wgmma.wait_group.sync.aligned", MX_SIM_FULL_WARP, .run = wait_for_products},
    {0},
};
