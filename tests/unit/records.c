/* Tuning records: which apply, what survives a rewrite, and what damage does. */
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "compiler/lua/schedule.h"
#include "compiler/planning/rules.h"
#include "mxjit_tune.h"
#include "runtime/base/arithmetic.h"
#include "runtime/plan/request.h"
#include "runtime/store/record_file.h"
#include "tests/support/dice.h"
#include "tests/unit/timed_simulator.h"

/* As release 0.1.0 wrote it. Every later release must take it, so never change this text. */
static const char version_1[] =
    "{\"format\": \"mxjit tuning records\", \"version\": 1, \"records\": [\n"
    "{\"problem\": \"gemm { weights = 'mxfp4', n = 32, k = 128 }\", \"min_m\": 1, \"max_m\": 8, "
    "\"product\": 0, \"ns\": 1900, \"default_ns\": 2100, \"config\": {\"loop\": \"direct\", "
    "\"tile_m\": 8, \"tile_n\": 32, \"tile_k\": 64, \"warps\": 1, \"stages\": 1, \"swizzle\": 128, "
    "\"loader\": \"auto\", \"split_k\": 1, \"split_gain\": 0, \"group_m\": 5, \"blocks\": 0, "
    "\"occupancy\": 1}, \"device\": \"H100 SXM\", \"target\": \"sm_90a\", \"compute_units\": 132, "
    "\"mxjit\": \"0.1.0\", \"search\": \"5c1d0e6f2a9b4738\"}\n"
    "]}\n";

enum { RECORDED = 5, STANDARD = 8 }; /* values of group_m */

static const char *save(const char *name, const char *text, size_t bytes) {
    const char *path = test_scratch_path(name);
    FILE *file = fopen(path, "wb");
    ck_assert(file && fwrite(text, 1, bytes, file) == bytes && fclose(file) == 0);
    return path;
}

static const char *edited(const char *text, const char *old, const char *new) {
    const char *at = strstr(text, old);
    ck_assert_ptr_nonnull(at);
    return test_format("%.*s%s%s", (int)(at - text), text, new, at + strlen(old));
}

static const char *save_edited(const char *name, const char *old, const char *new) {
    const char *text = edited(version_1, old, new);
    return save(name, text, strlen(text));
}

static const char *contents(const char *path) {
    const char *text;
    ck_assert_int_eq(test_shell(&text, "cat '%s'", path), 0);
    return text;
}

static mxjit_status select_for(const mxjit_device *device, mxjit_problem *problem,
                               const mxjit_plan_options *options, mx_choices *selection) {
    mx_request request;
    mxjit_status status = mx_request_read(device, problem, options, problem, &request);
    return status == MXJIT_OK ? mx_schedule_select(&device->facts, &request, selection) : status;
}

static int chosen_group_m(const mxjit_device *device, const mxjit_plan_options *options) {
    mxjit_problem problem = timed_problem(3, 3);
    mx_choices selection;
    ASSERT_OK(select_for(device, &problem, options, &selection));
    const mx_config *config = selection.choices[0].configs;
    ASSERT_OK(mx_check_config(&device->facts, &problem, config, &(mx_resources){0}));
    return config->group_m;
}

static mxjit_status open_offline(const char *path, mxjit_device **device) {
    mxjit_device_options options = {sizeof options, MXJIT_BACKEND_OFFLINE, .records = path};
    return mxjit_device_open(&options, device);
}

TEST(a_record_of_version_1_chooses_the_kernel) {
    save_edited("r.json", "", "");
    mxjit_device *device = timed_open("r.json");
    ck_assert_int_eq(planned_group_m(device, 8), RECORDED);
    ck_assert_int_eq(planned_group_m(device, 9), STANDARD);
    mxjit_plan_options own = {sizeof own, "return function() end", NULL};
    ck_assert_int_eq(chosen_group_m(device, &own), STANDARD);
    mxjit_device_close(device);
}

static const struct {
    const char *old, *new;
    int on_gpu, offline;
} edits[] = {
    {"{\"format\"", "\xEF\xBB\xBF\r\n\t{\"by\": [1], \"format\"", RECORDED, RECORDED},
    {"\"swizzle\": 128, ", "", RECORDED, RECORDED},
    {"[\n", "[7, {}, ", RECORDED, RECORDED},
    {"H100 SXM", "H200", STANDARD, RECORDED},
    {"132", "114", STANDARD, RECORDED},
    {"sm_90a", "sm_80", STANDARD, STANDARD},
    {"k = 128", "k = 256", STANDARD, STANDARD},
    {"\"max_m\": 8", "\"max_m\": 7", STANDARD, STANDARD},
    {"\"product\": 0", "\"product\": 1", STANDARD, STANDARD},
    {"\"tile_n\": 32", "\"tile_n\": 17", STANDARD, STANDARD},
};

