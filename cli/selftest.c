/* mxjit selftest: checks and times every op on this device, and prints a report to send us. */
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "cli/commands.h"
#include "cli/common/console.h"
#include "cli/common/device.h"
#include "mxjit_workload.h"
#include "runtime/base/arithmetic.h"
#include "runtime/base/status.h"
#include "runtime/problem/casts.h"
#include "runtime/workload/burst.h"

typedef struct {
    cli_device_settings device;
    const char *only;
    bool json;
} selftest_settings;

#define FIELD(name) offsetof(selftest_settings, name)

static const cli_option options[] = {
    {"--only", "TEXT", cli_parse_text, FIELD(only), .help = "the cases whose name has this in it"},
    {"--json", NULL, cli_parse_flag, FIELD(json), .help = "report as one JSON object"},
    {0},
};

typedef struct {
    const char *name;
    int64_t m;
    mxjit_problem problem;
} test;

#define LAYER(format) .weights = (format), .n = 4096, .k = 4096
#define EXPERTS(kind, format) .op = (kind), .weights = (format), .n = 1024, .k = 2048, .groups = 8
#define SCALED .global_scale = MXJIT_GLOBAL_SCALE_TENSOR
#define TRAINING .quantize_flags = (MXJIT_QUANTIZE_COLUMNWISE | MXJIT_QUANTIZE_HADAMARD)

/* A cast is timed on a matrix that no GPU's caches hold. */
enum { CAST_ROWS = 32768, CAST_COLUMNS = 8192 };

static const test tests[] = {
    {"gemm mxfp4", 1, {LAYER(MXJIT_MXFP4)}},
    {"gemm mxfp4", 32, {LAYER(MXJIT_MXFP4)}},
    {"gemm mxfp4", 256, {LAYER(MXJIT_MXFP4)}},
    {"gemm mxfp4", 8192, {LAYER(MXJIT_MXFP4)}},
    {"gemm nvfp4 f16", 16, {LAYER(MXJIT_NVFP4), .x = MXJIT_F16, .bias = MXJIT_F16, SCALED}},
    {"gemm mxfp6_e2m3", 64, {LAYER(MXJIT_MXFP6_E2M3)}},
    {"gemm mxfp6_e3m2 f16", 64, {LAYER(MXJIT_MXFP6_E3M2), .x = MXJIT_F16}},
    {"gemm mxfp8_e4m3", 64, {LAYER(MXJIT_MXFP8_E4M3), .y = MXJIT_F32}},
    {"gemm mxfp8_e5m2 unaligned", 64, {LAYER(MXJIT_MXFP8_E5M2), .flags = MXJIT_PROBLEM_UNALIGNED}},
    {"gemm mxfp4 by mxfp4", 256, {LAYER(MXJIT_MXFP4), .acts = MXJIT_MXFP4}},
    {"gemm mxfp4 by mxfp8_e4m3", 16, {LAYER(MXJIT_MXFP4), .acts = MXJIT_MXFP8_E4M3}},
    {"gemm mxfp8_e5m2 by mxfp6_e3m2", 64, {LAYER(MXJIT_MXFP8_E5M2), .acts = MXJIT_MXFP6_E3M2}},
    {"gemm nvfp4 by nvfp4", 256, {LAYER(MXJIT_NVFP4), .acts = MXJIT_NVFP4, SCALED}},
    {"bmm mxfp4", 16, {.op = MXJIT_BMM, .weights = MXJIT_MXFP4, .n = 512, .k = 128, .groups = 128}},
    {"grouped mxfp4", 512, {EXPERTS(MXJIT_GROUPED, MXJIT_MXFP4)}},
    {"masked nvfp4", 32, {EXPERTS(MXJIT_MASKED, MXJIT_NVFP4), SCALED}},
    {"moe mxfp4", 4, {EXPERTS(MXJIT_MOE, MXJIT_MXFP4), .top_k = 2}},
    {"moe mxfp4", 512, {EXPERTS(MXJIT_MOE, MXJIT_MXFP4), .top_k = 2}},
    {"moe mxfp4 by mxfp8_e4m3",
     512,
     {EXPERTS(MXJIT_MOE, MXJIT_MXFP4), .top_k = 2, .acts = MXJIT_MXFP8_E4M3}},
    {"quantize nvfp4", CAST_ROWS, {.op = MXJIT_QUANTIZE, .x = MXJIT_BF16, .acts = MXJIT_NVFP4}},
    {"quantize mxfp4 for training",
     CAST_ROWS,
     {.op = MXJIT_QUANTIZE, .x = MXJIT_BF16, .acts = MXJIT_MXFP4, TRAINING}},
    {"dequantize mxfp6_e2m3",
     CAST_ROWS,
     {.op = MXJIT_DEQUANTIZE, .x = MXJIT_MXFP6_E2M3, .y = MXJIT_F16}},
};

