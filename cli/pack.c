/* mxjit pack: builds kernel packs, and lists, verifies, checks and merges them. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/commands.h"
#include "cli/common/console.h"
#include "cli/common/device.h"
#include "cli/common/model.h"
#include "cli/common/output.h"
#include "cli/common/progress.h"
#include "mxjit_pack.h"
#include "runtime/base/arithmetic.h"

enum { MOST_FILES = 256, MOST_TARGETS = 16 };

typedef struct {
    const char *files[MOST_FILES + 1];
    int file_count;
    cli_problem_settings problem;
    cli_model_settings model;
    int64_t max_m;
    const char *targets[MOST_TARGETS + 1];
    const char *records;
    bool with_ir;
    const char *output;
    bool json;
} pack_settings;

/* Adds to the list the table's own copy of each name. */
static void parse_targets(const cli_option *option, const char *text, void *field) {
    const char **list = (const char **)field;
    do {
        char name[32];
        int length = (int)strcspn(text, ",");
        snprintf(name, sizeof name, "%.*s", length, text);
        const char *checked;
        cli_parse_choice_name(option, name, (void *)&checked);
        int slot = 0;
        while (slot < MOST_TARGETS - 1 && list[slot] && list[slot] != checked)
            slot++;
        list[slot] = checked;
        text += length;
    } while (*text++ == ',');
}

#define FIELD(name) offsetof(pack_settings, name)

static const cli_option kernel_options[] = {
    {"--target", "T[,T...]", parse_targets, FIELD(targets), .help = "default: sm_90a",
     .choices_of = "target"},
    {"--with-ir", NULL, cli_parse_flag, FIELD(with_ir), .help = "let the simulator run it too"},
    {"--max-m", "M", cli_parse_positive, FIELD(max_m),
     .help = "the largest M of a model or a problem; default: every M"},
    {"--records", "FILE", cli_parse_text, FIELD(records),
     .help = "tuning records; default: $MXJIT_RECORDS, or else the cache's"},
    {0},
};

static const cli_option output_options[] = {
    {"--output", "FILE", cli_parse_text, FIELD(output), .alias = "-o", .help = "the new pack"},
    {"--json", NULL, cli_parse_flag, FIELD(json), .help = "report as one JSON object"},
    {0},
};

/* ---- What to pack --------------------------------------------------------------------------- */

typedef struct {
    mxjit_manifest *manifest;
    mxjit_plan_options schedule;
    int64_t max_m;
    uint32_t flags;
    int count;
    bool rounds_x;       /* in any of the problems */
    mxjit_manifest *fp8; /* apart, since only some targets have that path; may be NULL */
} collection;

static mxjit_status collect(void *context, const char *layer, const mxjit_problem *problem) {
    (void)layer;
    collection *all = context;
    all->count++;
    all->rounds_x |= problem->acts != MXJIT_NONE;
    mxjit_problem bounded = *problem;
    bounded.max_m = all->max_m ? all->max_m : bounded.max_m;
    bounded.flags |= all->flags;
    return mxjit_manifest_add(all->manifest, &bounded, &all->schedule);
}

/* Unasked, servers take the FP8 path only for MXFP4. Only with a bf16 x do both paths read one copy
 * of the weights. */
static mxjit_status collect_both_paths(void *context, const char *layer,
                                       const mxjit_problem *problem) {
    collection *all = context;
    mxjit_status status = collect(all, layer, problem);
    if (status != MXJIT_OK || problem->weights != MXJIT_MXFP4 || problem->x != MXJIT_BF16 ||
        all->flags & MXJIT_PROBLEM_BATCH_INVARIANT)
        return status;
    if (!all->fp8)
        cli_must(mxjit_manifest_create(&all->fp8));
    collection fast = *all;
    fast.manifest = all->fp8;
    fast.flags |= MXJIT_PROBLEM_FP8;
    return collect(&fast, layer, problem);
}

/* Servers run a model that quantizes x weight-only, and large batches perhaps in FP8. `for_servers`
 * adds those problems, unless the options ask for particular kernels. It also adds the MLPs as
 * servers fuse them. */
static void collect_model(const pack_settings *settings, bool for_servers, collection *all) {
    const cli_problem_settings *stated = &settings->problem;
    if (stated->m != CLI_UNSET)
        cli_bad_usage("a model takes --max-m, and not --m");
    cli_model_settings model = settings->model;
    model.fused_mlps = for_servers;
    cli_model_settings plain = model;
    plain.weight_only = true;
    bool is_particular = stated->weights || stated->fp8 || stated->schedule_path;
    mxjit_checkpoint *checkpoint = cli_open_model(&model, stated);
    mxjit_checkpoint *weight_only = is_particular ? NULL : cli_open_model(&plain, stated);
    bool falls_back = cli_require_every_layer(checkpoint, weight_only);
    mxjit_status status = mxjit_checkpoint_problems(checkpoint, collect, all);
    bool all_fall_back = falls_back && status == MXJIT_UNSUPPORTED && all->count == 0;
    cli_must(all_fall_back ? MXJIT_OK : status);
    if (falls_back || (weight_only && for_servers && all->rounds_x))
        cli_must(mxjit_checkpoint_problems(weight_only, for_servers ? collect_both_paths : collect,
                                           all));
    mxjit_checkpoint_close(weight_only);
    mxjit_checkpoint_close(checkpoint);
}

