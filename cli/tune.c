/* mxjit tune: finds the fastest kernels of a problem or a model, and records them. */
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "cli/commands.h"
#include "cli/common/console.h"
#include "cli/common/device.h"
#include "cli/common/model.h"
#include "cli/common/progress.h"
#include "mxjit_tune.h"
#include "runtime/base/arithmetic.h"
#include "runtime/base/clock.h"

typedef struct {
    int32_t index; /* from 0 */
    int32_t count;
} shard;

typedef struct {
    cli_problem_settings problem;
    cli_device_settings device;
    cli_model_settings model;
    int64_t max_m;
    int64_t seconds;
    int64_t candidates;
    shard shard;
    bool again;
    bool json;
} tune_settings;

static void parse_shard(const cli_option *option, const char *text, void *field) {
    char *end;
    long index = strtol(text, &end, 10);
    int64_t count = 0;
    if (*end != '/' || !cli_read_count(end + 1, &count) || index < 1 || index > count ||
        count > INT32_MAX)
        cli_bad_usage("%s takes I/N, with I from 1 to N, not '%s'", option->name, text);
    *(shard *)field = (shard){(int32_t)index - 1, (int32_t)count};
}

#define FIELD(name) offsetof(tune_settings, name)

static const cli_option options[] = {
    {"--max-m", "M", cli_parse_positive, FIELD(max_m), .help = "leave out larger batches"},
    {"--seconds", "S", cli_parse_positive, FIELD(seconds), .help = "the budget; default: none"},
    {"--candidates", "COUNT", cli_parse_positive, FIELD(candidates),
     .help = "how far down the schedule's ranking to go; default: 12"},
    {"--shard", "I/N", parse_shard, FIELD(shard), .help = "do only the Ith of N shares, from 1"},
    {"--again", NULL, cli_parse_flag, FIELD(again), .help = "also redo what the records have"},
    {"--json", NULL, cli_parse_flag, FIELD(json), .help = "report as one JSON object"},
    {0},
};

/* ---- Problems ---- */

typedef struct {
    mxjit_problem *problems;
    size_t count;
} problem_list;

static mxjit_status add_problem(void *context, const char *layer, const mxjit_problem *problem) {
    (void)layer;
    problem_list *list = context;
    list->problems = reallocarray(list->problems, list->count + 1, sizeof *problem);
    if (!list->problems)
        cli_fail("out of memory");
    list->problems[list->count++] = *problem;
    return MXJIT_OK;
}

static problem_list list_problems(const tune_settings *settings) {
    const cli_problem_settings *given = &settings->problem;
    problem_list list = {0};
    if (given->m != CLI_UNSET && settings->max_m)
        cli_bad_usage("give --m or --max-m, not both");
    if (settings->model.folder) {
        cli_model_settings model = settings->model;
        model.fused_mlps = true;
        mxjit_checkpoint *checkpoint = cli_open_model(&model, given);
        cli_must(mxjit_checkpoint_problems(checkpoint, add_problem, &list));
        mxjit_checkpoint_close(checkpoint);
    } else {
        if (!given->weights || given->n == CLI_UNSET || given->k == CLI_UNSET)
            cli_bad_usage("give --model, or else --weights, --n and --k");
        mxjit_problem problem = cli_problem(given);
        add_problem(&list, NULL, &problem);
    }
    for (mxjit_problem *problem = list.problems; problem < list.problems + list.count; problem++) {
        problem->max_m = settings->max_m;
        if (given->m != CLI_UNSET)
            cli_serve_only(problem, given->m);
    }
    return list;
}

/* ---- Reporting ---- */

typedef struct {
    json_t *winners; /* NULL unless JSON is wanted */
    char heading[1024];
    int64_t total;
    int64_t events[MXJIT_TUNE_REJECTED + 1];
    double log_speedups;
} tally;

static void report_winner(tally *seen, const mxjit_tune_progress *winner) {
    double speedup = winner->default_microseconds / winner->microseconds;
    seen->log_speedups += log(speedup);
    if (seen->winners) {
        json_array_append_new(seen->winners,
                              json_pack("{s:s, s:I, s:I, s:f, s:f, s:s}", "problem",
                                        winner->problem, "min_m", (json_int_t)winner->min_m,
                                        "max_m", (json_int_t)winner->max_m, "us",
                                        winner->microseconds, "default_us",
                                        winner->default_microseconds, "config", winner->note));
        return;
    }
    if (strcmp(seen->heading, winner->problem) != 0)
        printf("%s\n%14s %12s %10s %8s\n", winner->problem, "M", "default us", "tuned us",
               "speedup");
    snprintf(seen->heading, sizeof seen->heading, "%s", winner->problem);
    printf("%6" PRId64 " .. %4" PRId64 " %12.2f %10.2f %7.2fx\n", winner->min_m, winner->max_m,
           winner->default_microseconds, winner->microseconds, speedup);
    fflush(stdout);
}

static int observe(void *context, const mxjit_tune_progress *progress) {
    tally *seen = context;
    seen->total = progress->total;
    seen->events[progress->event]++;
    if (progress->event == MXJIT_TUNE_WORKING)
        cli_show_progress(progress->done, progress->total, progress->note);
    else
        cli_hide_progress();
    if (progress->event == MXJIT_TUNE_REJECTED)
        cli_note("rejected for %s: %s", progress->problem, progress->note);
    if (progress->microseconds > 0)
        report_winner(seen, progress);
    return cli_interrupted();
}

