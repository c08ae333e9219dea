/* The tuner's decisions, on a device whose times are scripted. */
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "mxjit_tune.h"
#include "runtime/base/arithmetic.h"
#include "runtime/launch/plan.h"
#include "tests/unit/runtime_fixture.h"
#include "tests/unit/timed_simulator.h"

enum { STANDARD = 8 }; /* the built-in schedule's group_m */

static struct {
    int events[MXJIT_TUNE_REJECTED + 1];
    int stop_after; /* so many decided buckets */
    mxjit_tune_progress last;
    const char *rejection;
} heard;

static int observe(void *context, const mxjit_tune_progress *progress) {
    ck_assert_ptr_eq(context, &heard);
    heard.events[progress->event]++;
    heard.last = *progress;
    if (progress->event == MXJIT_TUNE_REJECTED)
        heard.rejection = test_format("%s", progress->note);
    return heard.stop_after && heard.events[MXJIT_TUNE_DECIDED] == heard.stop_after;
}

static const char *three_candidates(void) {
    return test_format("return function() return {%s, %s, %s} end", timed_config(1),
                       timed_config(2), timed_config(3));
}

static void tune(mxjit_device *device, int64_t min_m, int64_t max_m, mxjit_tune_options options) {
    mxjit_problem problem = timed_problem(min_m, max_m);
    options.size = sizeof options;
    options.schedule = three_candidates();
    options.observer = observe;
    options.context = &heard;
    memset(heard.events, 0, sizeof heard.events);
    ASSERT_OK(mxjit_tune(device, &problem, 1, &options));
}

static const struct {
    timed_script script;
    int winner;
} searches[] = {
    {{.microseconds = {0, 9, 7, 8}}, 2},
    {{.microseconds = {0, 12, 11, 10.1}}, STANDARD},
    {{.microseconds = {0, 9.95, 9.9, 10}}, STANDARD},           /* a gain that could be noise */
    {{.microseconds = {0, 9, 2, 8}, .slow_when_ragged = 2}, 3}, /* it would lose at M = 17 */
};

LOOP_TEST(the_fastest_wins_if_it_is_nowhere_slower_than_the_default, 4) {
    timed = searches[_i].script;
    mxjit_device *device = timed_open(NULL);
    ck_assert_int_eq(planned_group_m(device, 20), STANDARD); /* which the cache now has */
    tune(device, 20, 20, (mxjit_tune_options){0});
    ck_assert_int_eq(heard.events[MXJIT_TUNE_DECIDED], 1);
    ck_assert_int_eq(planned_group_m(device, 20), searches[_i].winner);
    ck_assert_int_eq(planned_group_m(device, 32), searches[_i].winner);
    ck_assert_int_eq(planned_group_m(device, 16), STANDARD);
    mxjit_device_close(device);
}

LOOP_TEST(a_fast_candidate_that_is_wrong_in_a_call_or_in_a_graph_is_rejected, 2) {
    timed = (timed_script){.microseconds = {0, 9, 1, 8}};
    *(_i ? &timed.idle_in_graphs : &timed.drops_k_tail) = 2;
    mxjit_device *device = timed_open(NULL);
    tune(device, 1, 1, (mxjit_tune_options){0});
    ck_assert_int_eq(heard.events[MXJIT_TUNE_REJECTED], 1);
    ASSERT_CONTAINS(heard.rejection, "group_m=2");
    ASSERT_CONTAINS(heard.rejection, "elements are wrong");
    ck_assert_int_eq(planned_group_m(device, 1), 3);
    mxjit_device_close(device);
}

TEST(a_wrong_default_is_an_error_and_no_record) {
    timed = (timed_script){.drops_k_tail = STANDARD};
    mxjit_device *device = timed_open("records.json");
    mxjit_problem problem = timed_problem(1, 1);
    mxjit_tune_options options = {.size = sizeof options, .candidates = 1};
    ASSERT_REFUSED(mxjit_tune(device, &problem, 1, &options), MXJIT_WRONG_RESULT, "in tuning gemm");
    ck_assert_int_ne(test_shell(NULL, "grep -q config %s", test_scratch_path("records.json")), 0);
    mxjit_device_close(device);
}

TEST(other_processes_take_the_same_kernel_without_timing) {
    timed = (timed_script){.microseconds = {0, 9, 7, 8}};
    mxjit_device *device = timed_open(NULL);
    tune(device, 1, 1, (mxjit_tune_options){0});
    mxjit_device_close(device);
    timed = (timed_script){.microseconds = {0, 1, 7, 8}}; /* their own timing would disagree */
    for (int rank = 0; rank < 4; rank++) {
        if (fork() != 0)
            continue;
        device = timed_open(NULL);
        tune(device, 1, 1, (mxjit_tune_options){0});
        _exit(planned_group_m(device, 1) == 2 && !timed.replays && !device->compiled ? 0 : 1);
    }
    for (int rank = 0, status; rank < 4; rank++)
        ck_assert(wait(&status) > 0 && status == 0);
}

