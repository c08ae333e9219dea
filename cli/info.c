/* mxjit info: describes the build, the device, and what they make of a problem. */
#include "cli/commands.h"
#include "cli/common/console.h"
#include "cli/common/device.h"
#include "cli/common/model.h"

static const cli_option options[] = {
    {"--json", NULL, cli_parse_flag, 0, .help = "report as one JSON object"},
    {0},
};

static const cli_option folder[] = {
    {"DIR", NULL, cli_parse_text, 0, .help = "list the layers of this model"},
    {0},
};

static const cli_option checking[] = {
    {"--check", NULL, cli_parse_flag, 0, .help = "read every expert and every scale of the model"},
    {0},
};

static json_t *describe_formats(const mxjit_device *device) {
    json_t *formats = json_array();
    for (mxjit_type type = cli_next_format(MXJIT_NONE); type; type = cli_next_format(type)) {
        mxjit_problem usual = {
            .size = sizeof usual, .weights = type, .n = 4096, .k = 4096, .max_m = 1};
        bool supported = mxjit_supported(device, &usual) == MXJIT_OK;
        json_array_append_new(formats,
                              json_pack("{s:s, s:i, s:i, s:b}", "name", mxjit_type_name(type),
                                        "bits", mxjit_type_bits(type), "block",
                                        mxjit_type_block(type), "supported", supported));
    }
    return formats;
}

static json_t *describe_kernels(const mxjit_plan *plan) {
    json_t *kernels = json_array();
    for (int i = 0; i < mxjit_plan_kernel_count(plan); i++) {
        mxjit_kernel_info kernel = {.size = sizeof kernel};
        cli_must(mxjit_plan_kernel(plan, i, &kernel));
        json_array_append_new(kernels,
                              json_pack("{s:I, s:I, s:s, s:s, s:I, s:I}",                 //
                                        "min_m", (json_int_t)kernel.min_m,                //
                                        "max_m", (json_int_t)kernel.max_m,                //
                                        "name", kernel.name, "schedule", kernel.schedule, //
                                        "threads", (json_int_t)kernel.threads,            //
                                        "shared_bytes", (json_int_t)kernel.shared_bytes));
    }
    return kernels;
}

static json_t *describe_problem(mxjit_device *device, const cli_problem_settings *settings) {
    mxjit_problem problem = cli_problem(settings);
    if (mxjit_supported(device, &problem) != MXJIT_OK)
        return json_pack("{s:b, s:s}", "supported", false, "reason", mxjit_last_error());
    mxjit_plan_options schedule = cli_plan_options(settings);
    mxjit_plan *plan;
    cli_must(mxjit_plan_create(device, &problem, &schedule, &plan));
    json_t *answer =
        json_pack("{s:b, s:I, s:I, s:I, s:o}", "supported", true, "n", (json_int_t)problem.n, "k",
                  (json_int_t)problem.k, "packed_bytes", (json_int_t)mxjit_packed_bytes(plan),
                  "kernels", describe_kernels(plan));
    mxjit_plan_destroy(plan);
    cli_free_plan_options(&schedule);
    return answer;
}

/* The text is made from the JSON, so that the two cannot disagree. */
static const char *text(const json_t *object, const char *key) {
    const char *value = json_string_value(json_object_get(object, key));
    return value ? value : "none";
}

static json_int_t number(const json_t *object, const char *key) {
    return json_integer_value(json_object_get(object, key));
}

static bool is_supported(const json_t *object) {
    return json_is_true(json_object_get(object, "supported"));
}

static void print_problem(const json_t *problem) {
    if (!is_supported(problem)) {
        printf("problem: not supported: %s\n", text(problem, "reason"));
        return;
    }
    printf("problem: supported; N=%lld K=%lld, and the repacked weights take %lld bytes\n",
           number(problem, "n"), number(problem, "k"), number(problem, "packed_bytes"));
    const json_t *kernels = json_object_get(problem, "kernels");
    for (size_t i = 0; i < json_array_size(kernels); i++) {
        const json_t *kernel = json_array_get(kernels, i);
        printf("  M %lld to %lld: %s, %lld threads, %lld bytes of shared memory\n    %s\n",
               number(kernel, "min_m"), number(kernel, "max_m"), text(kernel, "name"),
               number(kernel, "threads"), number(kernel, "shared_bytes"), text(kernel, "schedule"));
    }
}

