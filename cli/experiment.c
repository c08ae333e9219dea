/* mxjit experiment: runs a Lua script that tries configurations, and writes its report. */
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/commands.h"
#include "cli/common/console.h"
#include "cli/common/device.h"
#include "cli/common/output.h"
#include "cli/common/problem.h"
#include "cli/common/progress.h"
#include "cli/report/report.h"
#include "mxjit_tune.h"

enum { MOST_SETTINGS = 64 };

typedef struct {
    const char *script;
    const char *settings[MOST_SETTINGS + 1];
    const char *csv;
    const char *html;
    bool offline;
    bool json;
    cli_device_settings device;
} experiment_settings;

static void parse_setting(const cli_option *option, const char *text, void *field) {
    const char **list = (const char **)field;
    int count = 0;
    while (list[count])
        count++;
    if (!strchr(text, '=') || count == MOST_SETTINGS)
        cli_bad_usage("%s takes NAME=VALUE, at most %d times", option->name, MOST_SETTINGS);
    list[count] = text;
}

#define FIELD(name) offsetof(experiment_settings, name)

static const cli_option options[] = {
    {"FILE.lua", .offset = FIELD(script),
     .help = "the experiment, or an example: tiles, formats or ranking"},
    {"--set", "NAME=VALUE", parse_setting, FIELD(settings), .help = "one of the script's options"},
    {"--offline", NULL, cli_parse_flag, FIELD(offline),
     .help = "only compile, for --target, even if there is a GPU"},
    {"--csv", "FILE", cli_parse_text, FIELD(csv), .help = "also write the table here"},
    {"--html", "FILE", cli_parse_text, FIELD(html), .help = "also write a page with the plots"},
    {"--json", NULL, cli_parse_flag, FIELD(json), .help = "report as one JSON object"},
    {0},
};

/* A name that is no file may be that of an example, which is installed beside the command. */
static const char *find_script(const char *name, char example[PATH_MAX]) {
    char command[PATH_MAX];
    if (access(name, F_OK) == 0 || strchr(name, '/') || !realpath("/proc/self/exe", command))
        return name;
    int length =
        snprintf(example, PATH_MAX, "%s/" EXPERIMENTS "/%s.lua", dirname(dirname(command)), name);
    return length < PATH_MAX && access(example, F_OK) == 0 ? example : name;
}

/* Simulating layers of real sizes would take hours, so it has to be asked for. */
static mxjit_device *open_device(const experiment_settings *settings) {
    cli_device_settings chosen = settings->device;
    chosen.without_gpu = MXJIT_BACKEND_OFFLINE;
    if (settings->offline)
        chosen.backend = MXJIT_BACKEND_OFFLINE;
    return cli_open_device(&chosen);
}

static int observe(void *context, const mxjit_tune_progress *progress) {
    (void)context;
    cli_show_progress(progress->done, progress->total, progress->note);
    return 0;
}

static void save(const char *path, cli_report_writer *writer, const json_t *report) {
    if (!path)
        return;
    cli_output output;
    cli_output_open(&output, path);
    writer(output.file, report);
    cli_output_commit(&output);
}

static int experiment(char **arguments) {
    experiment_settings settings = {0};
    const cli_group groups[] = {
        {"Experiment", options, &settings}, {"Device", cli_device_options, &settings.device}, {0}};
    cli_parse(&cli_experiment, groups, arguments);
    if (!settings.script)
        cli_bad_usage("the experiment's file is missing");
    char example[PATH_MAX];
    settings.script = find_script(settings.script, example);
    cli_claim_output(groups, settings.csv);
    cli_claim_output(groups, settings.html);
    char *source = cli_read_script(settings.script), *text;
    mxjit_device *device = open_device(&settings);
    mxjit_device_info before = cli_describe_device(device);
    mxjit_experiment_args args = {sizeof args, source, settings.script, settings.settings,
                                  .observer = observe};
    mxjit_status status = mxjit_experiment(device, &args, &text);
    cli_hide_progress();
    cli_must(status);
    json_t *report = json_loads(text, 0, NULL);
    if (!report)
        cli_fail("out of memory");

    json_object_set_new(report, "device", json_string(cli_backend_name(before.backend)));
    /* The files come first, since a reader that closes standard output ends the command. */
    save(settings.csv, cli_write_csv, report);
    save(settings.html, cli_write_page, report);
    if (settings.json)
        cli_print_json(json_incref(report));
    else
        cli_write_table(stdout, report);
    json_int_t failures = json_integer_value(json_object_get(report, "failures"));
    if (failures)
        cli_note("trials that failed or were wrong: %lld", (long long)failures);

    json_decref(report);
    free(text);
    free(source);
    mxjit_device_close(device);
    return failures ? CLI_FAILED : CLI_DONE;
}

const cli_command cli_experiment = {
    .name = "experiment",
    .summary = "try configurations from a Lua script, and plot the results",
    .usage = "mxjit experiment FILE.lua [--set NAME=VALUE]... [--csv FILE] [--html FILE]",
    .details = "Without a GPU, trials are compiled for their registers, spills and shared memory.\n"
               "With --device sim they are checked as well, and with a GPU also timed.\n"
               "The examples are in " EXPERIMENTS ", beside the command's bin folder.\n\n"
               "Examples:\n"
               "  mxjit experiment tiles --set m=256 --html tiles.html\n"
               "  mxjit experiment formats --offline --target sm_80\n",
    .main = experiment,
};
