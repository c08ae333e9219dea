/* The Lua host: buckets of M, what a schedule sees, and what it is told when it errs. */
#include "compiler/lua/schedule.h"

#include <string.h>

#include "compiler/planning/rules.h"
#include "runtime/base/arithmetic.h"
#include "runtime/problem/problem.h"
#include "tests/support/harness.h"

static const mx_device_facts h100 = {"NVIDIA H100", "sm_90a", 132, 232448, false};

static const mxjit_problem layer = {.size = sizeof layer,
                                    .weights = MXJIT_NVFP4,
                                    .block = 16,
                                    .x = MXJIT_F16,
                                    .y = MXJIT_F32,
                                    .n = 4096,
                                    .k = 2048,
                                    .min_m = 1,
                                    .max_m = MX_MAX_M};

static mx_choices selection;

static mxjit_status select_from(const char *source, int64_t min_m, int64_t max_m) {
    mxjit_problem problem = layer;
    problem.min_m = min_m;
    problem.max_m = max_m;
    return mx_schedule_select(&h100, &(mx_request){&problem, source, .schedule_name = "my.lua"},
                              &selection);
}

/* The body starts on line 2. */
static const char *schedule(const char *body) {
    return test_format("return function(problem, device)\n%s\nend", body);
}

/* Answers with one configuration for every M, but for a `group_m` that the test computes. */
static const char *schedule_with_group(const char *expression) {
    ASSERT_OK(select_from(NULL, 4096, 4096));
    char config[MX_SCHEDULE_BYTES];
    mx_config_describe(&selection.choices[0].configs[0], config);
    return schedule(test_format("local c = %s; c.group_m = %s; return c", config, expression));
}

static void assert_choice(int index, int64_t min_m, int64_t max_m, int group_m) {
    ck_assert_int_eq(selection.choices[index].min_m, min_m);
    ck_assert_int_eq(selection.choices[index].max_m, max_m);
    ck_assert_int_eq(selection.choices[index].configs[0].group_m, group_m);
}

static void assert_same_config(const mx_config *a, const mx_config *b) {
    ck_assert_mem_eq(a, b, sizeof *a);
}

TEST(each_bucket_is_asked_at_its_upper_end) {
    const int ends[] = {8,   16,  32,  48,   64,   96,   128,  192, 256,
                        384, 512, 768, 1024, 1536, 2048, 3072, 4096};
    ASSERT_OK(select_from(schedule_with_group("problem.m / 8"), 1, MX_MAX_M));
    ck_assert_int_eq(selection.count, MX_COUNT(ends) + 1);
    for (int i = 0; i < MX_COUNT(ends); i++)
        assert_choice(i, i ? ends[i - 1] + 1 : 1, ends[i], ends[i] / 8);
    assert_choice(MX_COUNT(ends), 4097, MX_MAX_M, 8192 / 8);
}

TEST(a_narrow_range_meets_only_its_buckets) {
    ASSERT_OK(select_from(schedule_with_group("problem.m"), 48, 70));
    ck_assert_int_eq(selection.count, 3);
    assert_choice(0, 48, 48, 48);
    assert_choice(1, 49, 64, 64);
    assert_choice(2, 65, 70, 96);
}

TEST(equal_neighbours_merge) {
    ASSERT_OK(select_from(schedule_with_group("problem.m == 128 and 2 or 1"), 3, 100000));
    ck_assert_int_eq(selection.count, 3);
    assert_choice(0, 3, 96, 1);
    assert_choice(1, 97, 128, 2);
    assert_choice(2, 129, 100000, 1);
}

TEST(a_narrow_plan_picks_the_kernel_of_a_wide_one) {
    ASSERT_OK(select_from(NULL, 1, MX_MAX_M));
    mx_choices wide = selection;
    for (int i = 0; i < wide.count; i++) {
        ASSERT_OK(select_from(NULL, wide.choices[i].min_m, wide.choices[i].min_m));
        ck_assert_int_eq(selection.count, 1);
        assert_same_config(&selection.choices[0].configs[0], &wide.choices[i].configs[0]);
    }
}

static const char *const deferring[] = {
    "return nil",
    "return mxjit.default()",
    "mxjit.default().stages = 1000; return mxjit.default()",
    "local default = mxjit.default; math, mxjit, ipairs = nil; return default()",
    "return require('default')(problem, device)",
};

LOOP_TEST(a_schedule_can_defer_to_the_built_in_one, MX_COUNT(deferring)) {
    ASSERT_OK(select_from(NULL, 1, MX_MAX_M));
    mx_choices built_in = selection;
    ASSERT_OK(select_from(schedule(deferring[_i]), 1, MX_MAX_M));
    ck_assert_int_eq(selection.count, built_in.count);
    for (int i = 0; i < selection.count; i++) {
        ck_assert_int_eq(selection.choices[i].max_m, built_in.choices[i].max_m);
        assert_same_config(&selection.choices[i].configs[0], &built_in.choices[i].configs[0]);
    }
}