static void print_text(const json_t *report) {
    printf("mxjit %s\n", text(report, "version"));
    printf("device: %s, %s (%s), %lld compute units, %lld bytes of shared memory\n",
           text(report, "device"), text(report, "name"), text(report, "target"),
           number(report, "compute_units"), number(report, "shared_bytes"));
    printf("cache: %s\nformats:\n", text(report, "cache_dir"));
    const json_t *formats = json_object_get(report, "formats");
    for (size_t i = 0; i < json_array_size(formats); i++) {
        const json_t *format = json_array_get(formats, i);
        printf("  %-12s%lld bits, blocks of %lld%s\n", text(format, "name"), number(format, "bits"),
               number(format, "block"), is_supported(format) ? "" : " (not supported here)");
    }
    if (json_object_get(report, "problem"))
        print_problem(json_object_get(report, "problem"));
}

static int info(char **arguments) {
    cli_problem_settings problem = CLI_NO_PROBLEM;
    cli_device_settings where = {0};
    cli_model_settings model = {0};
    bool json = false, check = false;
    const cli_group groups[] = {{"Argument", folder, &model.folder},
                                {"Model", cli_model_options, &model},
                                {"Checking", checking, &check},
                                {"Problem", cli_problem_options, &problem},
                                {"Device", cli_device_options, &where},
                                {"Report", options, &json},
                                {0}};
    cli_parse(&cli_info, groups, arguments);
    cli_require_model(&model, arguments);
    if (check && !model.folder)
        cli_bad_usage("--check needs a model; `mxjit run --check` checks a problem");
    if (model.folder) {
        mxjit_checkpoint *checkpoint = cli_open_model(&model, &problem);
        int status = cli_report_model(checkpoint, check, json);
        mxjit_checkpoint_close(checkpoint);
        return status;
    }
    if (problem.m != CLI_UNSET || problem.n != CLI_UNSET || problem.k != CLI_UNSET ||
        problem.schedule_path)
        cli_require_weights(&problem);
    cli_default_sizes(&problem, CLI_UNSET, 4096, 4096);

    mxjit_device *device = cli_open_device(&where);
    mxjit_device_info facts = cli_describe_device(device);
    json_t *answer = problem.weights ? describe_problem(device, &problem) : NULL;
    int status = !answer || is_supported(answer) ? CLI_DONE : CLI_FAILED;
    json_t *report = json_pack("{s:s, s:s, s:s, s:s, s:i, s:I, s:o?, s:o, s:o*}", //
                               "version", mxjit_version(),                        //
                               "device", cli_backend_name(facts.backend),         //
                               "name", facts.name, "target", facts.target,        //
                               "compute_units", facts.compute_units,              //
                               "shared_bytes", (json_int_t)facts.shared_bytes,    //
                               "cache_dir", json_string(facts.cache_dir),         //
                               "formats", describe_formats(device), "problem", answer);
    if (json)
        cli_print_json(json_incref(report));
    else
        print_text(report);
    json_decref(report);
    mxjit_device_close(device);
    return status;
}

const cli_command cli_info = {
    .name = "info",
    .summary = "describe the device, the kernels of a problem, or the layers of a model",
    .usage = "mxjit info [--weights FORMAT [--m M --n N --k K]] [OPTIONS]\n"
             "       mxjit info DIR [--check] [--tp RANKS] [--weights FORMAT] [--json]",
    .details = "With --weights, plans the problem and lists its kernels, for every M unless --m\n"
               "is given. N and K default to 4096. An unsupported problem gives exit status 1.\n"
               "With a folder, lists its layers; a damaged one, or none to run, gives status 1.\n\n"
               "Examples:\n"
               "  mxjit info\n"
               "  mxjit info --weights nvfp4 --n 6144 --k 4096\n",
    .main = info,
};