/* `scripts` ends with NULL. `fp8` is NULL for only what the model's config says. */
static mxjit_manifest *read_manifest(const pack_settings *settings, const char *const *scripts,
                                     mxjit_manifest **fp8) {
    const cli_problem_settings *stated = &settings->problem;
    if (!*scripts && !settings->model.folder && !stated->weights)
        cli_bad_usage("name the problems: --model DIR, a manifest, or --weights with --n and --k");
    if (!settings->model.folder && !stated->weights && (settings->max_m || stated->m != CLI_UNSET))
        cli_bad_usage("a manifest states its own ranges of M, with min_m and max_m");
    if (!settings->model.folder && settings->max_m && stated->m != CLI_UNSET)
        cli_bad_usage("give --m or --max-m, not both");
    collection all = {.schedule = cli_plan_options(stated),
                      .max_m = settings->max_m,
                      .flags = cli_problem_flags(stated)};
    cli_must(mxjit_manifest_create(&all.manifest));
    for (; *scripts; scripts++) {
        char *source = cli_read_script(*scripts);
        cli_must(mxjit_manifest_add_script(all.manifest, source, *scripts, &all.schedule));
        free(source);
    }
    if (settings->model.folder) {
        collect_model(settings, fp8 != NULL, &all);
    } else if (stated->weights) {
        if (stated->n == CLI_UNSET || stated->k == CLI_UNSET)
            cli_bad_usage("--weights needs --n and --k, or --model");
        mxjit_problem problem = cli_problem(stated);
        cli_must(collect(&all, NULL, &problem));
    }
    cli_free_plan_options(&all.schedule);
    if (fp8)
        *fp8 = all.fp8;
    return all.manifest;
}

static mxjit_pack_options pack_options(const pack_settings *settings) {
    static const char *const usual[] = {"sm_90a", NULL};
    return (mxjit_pack_options){.size = sizeof(mxjit_pack_options),
                                .targets = settings->targets[0] ? settings->targets : usual,
                                .records = settings->records,
                                .flags = settings->with_ir ? MXJIT_PACK_WITH_IR : 0};
}

/* ---- Reports -------------------------------------------------------------------------------- */

static const char *const code_names[] = {
    [MXJIT_CODE_LLVM] = "ir", [MXJIT_CODE_ASSEMBLY] = "ptx", [MXJIT_CODE_BINARY] = "binary"};

static mxjit_pack_entry entry_of(const mxjit_pack *pack, size_t index) {
    mxjit_pack_entry entry = {.size = sizeof entry};
    cli_must(mxjit_pack_describe(pack, index, &entry));
    return entry;
}

static void print_json(const mxjit_pack *pack, const char *path, int64_t bytes) {
    json_t *entries = json_array();
    for (size_t i = 0; i < mxjit_pack_count(pack); i++) {
        mxjit_pack_entry e = entry_of(pack, i);
        json_array_append_new(entries, json_pack("{s:s, s:s, s:s, s:I, s:I, s:i, s:I, s:I, s:s}", //
                                                 "problem", e.problem,                            //
                                                 "target", e.target,                              //
                                                 "code", code_names[e.code],                      //
                                                 "min_m", (json_int_t)e.min_m,                    //
                                                 "max_m", (json_int_t)e.max_m,                    //
                                                 "kernels", e.kernels,                            //
                                                 "bytes", (json_int_t)e.bytes,                    //
                                                 "shared_bytes", (json_int_t)e.shared_bytes,      //
                                                 "chosen_by", e.chosen_by));
    }
    cli_print_json(json_pack("{s:o?, s:I, s:o}", "file", json_string(path), "bytes",
                             (json_int_t)bytes, "entries", entries));
}

/* Says what the file is, and releases the pack. */
static int conclude(const pack_settings *settings, mxjit_pack *pack, const char *path,
                    const char *verdict) {
    struct stat file = {0};
    stat(path, &file);
    size_t count = mxjit_pack_count(pack);
    if (settings->json)
        print_json(pack, path, file.st_size);
    else
        printf("%s%s: %zu %s, %" PRId64 " KiB\n", path, verdict, count,
               count == 1 ? "entry" : "entries", mx_ceil_div(file.st_size, 1024));
    mxjit_pack_close(pack);
    return CLI_DONE;
}

