/* mxjit selftest: checks and times every op on this device, and prints a report to send us. */
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "cli/bench/casts.h"
#include "cli/commands.h"
#include "cli/common/console.h"
#include "cli/common/device.h"
#include "runtime/base/arithmetic.h"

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

enum { CAST_SIDE = 8192 };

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
    {"quantize nvfp4", CAST_SIDE, {.op = MXJIT_QUANTIZE, .x = MXJIT_BF16, .acts = MXJIT_NVFP4}},
    {"quantize mxfp4 for training",
     CAST_SIDE,
     {.op = MXJIT_QUANTIZE, .x = MXJIT_BF16, .acts = MXJIT_MXFP4, TRAINING}},
    {"dequantize mxfp6_e2m3",
     CAST_SIDE,
     {.op = MXJIT_DEQUANTIZE, .x = MXJIT_MXFP6_E2M3, .y = MXJIT_BF16}},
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

/* Planning checks on a small input, which is all that a cast gets on the simulator. */
static bool run_test(mxjit_device *device, const test *t, bool simulated, json_t *results) {
    mxjit_plan *plan;
    bool is_cast = !t->problem.weights;
    bench_result result = {.microseconds = NAN};
    mxjit_status status = mxjit_plan_create(device, &t->problem, NULL, &plan);
    if (status == MXJIT_OK && !is_cast)
        status = check_and_time(plan, t->m, simulated ? NULL : &result.microseconds);
    else if (status == MXJIT_OK && !simulated)
        result = bench_measure_cast(
            &(bench_session){.settings = &(bench_settings){.check_only = false}, .device = device},
            &t->problem, CAST_SIDE);
    bool passed = status == MXJIT_OK && result.verdict == BENCH_RIGHT;
    double microseconds = result.microseconds;
    int64_t k = is_cast && !simulated ? CAST_SIDE : t->problem.k;
    const char *verdict = passed ? "passed" : "FAILED";
    const char *reason = status == MXJIT_OK ? result.note : mxjit_last_error();
    if (results) {
        json_array_append_new(results,
                              json_pack("{s:s, s:I, s:I, s:I, s:b, s:o, s:s}", "name", t->name, "m",
                                        (json_int_t)t->m, "n", (json_int_t)t->problem.n, "k",
                                        (json_int_t)k, "passed", passed, "us",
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
    return passed;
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
