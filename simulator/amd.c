/* AMD's CDNA machines, modeled after the "Instruction Set Architecture" manuals of CDNA3 and
 * CDNA4. */
#include <math.h>
#include <stdlib.h>

#include "runtime/base/status.h"
#include "simulator/access.h"
#include "simulator/list.h"
#include "simulator/narrow_floats.h"

enum { LANES = 64 };

/* A lane's part of a load to LDS. */
typedef struct {
    const void *source;
    uint32_t destination;
    uint32_t bytes;
} lds_load;

typedef struct {
    int arrived; /* waves, at the workgroup's one barrier */
    mx_sim_queue waiters;
    MX_SIM_LIST(lds_load) loads[MX_SIM_MAX_THREADS]; /* under way, the oldest first */
} workgroup;

/* The lanes of a wave run in step, which here they do only by meeting. */
static void meet(mx_sim_thread *thread) {
    (void)thread;
}

static void read_first_lane(mx_sim_thread *thread) {
    mx_sim_thread *lanes = thread->warp->lanes;
    for (int lane = 0; lane < LANES; lane++)
        lanes[lane].out[0] = lanes[0].in[0];
}

/* Waves that have ended count as having arrived. */
static bool open_barrier(mx_sim_block *block) {
    workgroup *group = block->state;
    int expected = 0;
    for (int i = 0; i < block->warp_count; i++)
        expected += block->warps[i].live != 0;
    if (group->arrived == 0 || group->arrived < expected)
        return false;
    group->arrived = 0;
    mx_sim_wake_all(&group->waiters);
    return true;
}

static void wait_at_barrier(mx_sim_thread *thread) {
    workgroup *group = thread->block->state;
    group->arrived++;
    if (open_barrier(thread->block))
        mx_sim_yield(thread); /* or the last to arrive would always be the first to leave */
    else
        mx_sim_sleep(thread, &group->waiters, "other waves at a barrier");
}

enum { BF16, F16, F32, TYPES };
enum { SIDE = 16, ITEMS = 4 };

/* Four 16-bit items come in one operand, and eight in an operand each. */
static uint16_t item_of(const mx_sim_value *in, int items, int matrix, int j) {
    return (uint16_t)(items == 4 ? in[matrix].bits >> 16 * j : in[matrix * items + j].bits);
}

/* 16x16x16 and 16x16x32. Operands: A, B, four of C, and three modifiers. Lane l has row l % 16 of A
 * and that column of B and D. With n items of A and of B, its item j is at k = n (l / 16) + j; and
 * its item j of D is in row 4 (l / 16) + j. */
static void multiply_halves(mx_sim_thread *thread) {
    enum { MOST_DEPTH = 32 };
    mx_sim_thread *lanes = thread->warp->lanes;
    int c = thread->site->operand_count - ITEMS - 3;
    int items = c == 2 ? 4 : c / 2;
    const mx_sim_value *modifiers = &thread->in[c + ITEMS];
    if (modifiers[0].bits || modifiers[1].bits || modifiers[2].bits)
        mx_sim_fault(thread, "the broadcasts of an MFMA are not modeled");
    float (*widen)(uint16_t) =
        thread->site->model->variant == BF16 ? mx_sim_widen_bf16 : mx_sim_widen_f16;
    float a[MOST_DEPTH][SIDE] = {0}; /* [k][row] */
    float b[MOST_DEPTH][SIDE] = {0}; /* [k][column] */
    for (int lane = 0; lane < LANES; lane++)
        for (int j = 0; j < items; j++) {
            int k = items * (lane / SIDE) + j;
            a[k][lane % SIDE] = widen(item_of(lanes[lane].in, items, 0, j));
            b[k][lane % SIDE] = widen(item_of(lanes[lane].in, items, 1, j));
        }
    for (int lane = 0; lane < LANES; lane++) {
        float sums[ITEMS] = {0};
        for (int k = 0; k < items * LANES / SIDE; k++)
            for (int j = 0; j < ITEMS; j++)
                sums[j] += a[k][ITEMS * (lane / SIDE) + j] * b[k][lane % SIDE];
        for (int j = 0; j < ITEMS; j++)
            lanes[lane].out[j].real = lanes[lane].in[c + j].real + sums[j];
    }
}

/* ---- CDNA4's scaled product ----------------------------------------------------------------- */

enum { SCALED_DEPTH = 128, SCALE_SPAN = 32 };
enum { E4M3, E5M2, E2M3, E3M2, E2M1 };

static const struct {
    int bits;
    int mantissa_bits;
    int bias;
} formats[] = {{8, 3, 7}, {8, 2, 15}, {6, 3, 1}, {6, 2, 3}, {4, 1, 1}};

