/* NVIDIA's machines, and the models of their special registers, shuffles and register budgets. */
#include "simulator/nvidia.h"

#include <math.h>

#include "runtime/base/arithmetic.h"
#include "simulator/narrow_floats.h"

enum { REGISTER_FILE = 1 << 16, MIN_REGISTERS = 24, MAX_REGISTERS = 256, REGISTER_STEP = 8 };

void mx_ptx_do_nothing(mx_sim_thread *thread) {
    (void)thread;
}

void mx_ptx_join_warpgroup(mx_sim_thread *thread, uint64_t operand) {
    if ((thread->warp->index | (MX_PTX_WARPGROUP - 1)) >= thread->block->warp_count)
        mx_sim_fault(thread, "%s needs a whole warpgroup", thread->site->model->pattern);
    uint64_t *history = &mx_ptx_warp_of(thread)->warpgroup_history;
    *history = (*history ^ (uintptr_t)thread->site) * 0x100000001B3U + operand;
}

/* One thread speaks for its block. */
static void pdl_launch_dependents(mx_sim_thread *thread) {
    if (!thread->follows_previous)
        mx_sim_fault(thread,
                     "it admits its successor before it has waited for the previous launch");
    mx_ptx_block_of(thread)->has_launched_dependents = true;
}

static void pdl_wait(mx_sim_thread *thread) {
    thread->follows_previous = true;
    thread->block->grid->has_waited = true;
}

/* To nearest even, saturating. */
static uint64_t nearest_e4m3(float number) {
    uint64_t code = 0;
    for (; code < 0x7E; code++) {
        float middle = (mx_sim_widen_e4m3(code) + mx_sim_widen_e4m3(code + 1)) / 2;
        if (fabsf(number) < middle || (fabsf(number) == middle && code % 2 == 0))
            break;
    }
    return isnan(number) ? 0x7F : code | (signbit(number) ? 0x80 : 0);
}

static void convert_to_e4m3(mx_sim_thread *thread) {
    thread->out[0].bits = nearest_e4m3(thread->in[0].real) << 8 | nearest_e4m3(thread->in[1].real);
}

/* A selector's top bit asks for the chosen byte's sign, eight times. */
static void permute_bytes(mx_sim_thread *thread) {
    uint64_t bytes = (uint32_t)thread->in[0].bits | thread->in[1].bits << 32;
    thread->out[0].bits = 0;
    for (int i = 0; i < 4; i++) {
        uint64_t selector = thread->in[2].bits >> 4 * i;
        uint64_t byte = bytes >> (selector & 7) * 8 & 0xFF;
        thread->out[0].bits |= (selector & 8 ? (byte >> 7) * 0xFF : byte) << 8 * i;
    }
}

static void add_dot_product(mx_sim_thread *thread) {
    uint32_t sum = thread->in[2].bits;
    for (int shift = 0; shift < 32; shift += 8)
        sum += (uint8_t)(thread->in[0].bits >> shift) * (int8_t)(thread->in[1].bits >> shift);
    thread->out[0].bits = sum;
}

/* Operands: members, value, lane, and (segment mask << 8 | last lane). */
static void shuffle(mx_sim_thread *thread) {
    mx_sim_thread *lanes = thread->warp->lanes;
    for (uint32_t lane = 0; lane < MX_PTX_LANES; lane++) {
        const mx_sim_value *in = lanes[lane].in;
        if (in[0].bits != UINT32_MAX)
            mx_sim_fault(&lanes[lane], "only shuffles of the whole warp are modeled");
        uint32_t selector = in[2].bits & 31;
        uint32_t segment = in[3].bits >> 8 & 31;
        uint32_t last = (lane & segment) | (in[3].bits & 31 & ~segment);
        uint32_t source = (lane & segment) | (selector & ~segment);
        lanes[lane].out[0] = lanes[source <= last ? source : lane].in[1];
    }
}

static void elect(mx_sim_thread *thread) {
    enum { ELECTED = 13 }; /* the manual does not say which */
    for (int lane = 0; lane < MX_PTX_LANES; lane++)
        thread->warp->lanes[lane].out[0].bits = lane == ELECTED;
}

enum { DECREASE, INCREASE };

static void set_register_count(mx_sim_thread *thread) {
    mx_ptx_block *block = mx_ptx_block_of(thread);
    mx_ptx_warp *warp = mx_ptx_warp_of(thread);
    int wanted = (int)thread->in[0].bits;
    int held = warp->registers ? warp->registers : thread->block->grid->kernel->bounds.registers;
    mx_ptx_join_warpgroup(thread, wanted);
    if (held == 0)
        mx_sim_fault(thread, "setmaxnreg needs a kernel that bounds its threads or its registers");
    if (wanted < MIN_REGISTERS || wanted > MAX_REGISTERS || wanted % REGISTER_STEP != 0 ||
        (thread->site->model->variant == INCREASE ? wanted < held : wanted > held))
        mx_sim_fault(thread, "%s cannot go from %d registers to %d", thread->site->model->pattern,
                     held, wanted);
    while (block->spare_registers < wanted - held)
        mx_sim_sleep(thread, &block->register_waiters, "registers that no warp has given up");
    block->spare_registers -= wanted - held;
    warp->registers = wanted;
    mx_sim_wake_all(&block->register_waiters);
}