/* The simulator gets as much as it can do in a second or so. */
static test sized_for(const test *t, bool simulated) {
    test sized = *t;
    if (simulated) {
        sized.m = mx_min(t->m, 20 + mx_min(t->m / 256, 50));
        sized.problem.n = mx_min(t->problem.n, 128);
        sized.problem.k = mx_min(t->problem.k, 256);
        sized.problem.groups = (int32_t)mx_min(t->problem.groups, 3);
    }
    sized.problem.size = sizeof sized.problem;
    sized.problem.min_m = sized.problem.max_m = sized.m;
    return sized;
}

static mxjit_status check_and_time(const mxjit_plan *plan, int64_t m, double *microseconds) {
    mxjit_workload *workload;
    mxjit_status status = mxjit_workload_create(plan, m, &workload);
    if (status == MXJIT_OK)
        status = mxjit_workload_check(workload, plan, m, NULL);
    if (status == MXJIT_OK && microseconds)
        status = mxjit_workload_time(workload, plan, m, microseconds);
    mxjit_workload_destroy(workload);
    return status;
}

#define DRIVER(device, entry, ...) (device)->driver->entry((device)->self, __VA_ARGS__)

/* Each part has room for a byte of every element, and the 16-bit values take two. */
enum { VALUES, CODES = 2, SCALES, COLUMN_CODES, COLUMN_SCALES, PARTS };
static const size_t part_bytes = (size_t)CAST_ROWS * CAST_COLUMNS;

static mxjit_status launch_cast(const mxjit_plan *plan, const mxjit_problem *problem, char *memory,
                                void *stream) {
#define OPERANDS                                                                                   \
    .size = sizeof args, .stream = stream, .rows = CAST_ROWS, .columns = CAST_COLUMNS,             \
    .values = memory + VALUES * part_bytes, .codes = memory + CODES * part_bytes,                  \
    .scales = memory + SCALES * part_bytes
    if (problem->op == MXJIT_DEQUANTIZE) {
        mxjit_dequantize_args args = {OPERANDS, .format = problem->x, .values_type = problem->y};
        return mxjit_dequantize(plan, &args);
    }
    mxjit_quantize_args args = {OPERANDS, .format = problem->acts, .values_type = problem->x,
                                .flags = problem->quantize_flags};
    if (args.flags & MXJIT_QUANTIZE_COLUMNWISE) {
        args.column_codes = memory + COLUMN_CODES * part_bytes;
        args.column_scales = memory + COLUMN_SCALES * part_bytes;
    }
    return mxjit_quantize(plan, &args);
}

static mxjit_status capture_cast(const mxjit_plan *plan, const mxjit_problem *problem, char *memory,
                                 mx_burst *burst) {
    enum { ANY_FINITE_BYTE = 0x3A };
    MX_TRY(DRIVER(burst->device, create_stream, &burst->stream));
    MX_TRY(DRIVER(burst->device, fill, burst->stream, memory, ANY_FINITE_BYTE, PARTS * part_bytes));
    MX_TRY(DRIVER(burst->device, begin_capture, burst->stream));
    mxjit_status status = launch_cast(plan, problem, memory, burst->stream);
    mxjit_status ended = DRIVER(burst->device, end_capture, burst->stream, &burst->graph);
    return status == MXJIT_OK ? ended : status;
}

static mxjit_status time_cast(mxjit_device *device, const mxjit_plan *plan,
                              const mxjit_problem *problem, double *microseconds) {
    enum { REPLAYS = 9 };
    void *memory;
    MX_TRY(mxjit_alloc(device, PARTS * part_bytes, &memory));
    mx_burst burst = {device, .calls = 1};
    mxjit_status status = capture_cast(plan, problem, memory, &burst);
    if (status == MXJIT_OK)
        status = mx_burst_time(&burst, REPLAYS, 0, microseconds);
    if (burst.graph)
        DRIVER(device, destroy_graph, burst.graph);
    if (burst.stream)
        DRIVER(device, destroy_stream, burst.stream);
    mxjit_free(device, memory);
    return status;
}