static double widen_code(uint64_t format, unsigned code) {
    if (format == E4M3)
        return mx_sim_widen_e4m3((uint8_t)code);
    if (format == E5M2)
        return mx_sim_widen_f16((uint16_t)(code << 8));
    int mantissa_bits = formats[format].mantissa_bits;
    unsigned sign = 1U << (formats[format].bits - 1);
    int field = (int)((code & (sign - 1)) >> mantissa_bits);
    unsigned significand = code % (1U << mantissa_bits) + (field ? 1U << mantissa_bits : 0);
    double size = ldexp(significand, (field ? field : 1) - formats[format].bias - mantissa_bits);
    return code & sign ? -size : size;
}

/* Codes are packed from bit 0 of the first word up, with no padding. */
static unsigned code_at(const mx_sim_value words[], int bits, int index) {
    const mx_sim_value *word = &words[index * bits / 32];
    uint64_t both = (uint32_t)word[0].bits | word[1].bits << 32;
    return both >> index * bits % 32 & ((1U << bits) - 1);
}

/* Lane l has row l % 16, and is of group g = l / 16. Its 32 codes are at k = 32 g + j, except that
 * those of 8 bits come in two halves, at 16 g + j and 64 k later. It gives the scale of block g. */
static void gather_scaled(const mx_sim_thread *lanes, int first_word, uint64_t format, int select,
                          double matrix[SIDE][SCALED_DEPTH]) {
    int bits = formats[format].bits;
    for (int lane = 0; lane < LANES; lane++)
        for (int j = 0; j < SCALE_SPAN; j++) {
            unsigned code = code_at(&lanes[lane].in[first_word], bits, j);
            int group = lane / SIDE;
            int k = bits == 8 ? 16 * group + j % 16 + j / 16 * 64 : SCALE_SPAN * group + j;
            const mx_sim_value *giver = &lanes[lane % SIDE + k / SCALE_SPAN * SIDE].in[select];
            int scale = (uint8_t)(giver[1].bits >> 8 * giver[0].bits);
            matrix[lane % SIDE][k] =
                scale == 0xFF ? NAN : ldexp(widen_code(format, code), scale - 127);
        }
}

/* Operands: the words of A and of B, four of C, their two formats, and for each of them which byte
 * of a word is its scale, and that word. */
static void multiply_scaled(mx_sim_thread *thread) {
    mx_sim_thread *lanes = thread->warp->lanes;
    int c = thread->site->operand_count - 10;
    uint64_t a_format = thread->in[c + 4].bits;
    uint64_t b_format = thread->in[c + 5].bits;
    if (a_format > 4 || b_format > 4 || formats[a_format].bits + formats[b_format].bits != c)
        mx_sim_fault(thread, "the operands of a scaled MFMA do not have their formats' sizes");
    double a[SIDE][SCALED_DEPTH];
    double b[SIDE][SCALED_DEPTH];
    gather_scaled(lanes, 0, a_format, c + 6, a);
    gather_scaled(lanes, formats[a_format].bits, b_format, c + 8, b);
    for (int lane = 0; lane < LANES; lane++)
        for (int j = 0; j < ITEMS; j++) {
            double sum = lanes[lane].in[c + j].real;
            for (int k = 0; k < SCALED_DEPTH; k++)
                sum += a[ITEMS * (lane / SIDE) + j][k] * b[lane % SIDE][k];
            lanes[lane].out[j].real = (float)sum;
        }
}

/* ---- CDNA4's conversions -------------------------------------------------------------------- */

static const struct {
    int bits;
    int mantissa_bits;
    int bias;
} types[] = {[BF16] = {16, 7, 127}, [F16] = {16, 10, 15}, [F32] = {32, 23, 127}};

/* How they round, overflow and underflow is not modeled: what is no normal number becomes a NaN. */
static uint64_t encode_exactly(double number, int type) {
    uint64_t sign = (uint64_t)1 << (types[type].bits - 1);
    uint64_t zero = signbit(number) ? sign : 0;
    if (number == 0)
        return zero;
    int exponent = ilogb(number);
    if (!isfinite(number) || exponent < 1 - types[type].bias || exponent > types[type].bias)
        return sign - 1;
    uint64_t significand = (uint64_t)ldexp(fabs(number), types[type].mantissa_bits - exponent);
    uint64_t field_before = (uint64_t)exponent + types[type].bias - 1;
    return zero | ((field_before << types[type].mantissa_bits) + significand);
}

/* Operands: a word of codes, an f32 of which only the exponent field counts, and which of the
 * word's pairs to take. */