static void show_progress(void *context, int64_t done, int64_t total) {
    (void)context;
    cli_show_progress(done, total, "kernels");
    if (done == total)
        cli_hide_progress();
}

static void remark_on(const mxjit_pack *pack) {
    int assembly = 0;
    int tuned = 0;
    for (size_t i = 0; i < mxjit_pack_count(pack); i++) {
        mxjit_pack_entry entry = entry_of(pack, i);
        assembly += entry.code == MXJIT_CODE_ASSEMBLY;
        tuned += strcmp(entry.chosen_by, "record") == 0;
    }
    if (tuned)
        cli_note("entries with kernels that tuning records chose: %d", tuned);
    if (assembly)
        cli_note("warning: %d of the entries hold PTX, which the driver must compile as they are "
                 "planned; for cubins, put ptxas on PATH or under CUDA_HOME",
                 assembly);
}

/* ---- Verbs ---------------------------------------------------------------------------------- */

static mxjit_pack *open_pack(const char *path) {
    mxjit_pack *pack;
    cli_must(mxjit_pack_open(path, &pack));
    return pack;
}

/* Nobody asked for these kernels by name, so a target that refuses them is no failure. */
static void add_fp8(const mxjit_manifest *fp8, mxjit_pack_options how, mxjit_pack **pack) {
    for (const char *const *target = how.targets; *target; target++) {
        const char *const alone[] = {*target, NULL};
        how.targets = alone;
        mxjit_pack *parts[2] = {*pack};
        mxjit_status status = mxjit_pack_build(fp8, &how, &parts[1]);
        if (status == MXJIT_UNSUPPORTED) {
            cli_note("the FP8 path is left out for %s: %s", *target, mxjit_last_error());
            continue;
        }
        cli_must(status);
        cli_must(mxjit_pack_merge((const mxjit_pack *const *)parts, MX_COUNT(parts), pack));
        mxjit_pack_close(parts[0]);
        mxjit_pack_close(parts[1]);
    }
}

static int build(const pack_settings *settings) {
    mxjit_manifest *fp8;
    mxjit_manifest *manifest = read_manifest(settings, settings->files, &fp8);
    mxjit_pack_options how = pack_options(settings);
    mxjit_device *device = cli_open_device(
        &(cli_device_settings){.backend = MXJIT_BACKEND_OFFLINE, .records = how.records});
    /* The library knows the records that are named, but not those in the cache's folder. */
    const char *found = cli_describe_device(device).records;
    if (found && access(found, F_OK) == 0)
        how.records = found;
    how.progress = show_progress;
    mxjit_pack *pack;
    cli_must(mxjit_pack_build(manifest, &how, &pack));
    if (fp8)
        add_fp8(fp8, how, &pack);
    cli_must(mxjit_pack_write(pack, settings->output));
    remark_on(pack);
    mxjit_device_close(device);
    mxjit_manifest_destroy(fp8);
    mxjit_manifest_destroy(manifest);
    return conclude(settings, pack, settings->output, "");
}

static void print_table(const mxjit_pack *pack) {
    puts("target   code   M                kernels  shared chosen by problem");
    for (size_t i = 0; i < mxjit_pack_count(pack); i++) {
        mxjit_pack_entry e = entry_of(pack, i);
        char range[48];
        snprintf(range, sizeof range, "%" PRId64 "..%" PRId64, e.min_m, e.max_m);
        printf("%-8s %-6s %-16s %7d %7" PRId64 " %-9s %s\n", e.target, code_names[e.code], range,
               e.kernels, e.shared_bytes, e.chosen_by, e.problem);
    }
}

static int list(const pack_settings *settings) {
    mxjit_pack *pack = open_pack(settings->files[0]);
    if (!settings->json)
        print_table(pack);
    return conclude(settings, pack, settings->files[0], "");
}

static int verify(const pack_settings *settings) {
    mxjit_pack *pack = open_pack(settings->files[0]);
    cli_must(mxjit_pack_verify(pack));
    return conclude(settings, pack, settings->files[0], " is sound");
}

static int check(const pack_settings *settings) {
    mxjit_manifest *manifest = read_manifest(settings, settings->files + 1, NULL);
    mxjit_pack *pack = open_pack(settings->files[0]);
    mxjit_pack_options how = pack_options(settings);
    cli_must(mxjit_pack_verify(pack));
    cli_must(mxjit_pack_covers(pack, manifest, &how));
    mxjit_manifest_destroy(manifest);
    return conclude(settings, pack, settings->files[0], " covers every problem");
}

