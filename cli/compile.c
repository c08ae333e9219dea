/* mxjit compile: writes the code of a problem's main kernel, without a GPU. */
#include <stdlib.h>
#include <string.h>

#include "cli/commands.h"
#include "cli/common/console.h"
#include "cli/common/device.h"
#include "cli/common/output.h"
#include "cli/common/problem.h"

typedef struct {
    cli_problem_settings problem;
    cli_device_settings device;
    mxjit_code emit;
    const char *output;
    bool json;
} compile_settings;

static const cli_choice kinds[] = {
    {"llvm", MXJIT_CODE_LLVM}, {"asm", MXJIT_CODE_ASSEMBLY}, {"binary", MXJIT_CODE_BINARY}, {0}};

#define FIELD(name) offsetof(compile_settings, name)

static const cli_option options[] = {
    {"--target", NULL, cli_parse_choice_name, FIELD(device.target), .help = "default: sm_90a",
     .choices_of = "target"},
    {"--emit", NULL, cli_parse_choice, FIELD(emit),
     .help = "LLVM IR, PTX or GCN (the default), or a cubin or code object", .choices = kinds},
    {"--output", "FILE", cli_parse_text, FIELD(output), .alias = "-o",
     .help = "where the code goes; - is standard output"},
    {"--json", NULL, cli_parse_flag, FIELD(json), .help = "report as one JSON object"},
    {0},
};

static void write_code(const char *path, const void *code, size_t bytes) {
    cli_output output;
    cli_output_open(&output, path);
    fwrite(code, 1, bytes, output.file);
    cli_output_commit(&output);
}

static int compile(char **arguments) {
    compile_settings settings = {.problem = CLI_NO_PROBLEM,
                                 .device = {.backend = MXJIT_BACKEND_OFFLINE, .no_cache = true},
                                 .emit = MXJIT_CODE_ASSEMBLY};
    const cli_group groups[] = {
        {"Problem", cli_problem_options, &settings.problem}, {"Code", options, &settings}, {0}};
    cli_parse(&cli_compile, groups, arguments);
    cli_require_weights(&settings.problem);
    if (!settings.output)
        cli_bad_usage("-o is missing");
    if (strcmp(settings.output, "-") == 0)
        settings.output = NULL;
    if (settings.json && !settings.output)
        cli_bad_usage("--json and -o - both want standard output");
    cli_claim_output(groups, settings.output);
    cli_default_sizes(&settings.problem, 16, 4096, 4096);

    mxjit_problem problem = cli_problem(&settings.problem);
    mxjit_plan_options schedule = cli_plan_options(&settings.problem);
    mxjit_device *device = cli_open_device(&settings.device);
    void *code;
    size_t bytes;
    cli_must(mxjit_emit(device, &problem, &schedule, problem.max_m, settings.emit, &code, &bytes));
    write_code(settings.output, code, bytes);
    if (settings.json)
        cli_print_json(json_pack("{s:s, s:I}", "target", cli_describe_device(device).target,
                                 "bytes", (json_int_t)bytes));

    free(code);
    mxjit_device_close(device);
    cli_free_plan_options(&schedule);
    return CLI_DONE;
}

const cli_command cli_compile = {
    .name = "compile",
    .summary = "write a kernel's IR, assembly or binary; needs no GPU",
    .usage = "mxjit compile --weights FORMAT [--m M --n N --k K] [OPTIONS] -o FILE",
    .details = "Sizes default to M=16 N=4096 K=4096; M picks the kernel. A cubin needs ptxas or\n"
               "nvJitLink.\n\n"
               "Examples:\n"
               "  mxjit compile --weights mxfp4 --m 256 --target sm_90a -o gemm.ptx\n"
               "  mxjit compile --weights nvfp4 --emit llvm -o - | less\n",
    .main = compile,
};