static const mx_sim_model thread_models[] = {
    {"llvm.nvvm.read.ptx.sreg.tid.x", .run = mx_sim_read_thread_index},
    {"llvm.nvvm.read.ptx.sreg.ctaid.x", .run = mx_sim_read_block_index},
    {"llvm.nvvm.ex2.approx.ftz.f32", .run = mx_sim_approximate, MX_SIM_POWER_OF_TWO},
    {"llvm.nvvm.rcp.approx.ftz.f", .run = mx_sim_approximate, MX_SIM_RECIPROCAL},
    {"llvm.nvvm.sqrt.approx.ftz.f", .run = mx_sim_approximate, MX_SIM_SQUARE_ROOT},
    {"llvm.nvvm.ff.to.e4m3x2.rn", .run = convert_to_e4m3},
    {"llvm.nvvm.prefetch.global.L2", .run = mx_ptx_do_nothing},
    {"llvm.nvvm.prmt", .run = permute_bytes},
    {"llvm.nvvm.idp4a.u.s", .run = add_dot_product},
    {"llvm.nvvm.shfl.sync.idx.*", MX_SIM_FULL_WARP, .run = shuffle},
    {"elect.sync _|$0, -1;", MX_SIM_FULL_WARP, .run = elect},
    {"llvm.nvvm.setmaxnreg.dec.*", MX_SIM_FULL_WARP, .run = set_register_count, DECREASE},
    {"llvm.nvvm.setmaxnreg.inc.*", MX_SIM_FULL_WARP, .run = set_register_count, INCREASE},
    {"llvm.nvvm.griddepcontrol.wait", .run = pdl_wait},
    {"llvm.nvvm.griddepcontrol.launch.dependents", .run = pdl_launch_dependents},
    {0},
};

/* 0 if the kernel has no such attribute. */
static int read_attribute(LLVMValueRef kernel, const char *name) {
    return (int)strtol(mx_sim_attribute(kernel, name), NULL, 10);
}

/* A kernel that uses setmaxnreg starts with as many registers as its bounds allow. */
static mx_sim_bounds read_bounds(LLVMValueRef kernel) {
    int threads =
        (int)mx_max(read_attribute(kernel, "nvvm.maxntid"), read_attribute(kernel, "nvvm.reqntid"));
    int64_t registers = read_attribute(kernel, "nvvm.maxnreg");
    if (registers == 0 && threads > 0) {
        int64_t blocks = mx_max(read_attribute(kernel, "nvvm.minctasm"), 1);
        /* Each of the four schedulers has a quarter of the file, and the fullest one decides. */
        int64_t warps = mx_round_up(blocks * mx_ceil_div(threads, MX_PTX_LANES), 4);
        int64_t resident = warps * MX_PTX_LANES;
        registers = mx_min(REGISTER_FILE / resident / REGISTER_STEP * REGISTER_STEP, MAX_REGISTERS);
    }
    return (mx_sim_bounds){.max_threads = threads,
                           .registers = (int)registers,
                           .cluster_blocks = read_attribute(kernel, "nvvm.cluster_dim")};
}

static bool advance(mx_sim_block *block) {
    return mx_ptx_open_barrier(block) || mx_ptx_open_cluster_barrier(block) ||
           mx_ptx_land_copy(block) || mx_ptx_finish_tensor_operations(block);
}

static const char *check_exit(mx_sim_block *block) {
    const mx_ptx_block *state = block->state;
    for (int i = 0; i < state->signals.count; i++)
        if (state->signals.items[i].kind != MX_PTX_THREAD_COPIES)
            return "it exited with a bulk copy in flight";
    for (int i = 0; i < block->warp_count; i++)
        if (state->warps[i].warpgroup_history !=
            state->warps[i - i % MX_PTX_WARPGROUP].warpgroup_history)
            return "a warpgroup has diverged: its warps ran different wgmma or setmaxnreg";
    return mx_ptx_check_tensor_memory(state->tensor_memory);
}

static void clean_up(mx_sim_block *block) {
    mx_ptx_block *state = block->state;
    free(state->signals.items);
    mx_ptx_free_tensor_memory(state->tensor_memory);
    for (int i = 0; i < block->grid->launch->threads; i++)
        free(state->threads[i].copies.items);
    for (int i = 0; i < block->warp_count; i++) {
        free(state->warps[i].products.items);
        for (int j = 0; j < MX_PTX_ACCUMULATORS; j++)
            free(state->warps[i].accumulators[j].columns);
    }
}

/* The system keeps the first KiB of shared memory. */
#define NVIDIA_MACHINE(name, ...)                                                                  \
    {                                                                                              \
        .target = (name),                                                                          \
        .architecture = "nvptx64-*",                                                               \
        .warp_lanes = MX_PTX_LANES,                                                                \
        .shared_base = 1024,                                                                       \
        .tables = (const mx_sim_model *const[]){thread_models, mx_ptx_barrier_models,              \
                                                mx_ptx_copy_models, __VA_ARGS__, NULL},            \
        .read_bounds = read_bounds,                                                                \
        .check_launch = mx_ptx_check_tensor_maps,                                                  \
        .state_bytes = sizeof(mx_ptx_block),                                                       \
        .clean_up = clean_up,                                                                      \
        .advance = advance,                                                                        \
        .check_exit = check_exit,                                                                  \
    }

const mx_sim_machine mx_sim_hopper =
    NVIDIA_MACHINE("sm_90a", mx_ptx_mma_models, mx_ptx_wgmma_models, mx_ptx_cluster_models);
const mx_sim_machine mx_sim_blackwell_10 =
    NVIDIA_MACHINE("sm_1*", mx_ptx_mma_models, mx_ptx_widening_models, mx_ptx_tensor_memory_models);
const mx_sim_machine mx_sim_blackwell_12 =
    NVIDIA_MACHINE("sm_12*", mx_ptx_mma_models, mx_ptx_widening_models, mx_ptx_scaled_mma_models);
const mx_sim_machine mx_sim_nvidia = NVIDIA_MACHINE("sm_*", mx_ptx_mma_models);