static void summarize(const tally *seen, const mxjit_device_info *device, double seconds) {
    int64_t known = seen->events[MXJIT_TUNE_KNOWN], decided = seen->events[MXJIT_TUNE_DECIDED];
    int64_t timed = decided + seen->events[MXJIT_TUNE_HURRIED];
    int64_t left = seen->total - known - decided;
    double speedup = exp(seen->log_speedups / (double)mx_max(timed, 1));
    bool as_json = seen->winners != NULL;
    if (as_json)
        cli_print_json(json_pack("{s:s, s:s, s:I, s:s, s:f, s:f, s:I, s:I, s:I, s:o}",      //
                                 "device", cli_backend_name(device->backend),               //
                                 "target", device->target,                                  //
                                 "compiled", (json_int_t)device->compiled,                  //
                                 "records", device->records,                                //
                                 "seconds", seconds,                                        //
                                 "speedup", speedup,                                        //
                                 "known", (json_int_t)known,                                //
                                 "left", (json_int_t)left,                                  //
                                 "rejected", (json_int_t)seen->events[MXJIT_TUNE_REJECTED], //
                                 "races", seen->winners));
    else
        printf("buckets: %" PRId64 " tuned in %.1f s, %" PRId64 " known already\nrecords: %s\n",
               timed, seconds, known, device->records);
    if (!as_json && timed > 0)
        printf("speedup over the default: %.2fx (geometric mean)\n", speedup);
    if (left > 0)
        cli_note("%s with %" PRId64 " of %" PRId64 " buckets unfinished; the same command goes on",
                 cli_interrupted() ? "interrupted" : "out of time", left, seen->total);
}

/* ---- The command ---- */

static int tune_problems(const tune_settings *settings) {
    double start = mx_seconds();
    problem_list list = list_problems(settings);
    mxjit_plan_options schedule = cli_plan_options(&settings->problem);
    setenv("CUDA_CACHE_DISABLE", "1", 0); /* ours is enough, and tuning would flood the driver's */
    mxjit_device *device = cli_open_device(&settings->device);
    tally seen = {.winners = settings->json ? json_array() : NULL};
    mxjit_tune_options how = {.size = sizeof how,
                              .schedule = schedule.schedule,
                              .schedule_name = schedule.schedule_name,
                              .seconds = (double)settings->seconds,
                              .candidates = (int32_t)mx_min(settings->candidates, INT32_MAX),
                              .shard = settings->shard.index,
                              .shards = settings->shard.count,
                              .flags = settings->again ? MXJIT_TUNE_AGAIN : 0,
                              .observer = observe,
                              .context = &seen};
    cli_catch_interrupts();
    mxjit_status status = mxjit_tune(device, list.problems, list.count, &how);
    cli_hide_progress();
    cli_must(status);
    mxjit_device_info info = cli_describe_device(device);
    summarize(&seen, &info, mx_seconds() - start);

    mxjit_device_close(device);
    cli_free_plan_options(&schedule);
    free(list.problems);
    return cli_interrupted() ? CLI_FAILED : CLI_DONE;
}

static int merge(char **files) {
    int count = 0;
    while (files[count] && files[count][0] != '-')
        count++;
    if (count < 2 || files[count])
        cli_bad_usage("merge takes the file to add to, and then the files to add");
    for (char **from = files + 1; *from; from++)
        cli_must(mxjit_records_merge(files[0], *from));
    return CLI_DONE;
}

static int tune(char **arguments) {
    if (arguments[0] && strcmp(arguments[0], "merge") == 0)
        return merge(arguments + 1);
    tune_settings settings = {.problem = CLI_NO_PROBLEM, .device.makes_records = true};
    const cli_group groups[] = {{"Tuning", options, &settings},
                                {"Model", cli_model_options, &settings.model},
                                {"Problem", cli_problem_options, &settings.problem},
                                {"Device", cli_device_options, &settings.device},
                                {0}};
    cli_parse(&cli_tune, groups, arguments);
    cli_require_model(&settings.model, arguments);
    return tune_problems(&settings);
}

const cli_command cli_tune = {
    .name = "tune",
    .summary = "time candidate kernels on this GPU, and record the winners",
    .usage = "mxjit tune --weights FORMAT --n N --k K [--m M] [OPTIONS]\n"
             "       mxjit tune --model DIR [OPTIONS]\n"
             "       mxjit tune merge INTO.json FROM.json...",
    .details = "Every M is tuned unless --m or --max-m says otherwise. Each winner is recorded at\n"
               "once, so after an interrupt the same command goes on where it stopped. Later\n"
               "processes use the records without timing anything.\n\n"
               "Examples:\n"
               "  mxjit tune --weights mxfp4 --n 4096 --k 14336\n"
               "  mxjit tune --model gpt-oss-20b --seconds 60\n"
               "  mxjit tune --model llama --weights nvfp4 --shard 1/2 --records first.json\n",
    .main = tune,
};