TEST(an_interrupted_job_goes_on_where_it_stopped) {
    timed = (timed_script){.microseconds = {0, 9, 7, 8}};
    mxjit_device *device = timed_open(NULL);
    heard.stop_after = 1;
    tune(device, 1, 32, (mxjit_tune_options){0});
    ck_assert(heard.last.done == 1 && heard.last.total == 3);
    heard.stop_after = 0;
    tune(device, 1, 32, (mxjit_tune_options){0});
    ck_assert_int_eq(heard.events[MXJIT_TUNE_KNOWN], 1);
    ck_assert_int_eq(heard.events[MXJIT_TUNE_DECIDED], 2);
    ck_assert_int_eq(heard.last.done, 3);

    timed.microseconds[3] = 5;
    tune(device, 1, 1, (mxjit_tune_options){.flags = MXJIT_TUNE_AGAIN});
    ck_assert_int_eq(planned_group_m(device, 1), 3);
    /* Another search is run anew, but what the record chose takes part. */
    tune(device, 1, 1, (mxjit_tune_options){.candidates = 1});
    ck_assert_int_eq(heard.events[MXJIT_TUNE_DECIDED], 1);
    ck_assert_int_eq(planned_group_m(device, 1), 3);
    mxjit_device_close(device);
}

TEST(a_spent_budget_starts_nothing) {
    mxjit_device *device = timed_open(NULL);
    tune(device, 1, 32, (mxjit_tune_options){.seconds = 1e-9});
    ck_assert(heard.last.done == 0 && heard.last.total == 3);
    ck_assert(timed.replays == 0 && device->compiled == 0);
    mxjit_device_close(device);
}

static int dawdle(void *context, const mxjit_tune_progress *progress) {
    if (strcmp(progress->note, "compiling the default") == 0)
        usleep(100000);
    observe(context, progress);
    return progress->event == MXJIT_TUNE_HURRIED;
}

/* The first of 1,601 buckets gets 75 ms of this budget for compiling. */
TEST(a_race_that_ran_short_of_time_is_run_again) {
    timed = (timed_script){.microseconds = {0, 9, 7, 8}};
    mxjit_problem problems[101];
    for (int i = 0; i < MX_COUNT(problems); i++)
        problems[i] = timed_problem(1, i == 0);
    mxjit_device *device = timed_open(NULL);
    mxjit_tune_options options = {.size = sizeof options,
                                  .schedule = three_candidates(),
                                  .seconds = 300,
                                  .observer = dawdle,
                                  .context = &heard};
    ASSERT_OK(mxjit_tune(device, problems, MX_COUNT(problems), &options));
    ck_assert_int_eq(heard.events[MXJIT_TUNE_HURRIED], 1);
    ck_assert_int_eq(planned_group_m(device, 1), STANDARD);
    tune(device, 1, 1, (mxjit_tune_options){0});
    ck_assert_int_eq(planned_group_m(device, 1), 2);
    mxjit_device_close(device);
}

static const mxjit_problem others[] = {
    {.op = MXJIT_GEMM, .y = MXJIT_F32, .flags = MXJIT_PROBLEM_ACCUMULATE},
    {.op = MXJIT_GEMM, .acts = MXJIT_MXFP8_E4M3},
    {.op = MXJIT_BMM, .groups = 2},
    {.op = MXJIT_GROUPED, .groups = 2},
    {.op = MXJIT_MOE, .groups = 2, .top_k = 2},
};

/* A MoE layer's winners are each the best of their own product, and meet only in the end. */
LOOP_TEST(every_op_can_be_tuned, MX_COUNT(others)) {
    timed = (timed_script){.microseconds = {0, 9, 7, 8, 6}};
    mxjit_problem problem = others[_i];
    problem.size = sizeof problem;
    problem.weights = MXJIT_MXFP4;
    problem.n = problem.k = 64;
    problem.max_m = 1;
    mxjit_tune_options options = {
        .size = sizeof options,
        .schedule =
            test_format("return function(p) return p.activation == 'none' and {%s, %s} "
                        "or {%s, %s} end",
                        timed_config(1), timed_config(2), timed_config(3), timed_config(4))};
    mxjit_device *device = timed_open(NULL);
    mxjit_plan *plan;
    ASSERT_OK(mxjit_tune(device, &problem, 1, &options));
    ASSERT_OK(mxjit_plan_create(device, &problem, NULL, &plan));
    const char *chosen = "";
    for (int i = 0; i < plan->program->kernel_count; i++)
        chosen = test_format("%s%s", chosen, plan->program->kernels[i].schedule);
    ASSERT_CONTAINS(chosen, "group_m=2");
    ck_assert((strstr(chosen, "group_m=4") != NULL) == (problem.op == MXJIT_MOE));
    mxjit_plan_destroy(plan);
    mxjit_device_close(device);
}