/* Planning checks on a small input, which is all the check that a cast gets. */
static bool run_test(mxjit_device *device, const test *t, bool simulated, json_t *results) {
    mxjit_plan *plan;
    double microseconds = NAN;
    mxjit_status status = mxjit_plan_create(device, &t->problem, NULL, &plan);
    if (status == MXJIT_OK && !mx_is_cast(&t->problem))
        status = check_and_time(plan, t->m, simulated ? NULL : &microseconds);
    else if (status == MXJIT_OK && !simulated)
        status = time_cast(device, plan, &t->problem, &microseconds);
    int64_t k = mx_is_cast(&t->problem) && !simulated ? CAST_COLUMNS : t->problem.k;
    const char *verdict = status == MXJIT_OK ? "passed" : "FAILED";
    const char *reason = status == MXJIT_OK ? "" : mxjit_last_error();
    if (results) {
        json_array_append_new(results,
                              json_pack("{s:s, s:I, s:I, s:I, s:b, s:o, s:s}", "name", t->name, "m",
                                        (json_int_t)t->m, "n", (json_int_t)t->problem.n, "k",
                                        (json_int_t)k, "passed", status == MXJIT_OK, "us",
                                        isnan(microseconds) ? json_null() : json_real(microseconds),
                                        "error", reason));
    } else {
        printf("%-30s %5" PRId64 " %5" PRId64 " %5" PRId64 "  %s", t->name, t->m, t->problem.n, k,
               verdict);
        if (!isnan(microseconds))
            printf(" %9.1f", microseconds);
        printf("%s%s\n", *reason ? ": " : "", reason);
        fflush(stdout);
    }
    mxjit_plan_destroy(plan);
    return status == MXJIT_OK;
}

static int selftest(char **arguments) {
    selftest_settings settings = {.device.check_kernels = true, .only = ""};
    const cli_group groups[] = {
        {"Test", options, &settings}, {"Device", cli_device_options, &settings.device}, {0}};
    cli_parse(&cli_selftest, groups, arguments);
    mxjit_device *device = cli_open_device(&settings.device);
    mxjit_device_info info = cli_describe_device(device);
    bool simulated = info.backend == MXJIT_BACKEND_SIM;
    json_t *results = settings.json ? json_array() : NULL;
    if (!results)
        printf("mxjit %s on %s (%s, %s, %d compute units, %" PRId64
               " KiB of shared memory)\n%-30s %5s %5s %5s  %-6s %9s\n",
               mxjit_version(), info.name, cli_backend_name(info.backend), info.target,
               info.compute_units, info.shared_bytes / 1024, "case", "M", "N", "K", "check", "us");

    int ran = 0, failed = 0;
    for (int i = 0; i < MX_COUNT(tests); i++) {
        if (!strstr(tests[i].name, settings.only))
            continue;
        test sized = sized_for(&tests[i], simulated);
        failed += !run_test(device, &sized, simulated, results);
        ran++;
    }
    if (ran == 0)
        cli_bad_usage("no case has '%s' in its name", settings.only);
    if (results)
        cli_print_json(json_pack("{s:s, s:s, s:s, s:s, s:i, s:I, s:i, s:o}", "version",
                                 mxjit_version(), "device", cli_backend_name(info.backend), "name",
                                 info.name, "target", info.target, "compute_units",
                                 info.compute_units, "shared_bytes", (json_int_t)info.shared_bytes,
                                 "failed", failed, "cases", results));
    else
        printf("%d passed, %d failed\n", ran - failed, failed);
    mxjit_device_close(device);
    return failed ? CLI_FAILED : CLI_DONE;
}

const cli_command cli_selftest = {
    .name = "selftest",
    .summary = "check and time every op on this GPU, and print a report",
    .usage = "mxjit selftest [OPTIONS]",
    .details = "Products are checked against an fp64 reference, and quantizing against the host's\n"
               "bytes. If your GPU is not a Hopper, please send us the report, whatever it says.\n",
    .main = selftest,
};