LOOP_TEST(a_record_holds_only_where_it_is_at_home_and_legal, MX_COUNT(edits)) {
    const char *path = save_edited("r.json", edits[_i].old, edits[_i].new);
    mxjit_device *gpu = timed_open("r.json"), *offline;
    ASSERT_OK(open_offline(path, &offline));
    ck_assert_int_eq(chosen_group_m(gpu, NULL), edits[_i].on_gpu);
    ck_assert_int_eq(chosen_group_m(offline, NULL), edits[_i].offline);
    mxjit_device_close(gpu);
    mxjit_device_close(offline);
}

typedef struct {
    const char *old, *new, *message;
} damage;

static const damage typos[] = {
    {"\"swizzle\"", "\"cluster\"", "has no field \"cluster\""},
    {"direct", "unheard of", "\"loop\" has a value that it cannot take"},
    {"\"warps\": 1", "\"warps\": 4294967297", "\"warps\" has a value"},
    {"\"tile_m\": 8", "\"tile_m\": \"8\"", "\"tile_m\" has a value"},
    {"\"stages\": 1, ", "", "\"stages\" is missing"},
    {"\"max_m\": 8", "\"max_m\": \"8\"", "\"max_m\" must be a whole number"},
    {"\"target\"", "\"traget\"", "\"target\" must be a string"},
    {"\"config\"", "\"konfig\"", "\"config\" must be an object"},
};

LOOP_TEST(a_typo_is_named_unless_a_later_release_or_the_cache_has_it, MX_COUNT(typos)) {
    const char *text = edited(version_1, typos[_i].old, typos[_i].new);
    save("r.json", text, strlen(text));
    mxjit_device *device = timed_open("r.json");
    mxjit_problem problem = timed_problem(3, 3);
    mxjit_plan *plan;
    ASSERT_REFUSED(mxjit_plan_create(device, &problem, NULL, &plan), MXJIT_BAD_FILE,
                   typos[_i].message);
    ASSERT_CONTAINS(mxjit_last_error(), "r.json: in a tuning record of gemm {");
    problem.k *= 2;
    ASSERT_OK(mxjit_supported(device, &problem));
    mxjit_device_close(device);

    const char *later = edited(text, "0.1.0", "1000.0.0");
    save("later.json", later, strlen(later));
    (void)mkdir(test_scratch_path("cache"), 0777);
    save("cache/tuning.json", text, strlen(text));
    for (int i = 0; i < 2; i++) {
        device = timed_open(i ? "later.json" : NULL);
        ck_assert_int_eq(chosen_group_m(device, NULL), STANDARD);
        mxjit_device_close(device);
    }
}

static const damage damages[] = {
    {"]}\n", "", "r.json:3: the tuning records are damaged"},
    {"\"ns\"", "\"min_m\"", "r.json:2: the tuning records are damaged: duplicate"},
    {"\"version\": 1", "\"version\": 2", "version 2, and mxjit"},
    {"mxjit tuning", "other", "is not a file of mxjit tuning records"},
    {"\"records\":", "\"results\":", "lacks its list"},
};

LOOP_TEST(a_damaged_file_is_named_and_never_overwritten, MX_COUNT(damages)) {
    const char *path = save_edited("r.json", damages[_i].old, damages[_i].new);
    const char *before = contents(path);
    mxjit_device *device;
    ASSERT_REFUSED(open_offline(path, &device), MXJIT_BAD_FILE, damages[_i].message);
    ASSERT_REFUSED(mxjit_records_merge(path, save_edited("good.json", "", "")), MXJIT_BAD_FILE,
                   damages[_i].message);
    ck_assert_str_eq(contents(path), before);
}

TEST(damaged_records_in_the_cache_stop_tuning_but_not_planning) {
    ck_assert_int_eq(mkdir(test_scratch_path("cache"), 0777), 0);
    save_edited("cache/tuning.json", "]}", "");
    mxjit_device *device = timed_open(NULL);
    ck_assert_int_eq(chosen_group_m(device, NULL), STANDARD);
    mxjit_problem problem = timed_problem(1, 1);
    ASSERT_REFUSED(mxjit_tune(device, &problem, 1, NULL), MXJIT_BAD_FILE, "tuning.json");
    mxjit_device_close(device);
}