TEST(a_schedule_sees_the_problem_and_the_device) {
    const char *body = "local seen = {}\n"
                       "for _, facts in ipairs{problem, device} do\n"
                       "  for k, v in pairs(facts) do seen[#seen + 1] = k..'='..tostring(v) end\n"
                       "end\n"
                       "error(table.concat(seen, ' '))";
    ASSERT_REFUSED(
        select_from(schedule(body), 20, 20), MXJIT_BAD_SCHEDULE,
        "activation=none batch_invariant=false block=16 decoder_bytes=0 groups=1 k=2048 "
        "m=32 min_m=17 n=4096 op=gemm operand_bits=16 padded=false rows=32 segments=0 top_k=0 "
        "unaligned=false weight_bits=4 "
        "weights=nvfp4 x=f16 y=f32 compute_units=132 has_async_copies=true "
        "has_copy_engine=true has_tensor_memory=false has_warp_copies=false "
        "has_warpgroup_mma=true multiplies_codes=false name=NVIDIA H100 "
        "shared_bytes=232448 target=sm_90a tile_k_step=64 tile_m_step=8 tile_n_step=16 "
        "(for m = 32)");
}

TEST(the_annotations_and_the_manual_name_every_field) {
    const char *body = "local names = {}\n"
                       "for _, facts in ipairs{problem, device, mxjit.default()} do\n"
                       "  for name in pairs(facts) do names[#names + 1] = name end\n"
                       "end\n"
                       "error(table.concat(names, ' ') .. ';')";
    ASSERT_REFUSED(select_from(schedule(body), 1, 1), MXJIT_BAD_SCHEDULE, "tile_m");
    const char *names = strchr(mxjit_last_error(), ' '), *missing;
    test_shell(&missing,
               "cd '%s'; for name in %.*s; do grep -q \"@field $name[? ]\" "
               "schedules/annotations/mxjit.lua && grep -q \"\\`$name\\`\" docs/schedules.md || "
               "echo $name; done",
               SOURCE_DIR, (int)strcspn(names, ";"), names);
    ck_assert_str_eq(missing, "");
}

TEST(nothing_is_carried_from_bucket_to_bucket) {
    const char *source = "local calls = 0\n"
                         "return function(problem)\n"
                         "  assert(calls == 0 and not math.seen and problem.n == 4096)\n"
                         "  calls, math.seen, problem.n = 1, true, 1\n"
                         "end";
    ASSERT_OK(select_from(source, 1, MX_MAX_M));
}

TEST(check_tells_what_a_configuration_takes) {
    ASSERT_OK(select_from(NULL, 100, 100));
    mx_resources taken;
    ASSERT_OK(mx_check_config(&h100, &layer, &selection.choices[0].configs[0], &taken));
    const char *body = "local r = mxjit.check(mxjit.default())\n"
                       "error(r.threads .. '/' .. r.shared_bytes .. '/' .. r.registers)";
    ASSERT_REFUSED(select_from(schedule(body), 100, 100), MXJIT_BAD_SCHEDULE,
                   test_format(" %d/%d/%d ", taken.threads, taken.shared_bytes, taken.registers));
}

TEST(an_illegal_tile_gets_the_compilers_reason) {
    ASSERT_OK(select_from(NULL, 100, 100));
    mx_config odd = selection.choices[0].configs[0];
    odd.tile_n = 17;
    ASSERT_STATUS(mx_check_config(&h100, &layer, &odd, &(mx_resources){0}), MXJIT_BAD_SCHEDULE);
    const char *reason = test_format("my.lua:3: %s", mxjit_last_error());

    const char *returned = "local c = mxjit.default(); c.tile_n = 17\nreturn c";
    ASSERT_REFUSED(select_from(schedule(returned), 100, 100), MXJIT_BAD_SCHEDULE, reason);
    const char *checked = "local c = mxjit.default(); c.tile_n = 17\n"
                          "local fits, why = mxjit.check(c); error(fits == nil and why)";
    ASSERT_REFUSED(select_from(schedule(checked), 100, 100), MXJIT_BAD_SCHEDULE, reason);
}

static const struct {
    const char *fields;
    const char *reason;
} illegal_clusters[] = {
    {"cluster_k=2", "needs blocks = 0"},
    {"cluster_k=3, blocks=0", "must be 1, 2 or 4"},
    {"cluster_k=2, cluster_n=2, blocks=0", "cluster_n = 1"},
    {"cluster_n=2, loader='threads'", "by TMA"},
    {"cluster_n=2, loop='pipelined'", "only the specialized loop"},
    {"lookahead=2, loop='direct'", "only the loops with producers"},
};

