/* The built-in schedule has an answer for every problem, on any size of device. */
#include "compiler/lua/schedule.h"

#include "runtime/base/arithmetic.h"
#include "runtime/problem/problem.h"
#include "tests/support/dice.h"
#include "tests/support/harness.h"

static int64_t draw_size(dice *d) {
    return dice_between(d, 1, 1 << dice_between(d, 0, 15));
}

static void assert_scheduled(dice *d, const mx_device_facts *device, mxjit_problem given,
                             int turn) {
    given.flags = DICE_PICK(d, 0, 0, MXJIT_PROBLEM_UNALIGNED, MXJIT_PROBLEM_BATCH_INVARIANT);
    given.n = draw_size(d);
    given.k = draw_size(d) * given.block;
    given.op = turn < 10 ? MXJIT_GEMM : MXJIT_BMM + turn % 4;
    given.groups = given.op == MXJIT_GEMM ? 1 : dice_between(d, 1, 1 << dice_between(d, 0, 10));
    if (given.op == MXJIT_GROUPED && dice_one_in(d, 2))
        given.flags |= MXJIT_PROBLEM_PADDED;
    if (given.op == MXJIT_MOE) {
        given.top_k = dice_between(d, 1, 8);
        given.n = mx_round_up(given.n, given.block);
    }
    mxjit_problem problem;
    ASSERT_OK(mx_problem_resolve(&given, &problem));

    mx_choices selection;
    ASSERT_OK(mx_schedule_select(device, &(mx_request){.problem = &problem}, &selection));
    ck_assert_int_eq(selection.choices[0].min_m, 1);
    ck_assert_int_eq(selection.choices[selection.count - 1].max_m, problem.max_m);
}

LOOP_TEST(every_problem_has_a_legal_configuration, 30) {
    dice d = {test_seed()};
    mx_device_facts device = {"H100", "sm_90a", DICE_PICK(&d, 1, 16, 78, 114, 132), 232448, false};
    mxjit_problem given = {.size = sizeof given};
    given.weights = DICE_PICK(&d, MXJIT_MXFP4, MXJIT_NVFP4, MXJIT_MXFP6_E3M2, MXJIT_MXFP8_E4M3);
    given.block = DICE_PICK(&d, 16, 32, 64, 128);
    assert_scheduled(&d, &device, given, _i);
}

/* The bucket's M would leave each of these groups 64 rows. */
LOOP_TEST(many_padded_groups_get_the_tallest_tile, 2) {
    mx_device_facts device = {"H100", "sm_90a", 132, 232448, false};
    mxjit_problem given = {.size = sizeof given,
                           .op = MXJIT_GROUPED,
                           .weights = MXJIT_MXFP4,
                           .x = MXJIT_MXFP4,
                           .flags = MXJIT_PROBLEM_PADDED | (_i ? MXJIT_PROBLEM_FP8 : 0),
                           .groups = 128,
                           .n = 1536,
                           .k = 2048,
                           .min_m = 80000};
    mxjit_problem problem;
    ASSERT_OK(mx_problem_resolve(&given, &problem));
    mx_choices selection;
    ASSERT_OK(mx_schedule_select(&device, &(mx_request){.problem = &problem}, &selection));
    ck_assert_int_eq(selection.choices[0].configs[0].tile_m, 256);
}

LOOP_TEST(segments_of_any_length_have_a_configuration, 36) {
    static const mx_device_facts devices[] = {
        {"H100", "sm_90a", 132, 232448, false},      {"B200", "sm_100a", 148, 232448, false},
        {"GB10", "sm_121a", 48, 101376, false},      {"RTX 4090", "sm_80", 128, 99 * 1024, false},
        {"MI300X", "gfx942", 304, 64 * 1024, false}, {"MI355X", "gfx950", 256, 160 * 1024, false}};
    dice d = {test_seed()};
    mxjit_problem given = {.size = sizeof given, .weights = MXJIT_MXFP4, .x = MXJIT_MXFP4};
    given.flags = _i % (2 * MX_COUNT(devices)) ? 0 : MXJIT_PROBLEM_FP8;
    given.n = draw_size(&d);
    given.k = draw_size(&d) * MXJIT_SEGMENT_STEP;
    given.segments = dice_between(&d, 1, 1 << dice_between(&d, 0, 9));
    given.max_m = 1 << 14;
    mxjit_problem problem;
    ASSERT_OK(mx_problem_resolve(&given, &problem));
    mx_choices selection;
    ASSERT_OK(mx_schedule_select(&devices[_i % MX_COUNT(devices)],
                                 &(mx_request){.problem = &problem}, &selection));
}

LOOP_TEST(so_has_every_one_on_blackwell, 60) {
    static const mx_device_facts devices[] = {{"B200", "sm_100a", 148, 232448, false},
                                              {"GB10", "sm_121a", 48, 101376, false}};
    dice d = {test_seed()};
    mxjit_problem given = {.size = sizeof given};
    given.weights = DICE_PICK(&d, MXJIT_MXFP4, MXJIT_NVFP4, MXJIT_MXFP6_E3M2, MXJIT_MXFP8_E4M3);
    given.acts = dice_one_in(&d, 3) ? MXJIT_MXFP8_E5M2 : given.weights;
    given.block = mxjit_type_block(given.acts);
    if (_i % 2)
        given.acts = MXJIT_NONE;
    assert_scheduled(&d, &devices[dice_between(&d, 0, 1)], given, _i / 2);
}

/* The 8.6 and 8.9 parts run sm_80's kernels in less shared memory than the A100 has. */
LOOP_TEST(and_every_one_on_the_pipelined_loops_targets, 30) {
    static const mx_device_facts devices[] = {{"RTX 4090", "sm_80", 128, 99 * 1024, false},
                                              {"MI300X", "gfx942", 304, 64 * 1024, false},
                                              {"MI355X", "gfx950", 256, 160 * 1024, false}};
    dice d = {test_seed()};
    mxjit_problem given = {.size = sizeof given};
    given.weights = DICE_PICK(&d, MXJIT_MXFP4, MXJIT_NVFP4, MXJIT_MXFP6_E3M2, MXJIT_MXFP8_E4M3);
    given.acts = dice_one_in(&d, 3) ? MXJIT_MXFP8_E5M2 : MXJIT_NONE;
    given.block = DICE_PICK(&d, 32, 64, 128);
    assert_scheduled(&d, &devices[_i % MX_COUNT(devices)], given, _i);
}