TEST(a_rewrite_loses_nothing) {
    const char *text = edited(version_1, "\"ns\"", "\"note\": \"Zo\xC3\xAB's\", \"ns\"");
    text = edited(text, "[\n", "[\n{\"future\": [1.5, null]},\n");
    text = edited(text, "\"records\":", "\"cluster\": {\"name\": \"a\"}, \"records\":");
    const char *path = save("r.json", text, strlen(text)), *link = test_scratch_path("link.json");
    ck_assert(chmod(path, 0640) == 0 && symlink(path, link) == 0);

    ASSERT_OK(mxjit_records_merge(link, save_edited("new.json", "1900", "1800")));
    const char *note_last = edited(text, "\"note\": \"Zo\xC3\xAB's\", \"ns\": 19", "\"ns\": 18");
    ck_assert_str_eq(contents(path),
                     edited(note_last, "4738\"", "4738\", \"note\": \"Zo\xC3\xAB's\""));
    struct stat about;
    ck_assert(stat(path, &about) == 0 && (about.st_mode & 0777) == 0640);
}

TEST(concurrent_writers_keep_each_others_records) {
    enum { WRITERS = 8, EACH = 5 };
    const char *path = test_scratch_path("new/all.json");
    for (int writer = 0; writer < WRITERS; writer++) {
        if (fork() != 0)
            continue;
        int failures = 0;
        for (int i = 0; i < EACH; i++) {
            const char *name = test_format("GPU %d.%d", writer, i);
            failures += mxjit_records_merge(path, save_edited(name, "H100 SXM", name)) != MXJIT_OK;
        }
        _exit(failures);
    }
    for (int writer = 0, status; writer < WRITERS; writer++)
        ck_assert(wait(&status) > 0 && status == 0);
    json_t *document;
    ASSERT_OK(mx_record_file_read(path, &document));
    ck_assert_int_eq(json_array_size(mx_record_list(document)), WRITERS * EACH);
    json_decref(document);
}

/* Mostly swaps a value for another, since the parser would stop at nearly any other change. */
static const char *mutated(dice *d, const char *text) {
    static const char *const values[] = {"-1",   "0",  "9223372036854775807", "1e308", "null", "[]",
                                         "\"\"", "{}", "\"\\u0000\"",         "true",  "256"};
    int at = dice_between(d, 0, (int)strlen(text));
    const char *colon = strstr(text + at, ": ");
    if (!colon || dice_one_in(d, 4))
        return test_format("%.*s%c%s", at, text, dice_between(d, 0, 255),
                           text + at + (text[at] != 0));
    const char *value = dice_one_in(d, 12) ? test_format("\"%0700d\"", 0)
                                           : values[dice_between(d, 0, MX_COUNT(values) - 1)];
    return test_format("%.*s: %s%s", (int)(colon - text), text, value,
                       colon + strcspn(colon, ",}"));
}

TEST(a_mutated_file_is_refused_or_gives_a_legal_choice) {
    dice d = {test_seed()};
    int refused = 0, applied = 0, passed_over = 0;
    for (int round = 0; round < (test_options.full ? 20000 : 400); round++) {
        const char *text = version_1;
        for (int i = dice_between(&d, 1, 3); i > 0; i--)
            text = mutated(&d, text);
        mxjit_device *device;
        mxjit_status status = open_offline(save("r.json", text, strlen(text)), &device);
        mxjit_problem problem = timed_problem(3, 3);
        if (status == MXJIT_OK) {
            status = select_for(device, &problem, NULL, &(mx_choices){0});
            if (status != MXJIT_OK)
                mxjit_device_close(device);
        }
        if (status != MXJIT_OK) {
            ASSERT_REFUSED(status, MXJIT_BAD_FILE, "r.json");
            refused++;
            continue;
        }
        ASSERT_OK(mxjit_records_merge(test_scratch_path("r.json"), test_scratch_path("r.json")));
        ++*(chosen_group_m(device, NULL) == STANDARD ? &passed_over : &applied);
        mxjit_device_close(device);
    }
    ck_assert(refused > 0 && applied > 0 && passed_over > 0);
}