static void convert_scaled(mx_sim_thread *thread) {
    int format = thread->site->model->variant / TYPES;
    int type = thread->site->model->variant % TYPES;
    int bits = formats[format].bits;
    int scale = (uint8_t)(thread->in[1].real_bits >> 23);
    thread->out[0].bits = 0;
    for (int half = 0; half < 2; half++) {
        uint64_t code = thread->in[0].bits >> (2 * thread->in[2].bits + half) * bits;
        double number = widen_code(format, code & ((1U << bits) - 1));
        number = scale == 0xFF ? NAN : ldexp(number, scale - 127);
        thread->out[0].bits |= encode_exactly(number, type) << half * types[type].bits;
    }
}

/* Operands: six words with 32 codes, and a scale as above. */
static void convert_32_scaled(mx_sim_thread *thread) {
    enum { BITS = 6, WORDS = 6 };
    int format = thread->site->model->variant / TYPES;
    int type = thread->site->model->variant % TYPES;
    int scale = (uint8_t)(thread->in[WORDS].real_bits >> 23);
    for (int i = 0; i < 32; i++) {
        double number = widen_code(format, code_at(thread->in, BITS, i));
        thread->out[i].bits =
            encode_exactly(scale == 0xFF ? NAN : ldexp(number, scale - 127), type);
    }
}

/* ---- Loads to LDS --------------------------------------------------------------------------- */

/* Lane l's bytes go to the wave's address plus l times their size, and land only when a wait asks
 * for them. The wave's counter also counts its ordinary accesses, and the loads in which this lane
 * took no part. Leaving those out can only make a load land later. */
static void start_lds_load(mx_sim_thread *thread, uint64_t source, const mx_sim_value *to_and_size,
                           uint64_t offset) {
    workgroup *group = thread->block->state;
    lds_load load = {.bytes = (uint32_t)to_and_size[1].bits};
    if (load.bytes != 16 || offset)
        mx_sim_fault(thread, "only loads to LDS of 16 bytes and no immediate offset are modeled");
    load.source = mx_sim_global(thread, source, load.bytes, 4, MX_SIM_READ);
    load.destination = (uint32_t)to_and_size[0].bits + thread->lane * load.bytes;
    mx_sim_start_copy(thread, load.destination, load.bytes, load.bytes);
    *MX_SIM_APPEND(thread, group->loads[thread->index]) = load;
}

/* Operands: source, destination, size, immediate offset and cache policy. */
static void load_global_to_lds(mx_sim_thread *thread) {
    start_lds_load(thread, thread->in[0].bits, &thread->in[1], thread->in[3].bits);
}

/* Operands: a descriptor's four words, destination, size, the lane's offset, the wave's, an
 * immediate one, and cache policy. The descriptor has the base in bits 0 to 47, then a stride and
 * swizzles; the count of bytes in its third word; and a data format in bits 111 to 114. */
static void load_buffer_to_lds(mx_sim_thread *thread) {
    const mx_sim_value *in = thread->in;
    uint64_t base = in[0].bits | in[1].bits << 32;
    if (base >> 48 || !(in[3].bits >> 15 & 15) || in[3].bits >> 19)
        mx_sim_fault(thread, "only raw buffers, with a data format, are modeled");
    if (in[6].bits + in[5].bits > in[2].bits)
        mx_sim_fault(thread, "a load to LDS passes the end of its buffer");
    start_lds_load(thread, base + in[6].bits + in[7].bits, &in[4], in[8].bits);
}

/* vmcnt is in bits 0 to 3 and 14 to 15 of the operand. */
static void wait_for_counters(mx_sim_thread *thread) {
    workgroup *group = thread->block->state;
    int vmcnt = (int)((thread->in[0].bits & 15) | (thread->in[0].bits >> 14 & 3) << 4);
    int landing = group->loads[thread->index].count - vmcnt;
    for (int i = 0; i < landing; i++) {
        const lds_load *load = &group->loads[thread->index].items[i];
        memcpy(thread->block->shared + load->destination, load->source, load->bytes);
        mx_sim_finish_copy(thread->block, load->destination, load->bytes, thread);
    }
    if (landing > 0)
        MX_SIM_REMOVE(group->loads[thread->index], 0, landing);
}

/* The next workgroup would get this one's LDS. */
static const char *check_exit(mx_sim_block *block) {
    const workgroup *group = block->state;
    for (int i = 0; i < block->warp_count * LANES; i++)
        if (group->loads[i].count)
            return "it ends with a load to LDS in flight";
    return NULL;
}

static void clean_up(mx_sim_block *block) {
    workgroup *group = block->state;
    for (int i = 0; i < block->warp_count * LANES; i++)
        free(group->loads[i].items);
}