TEST(a_record_serves_every_spelling_of_its_activation_and_no_other) {
    timed = (timed_script){.microseconds = {0, 9, 7, 8}};
    mxjit_problem problem = {.size = sizeof problem,
                             .weights = MXJIT_MXFP4,
                             .n = 64,
                             .k = 64,
                             .max_m = 1,
                             .expression = "relu(gate) * up"};
    mxjit_tune_options options = {.size = sizeof options, .schedule = three_candidates()};
    mxjit_device *device = timed_open(NULL);
    ASSERT_OK(mxjit_tune(device, &problem, 1, &options));
    for (int i = 0; i < 2; i++) {
        mxjit_plan *plan;
        ASSERT_OK(mxjit_problem_set_activation(&problem, i ? "up * abs(gate)" : "up*RELU( gate )"));
        ASSERT_OK(mxjit_plan_create(device, &problem, NULL, &plan));
        ck_assert_int_eq(plan->program->buckets[0].chosen_by, i ? MX_BY_DEFAULT : MX_BY_RECORD);
        mxjit_plan_destroy(plan);
    }
    mxjit_device_close(device);
}

TEST(shards_share_the_searches_and_merge) {
    timed = (timed_script){.microseconds = {0, 9, 7, 8}};
    const char *all = test_scratch_path("all.json");
    for (int shard = 0; shard < 2; shard++) {
        const char *name = test_format("%d.json", shard);
        mxjit_device *device = timed_open(name);
        tune(device, 1, 32, (mxjit_tune_options){.shard = shard, .shards = 2});
        ck_assert_int_eq(heard.events[MXJIT_TUNE_DECIDED], 2 - shard);
        mxjit_device_close(device);
        ASSERT_OK(mxjit_records_merge(all, test_scratch_path(name)));
    }
    ASSERT_REFUSED(mxjit_records_merge(all, test_scratch_path("2.json")), MXJIT_BAD_FILE, "2.json");
    mxjit_device *device = timed_open("all.json");
    tune(device, 1, 32, (mxjit_tune_options){0});
    ck_assert_int_eq(heard.events[MXJIT_TUNE_KNOWN], 3);
    mxjit_device_close(device);
}

TEST(the_simulator_never_makes_a_record) {
    const char *path = test_scratch_path("records.json");
    mxjit_device_options options = {sizeof options, MXJIT_BACKEND_SIM, .records = path};
    mxjit_device *device;
    ASSERT_OK(mxjit_device_open(&options, &device));
    mxjit_problem problem = timed_problem(1, 1);
    ASSERT_REFUSED(mxjit_tune(device, &problem, 1, NULL), MXJIT_UNSUPPORTED, "needs a GPU");
    ck_assert_int_ne(access(path, F_OK), 0);
    mxjit_device_close(device);
}

TEST(bad_arguments_are_refused_before_any_work) {
    mxjit_device *device = timed_open(NULL);
    mxjit_problem problems[] = {timed_problem(1, 1), timed_problem(1, 1)};
    problems[1].k = 33;
    ASSERT_REFUSED(mxjit_tune(device, problems, 2, NULL), MXJIT_INVALID_ARGUMENT, "K is 33");
    mxjit_tune_options options = {.size = sizeof options, .shard = 2, .shards = 2};
    ASSERT_REFUSED(mxjit_tune(device, problems, 1, &options), MXJIT_INVALID_ARGUMENT, "no shard 2");
    options = (mxjit_tune_options){.size = sizeof options, .candidates = 257};
    ASSERT_REFUSED(mxjit_tune(device, problems, 1, &options), MXJIT_UNSUPPORTED, "limit of 256");
    ck_assert_int_eq(device->compiled, 0);
    mxjit_device_close(device);
}

TEST(tuning_is_refused_during_a_capture_which_stays_valid) {
    mock_cuda *mock = mock_start();
    mxjit_device_options options = mock_options();
    options.flags = 0;
    mxjit_device *device;
    ASSERT_OK(mxjit_device_open(&options, &device));
    mxjit_tune_options how = {.size = sizeof how};
    mxjit_problem problem = timed_problem(1, 1);
    void *graph;
    ASSERT_OK(device->driver->create_stream(device->self, &how.stream));
    ASSERT_OK(device->driver->begin_capture(device->self, how.stream));
    ASSERT_REFUSED(mxjit_tune(device, &problem, 1, &how), MXJIT_INVALID_ARGUMENT, "being captured");
    ASSERT_OK(device->driver->end_capture(device->self, how.stream, &graph));
    device->driver->destroy_graph(device->self, graph);
    device->driver->destroy_stream(device->self, how.stream);
    mxjit_device_close(device);
    mock_stop(mock);
}
