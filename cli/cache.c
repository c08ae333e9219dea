/* mxjit cache: lists, verifies and clears the disk cache of kernels. */
#include <inttypes.h>
#include <string.h>
#include <time.h>

#include "cli/commands.h"
#include "cli/common/console.h"
#include "cli/common/device.h"
#include "mxjit_cache.h"

typedef enum { SUMMARIZE, LIST, VERIFY, CLEAR } verb;

typedef struct {
    const char *verb;
    cli_device_settings device;
    bool json;
} cache_settings;

static const cli_choice verbs[] = {{"list", LIST}, {"verify", VERIFY}, {"clear", CLEAR}, {0}};

#define FIELD(name) offsetof(cache_settings, name)

static const cli_option options[] = {
    {"VERB", NULL, cli_parse_text, FIELD(verb), .help = "default: only say how full it is",
     .choices = verbs},
    {"--cache-dir", "DIR", cli_parse_text, FIELD(device.cache_dir),
     .help = "default: $MXJIT_CACHE_DIR, or else ~/.cache/mxjit"},
    {"--json", NULL, cli_parse_flag, FIELD(json), .help = "report as one JSON object"},
    {0},
};

typedef struct {
    verb action;
    json_t *shown; /* NULL if entries are printed */
    int64_t entries, kernels, damaged, bytes;
} tally;

static void count(void *context, const mxjit_cache_entry *entry) {
    tally *t = context;
    t->entries++;
    t->kernels += entry->kernel != NULL;
    t->damaged += entry->damaged != 0;
    t->bytes += entry->bytes;
    if (t->action != LIST && !(t->action == VERIFY && entry->damaged))
        return;
    if (t->shown) {
        json_array_append_new(t->shown, json_pack("{s:s, s:s?, s:I, s:I, s:b}",      //
                                                  "file", entry->file,               //
                                                  "kernel", entry->kernel,           //
                                                  "bytes", (json_int_t)entry->bytes, //
                                                  "used", (json_int_t)entry->used,   //
                                                  "damaged", entry->damaged != 0));
        return;
    }
    char day[32] = "";
    struct tm parts;
    if (localtime_r(&(time_t){entry->used}, &parts))
        strftime(day, sizeof day, "%F", &parts);
    printf("%s %8" PRId64 "  %-40s  %s\n", day, entry->bytes, entry->file,
           entry->damaged  ? "DAMAGED"
           : entry->kernel ? entry->kernel
                           : "");
}

static void report(const mxjit_device_info *info, const tally *t) {
    if (t->shown)
        cli_print_json(json_pack("{s:o?, s:I, s:I, s:I, s:I, s:I, s:o}", //
                                 "folder", json_string(info->cache_dir), //
                                 "entries", (json_int_t)t->entries,      //
                                 "kernels", (json_int_t)t->kernels,      //
                                 "damaged", (json_int_t)t->damaged,      //
                                 "bytes", (json_int_t)t->bytes,          //
                                 "limit", (json_int_t)info->cache_limit, //
                                 "files", t->shown));
    else
        printf("%s: %" PRId64 " kernels in %" PRId64 " entries, %" PRId64
               " damaged; %.1f MiB of %.1f MiB\n",
               info->cache_dir, t->kernels, t->entries, t->damaged, (double)t->bytes / (1 << 20),
               (double)info->cache_limit / (1 << 20));
}

static int cache(char **arguments) {
    cache_settings settings = {.device.backend = MXJIT_BACKEND_OFFLINE};
    cli_parse(&cli_cache, (const cli_group[]){{"Options", options, &settings}, {0}}, arguments);
    tally t = {.action = SUMMARIZE};
    if (settings.verb)
        cli_parse_choice(&(cli_option){"cache", .choices = verbs}, settings.verb, &t.action);
    mxjit_device *device = cli_open_device(&settings.device);
    mxjit_device_info info = cli_describe_device(device);
    if (!info.cache_dir)
        cli_fail("there is no cache: none of MXJIT_CACHE_DIR, XDG_CACHE_HOME and HOME is set");
    if (t.action == CLEAR)
        cli_must(mxjit_cache_trim(info.cache_dir, 0));
    t.shown = settings.json ? json_array() : NULL;
    cli_must(mxjit_cache_list(info.cache_dir, count, &t));
    report(&info, &t);
    mxjit_device_close(device);
    return t.action == VERIFY && t.damaged ? CLI_FAILED : CLI_DONE;
}

const cli_command cli_cache = {
    .name = "cache",
    .summary = "list, verify or clear the cache of kernels",
    .usage = "mxjit cache [list|verify|clear] [OPTIONS]",
    .details =
        "verify lists the damaged entries, and gives exit status 1 if there are any; they are\n"
        "compiled again when next needed. clear keeps tuning records. Past its limit,\n"
        "$MXJIT_CACHE_LIMIT or else 1G, the cache drops what was least recently used.\n",
    .main = cache,
};