static const mx_sim_model cdna4_models[] = {
    {"llvm.amdgcn.mfma.f32.16x16x32.bf16", MX_SIM_FULL_WARP, .run = multiply_halves, BF16},
    {"llvm.amdgcn.mfma.f32.16x16x32.f16", MX_SIM_FULL_WARP, .run = multiply_halves, F16},
    {"llvm.amdgcn.cvt.scalef32.pk.bf16.fp4", .run = convert_scaled, TYPES * E2M1 + BF16},
    {"llvm.amdgcn.cvt.scalef32.pk.f16.fp4", .run = convert_scaled, TYPES * E2M1 + F16},
    {"llvm.amdgcn.cvt.scalef32.pk.f32.fp4", .run = convert_scaled, TYPES * E2M1 + F32},
    {"llvm.amdgcn.cvt.scalef32.pk.bf16.fp8", .run = convert_scaled, TYPES * E4M3 + BF16},
    {"llvm.amdgcn.cvt.scalef32.pk.bf16.bf8", .run = convert_scaled, TYPES * E5M2 + BF16},
    {"llvm.amdgcn.cvt.scalef32.pk32.f16.fp6", .run = convert_32_scaled, TYPES * E2M3 + F16},
    {"llvm.amdgcn.cvt.scalef32.pk32.f16.bf6", .run = convert_32_scaled, TYPES * E3M2 + F16},
    {"llvm.amdgcn.cvt.scalef32.pk32.f32.fp6", .run = convert_32_scaled, TYPES * E2M3 + F32},
    {"llvm.amdgcn.cvt.scalef32.pk32.f32.bf6", .run = convert_32_scaled, TYPES * E3M2 + F32},
    {"llvm.amdgcn.global.load.lds", .run = load_global_to_lds},
    {"llvm.amdgcn.raw.buffer.load.lds", .run = load_buffer_to_lds},
    {"llvm.amdgcn.sched.barrier", .run = meet},
    {"llvm.amdgcn.s.waitcnt", .run = wait_for_counters},
    {"llvm.amdgcn.mfma.scale.f32.16x16x128.f8f6f4.*", MX_SIM_FULL_WARP, .run = multiply_scaled},
    {0},
};

/* ---- The machines --------------------------------------------------------------------------- */

static const mx_sim_model models[] = {
    {"llvm.amdgcn.workitem.id.x", .run = mx_sim_read_thread_index},
    {"llvm.amdgcn.workgroup.id.x", .run = mx_sim_read_block_index},
    {"llvm.amdgcn.exp2.f32", .run = mx_sim_approximate, MX_SIM_POWER_OF_TWO},
    {"llvm.amdgcn.rcp.f32", .run = mx_sim_approximate, MX_SIM_RECIPROCAL},
    {"llvm.amdgcn.sqrt.f32", .run = mx_sim_approximate, MX_SIM_SQUARE_ROOT},
    {"llvm.amdgcn.wave.barrier", MX_SIM_WARP, .run = meet},
    {"llvm.amdgcn.s.barrier", MX_SIM_WARP, .run = wait_at_barrier},
    {"llvm.amdgcn.readfirstlane.*", MX_SIM_FULL_WARP, .run = read_first_lane},
    {"llvm.amdgcn.mfma.f32.16x16x16bf16.1k", MX_SIM_FULL_WARP, .run = multiply_halves, BF16},
    {"llvm.amdgcn.mfma.f32.16x16x16f16", MX_SIM_FULL_WARP, .run = multiply_halves, F16},
    {0},
};

/* The attribute reads "fewest,most". */
static mx_sim_bounds read_bounds(LLVMValueRef kernel) {
    const char *sizes = mx_sim_attribute(kernel, "amdgpu-flat-work-group-size");
    const char *comma = strchr(sizes, ',');
    return (mx_sim_bounds){.max_threads = comma ? (int)strtol(comma + 1, NULL, 10) : 0};
}

static mxjit_status check_launch(const mx_launch *launch) {
    if (launch->tensor_map_count || launch->overlap)
        return MX_FAIL(MXJIT_DEVICE_FAILED, "CDNA has no tensor maps and no overlapping launches");
    return MXJIT_OK;
}

#define CDNA_MACHINE(name, ...)                                                                    \
    {                                                                                              \
        .target = (name),                                                                          \
        .architecture = "amdgcn-*",                                                                \
        .warp_lanes = LANES,                                                                       \
        .tables = (const mx_sim_model *const[]){__VA_ARGS__, NULL},                                \
        .read_bounds = read_bounds,                                                                \
        .check_launch = check_launch,                                                              \
        .state_bytes = sizeof(workgroup),                                                          \
        .clean_up = clean_up,                                                                      \
        .check_exit = check_exit,                                                                  \
        .advance = open_barrier,                                                                   \
    }

const mx_sim_machine mx_sim_cdna3 = CDNA_MACHINE("gfx942", models);
const mx_sim_machine mx_sim_cdna4 = CDNA_MACHINE("gfx950", models, cdna4_models);