LOOP_TEST(a_cluster_that_cannot_work_is_refused, MX_COUNT(illegal_clusters)) {
    const char *body =
        test_format("return {loop='specialized', tile_m=16, tile_n=64, warps=4, stages=2, %s}",
                    illegal_clusters[_i].fields);
    ASSERT_REFUSED(select_from(schedule(body), 16, 16), MXJIT_BAD_SCHEDULE,
                   illegal_clusters[_i].reason);
}

/* With the producers' registers 256 tokens would fit, but ptxas refuses such a kernel. */
TEST(a_wgmma_must_fit_the_registers_that_a_kernel_starts_with) {
    static const char body[] =
        "return {loop='specialized', tile_m=%d, tile_n=64, warps=4, stages=2, occupancy=2}";
    ASSERT_OK(select_from(schedule(test_format(body, 192)), 100, 100));
    ASSERT_REFUSED(select_from(schedule(test_format(body, 256)), 100, 100), MXJIT_BAD_SCHEDULE,
                   "registers");
}

TEST(the_first_legal_entry_of_a_list_is_chosen) {
    const char *body = "local function with(field, value)\n"
                       "  local c = mxjit.default(); c[field] = value; return c\n"
                       "end\n"
                       "return {with('tile_n', 17), with('stages', 0), with('group_m', 5), {}}";
    ASSERT_OK(select_from(schedule(body), 100, 100));
    assert_choice(0, 100, 100, 5);
}

TEST(check_turns_down_a_number_out_of_range) {
    const char *body = "local c = mxjit.default(); c.stages = 0\n"
                       "local fits, why = mxjit.check(c)\n"
                       "assert(fits == nil and why:find('stages is 0'))";
    ASSERT_OK(select_from(schedule(body), 1, 1));
}

static const struct {
    const char *line_3;
    const char *message;
} mistakes[] = {
    {"c.tilem = 64", "my.lua:3: a configuration has no field 'tilem'; did you mean 'tile_m'?"},
    {"c.STAGES = 4 -- STAGES = 3", "my.lua:3: a configuration has no field 'STAGES'; did you"},
    {"c.colour = 1", "my.lua:3: a configuration has no field 'colour'; it has "},
    {"c[1] = 64", "my.lua:4: a configuration has only named fields"},
    {"c.stages = c.stage + 1", "my.lua:3: a configuration has no field 'stage'; did you mean"},
    {"mxjit.check{stage = 1}", "my.lua:3: a configuration has no field 'stage'"},
    {"mxjit.check()", "my.lua:3: a configuration is a table, not no value"},
    {"c.stages = problem.M", "my.lua:3: problem has no field 'M'; did you mean 'm'?"},
    {"c.stages = device.sms",
     "my.lua:3: device has no field 'sms'; it has compute_units, has_async"},
    {"c.stages = '4'", "my.lua:3: stages must be a number, not a string"},
    {"c.stages = 2.5", "my.lua:3: stages must be a whole number, not 2.5"},
    {"c.stages = 0 / 0", "my.lua:3: stages must be a whole number"},
    {"c.stages = -1", "my.lua:3: stages is -1, but must be from 1 to "},
    {"c.stages = (1 << 32) + 4", "my.lua:3: stages is 4294967300, but must be"},
    {"c.stages = nil", "my.lua:4: the configuration lacks stages"},
    {"c.loop = 1", "my.lua:3: loop must be a string, not a number"},
    {"c.loop = direct", "my.lua:3: 'direct' is not defined"},
    {"c.loop = 'specialised'", "my.lua:3: loop has no choice 'specialised'; did you mean 'speci"},
    {"c = {}", "my.lua:4: the schedule returned an empty table"},
    {"c.stages = 0; c = {c, c}",
     "no configuration in the list is legal; of the first, stages is 0"},
    {"c.tilem = 8; c = {c}", "my.lua:3: a configuration has no field 'tilem'"},
    {"c = false", "my.lua:4: a configuration is a table, not boolean"},
    {"while true do end", "my.lua:3: the script runs too long"},
    {"c = 'x' while true do c = c .. c end", "my.lua:3: the script needs more than"},
};

LOOP_TEST(a_mistake_gets_file_line_and_reason, MX_COUNT(mistakes)) {
    const char *body = test_format("local c = mxjit.default()\n%s\nreturn c", mistakes[_i].line_3);
    ASSERT_REFUSED(select_from(schedule(body), 1, 1), MXJIT_BAD_SCHEDULE, mistakes[_i].message);
}

TEST(a_file_must_return_a_function) {
    ASSERT_REFUSED(select_from("", 1, 1), MXJIT_BAD_SCHEDULE,
                   "my.lua:1: a schedule file returns function(problem, device), not nil");
    ASSERT_REFUSED(select_from("\nreturn {tile_m = 64}", 1, 1), MXJIT_BAD_SCHEDULE,
                   "my.lua:2: a schedule file returns function(problem, device), not table");
}