static int merge(const pack_settings *settings) {
    mxjit_pack *packs[MOST_FILES];
    for (int i = 0; i < settings->file_count; i++)
        packs[i] = open_pack(settings->files[i]);
    mxjit_pack *merged;
    cli_must(
        mxjit_pack_merge((const mxjit_pack *const *)packs, (size_t)settings->file_count, &merged));
    for (int i = 0; i < settings->file_count; i++)
        mxjit_pack_close(packs[i]);
    cli_must(mxjit_pack_write(merged, settings->output));
    return conclude(settings, merged, settings->output, "");
}

typedef struct {
    const char *name;
    int (*run)(const pack_settings *settings);
    int least_files, most_files;
    bool writes;
    bool takes_problems;
} verb;

static const verb verbs[] = {
    {"list", list, 1, 1, false, false},           {"verify", verify, 1, 1, false, false},
    {"check", check, 1, MOST_FILES, false, true}, {"merge", merge, 1, MOST_FILES, true, false},
    {NULL, build, 0, MOST_FILES, true, true},
};

static void refuse_idle_options(const verb *chosen, const pack_settings *settings,
                                char **arguments) {
    const cli_option *const stating[] = {kernel_options, cli_model_options, cli_problem_options};
    for (int i = 0; !chosen->takes_problems && i < MX_COUNT(stating); i++) {
        const cli_option *idle = cli_first_given(stating[i], arguments);
        if (idle)
            cli_bad_usage("pack %s takes no %s", chosen->name, idle->name);
    }
    cli_require_model(&settings->model, arguments);
    if (!settings->file_count || settings->model.folder || settings->problem.weights)
        return;
    /* Of a problem's options, only the schedule applies to a manifest. */
    const cli_option *given = cli_first_given(cli_problem_options, arguments);
    if (given && strcmp(given->name, "--schedule") == 0)
        given = cli_first_given(given + 1, arguments);
    if (given)
        cli_bad_usage("%s states its own problems, so it takes no %s",
                      settings->files[settings->file_count - 1], given->name);
}

static int pack_main(char **arguments) {
    const verb *chosen = verbs;
    while (chosen->name && !(*arguments && strcmp(*arguments, chosen->name) == 0))
        chosen++;
    cli_option files[MOST_FILES + 1] = {0};
    for (int i = 0; i < chosen->most_files; i++)
        files[i] = (cli_option){"FILE", .offset = FIELD(files) + (size_t)i * sizeof(char *)};
    files[0].help = "manifests to build from; after a verb, the pack";
    pack_settings settings = {.problem = CLI_NO_PROBLEM};
    const cli_group groups[] = {{"Arguments", files, &settings},
                                {"Kernels", kernel_options, &settings},
                                {"Output", output_options, &settings},
                                {"Model", cli_model_options, &settings.model},
                                {"Problem", cli_problem_options, &settings.problem},
                                {0}};
    cli_parse(&cli_pack, groups, arguments + (chosen->name != NULL));
    while (settings.files[settings.file_count])
        settings.file_count++;
    if (settings.file_count < chosen->least_files)
        cli_bad_usage("pack %s needs the file of a pack", chosen->name);
    if (chosen->writes && !settings.output)
        cli_bad_usage("-o is missing");
    if (!chosen->writes && settings.output)
        cli_bad_usage("pack %s writes nothing, so it takes no -o", chosen->name);
    bool merges_in_place = false;
    for (int i = 0; chosen->run == merge && i < settings.file_count; i++)
        merges_in_place |= cli_is_same_file(settings.files[i], settings.output);
    if (!merges_in_place)
        cli_claim_output(groups, settings.output);
    cli_spare_model(&settings.model, settings.output);
    refuse_idle_options(chosen, &settings, arguments);
    return chosen->run(&settings);
}

const cli_command cli_pack = {
    .name = "pack",
    .summary = "compile kernels ahead of time into one file; needs no GPU",
    .usage = "mxjit pack (--model DIR | MANIFEST.lua...) [--target T,...] [--with-ir] -o PACK\n"
             "       mxjit pack list PACK\n"
             "       mxjit pack verify PACK\n"
             "       mxjit pack check PACK (--model DIR | MANIFEST.lua...) [--target T,...]\n"
             "       mxjit pack merge PACK... -o PACK",
    .details =
        "A model needs only its config.json. A manifest has a line for each problem:\n"
        "  gemm { weights = \"mxfp4\", n = 4096, k = 4096, max_m = 8192 }\n"
        "Any program that runs with MXJIT_MANIFEST=FILE adds those that it plans to FILE.\n\n"
        "Examples:\n"
        "  mxjit pack --model Llama-3.1-8B-NVFP4 --tp 2 --target sm_90a -o llama.pack\n"
        "  mxjit pack --weights mxfp4 --n 256 --k 512 --with-ir -o small.pack\n"
        "  mxjit run --weights mxfp4 --n 256 --k 512 --pack small.pack --no-jit --check\n",
    .main = pack_main,
};
