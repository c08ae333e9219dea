/* mxjit bench, all but the stopwatch. */
#include <string.h>

#include "runtime/base/arithmetic.h"
#include "tests/ops/cli_shell.h"

#define GRID "bench --check-only --shapes 64x128 --variants mxjit,mxjit_no_pdl "
#define SWEEP "bench --check-only --sweep lines --timeout 600 "
#define TABLE "{loop=\"direct\", tile_m=16, tile_n=64, warps=2, stages=2}"

TEST(the_grid_has_a_row_for_each_cell_and_variant) {
    outcome result = on_device(GRID "--m 1,9 -o rows.csv");
    ASSERT_EXIT(result, 0);
    const char *csv = read_text("rows.csv");
    ASSERT_CONTAINS(csv, "op,peer,format,m,n,k,us\ngemm,mxjit,mxfp4,1,64,128,\n");
    ASSERT_CONTAINS(csv, "\ngemm,mxjit_no_pdl,nvfp4,9,64,128,\n");
    ck_assert_int_eq(occurrences(csv, "\ngemm,"), 8);
}

/* The graph has two calls, and the second is the one that is checked. */
static const char *const faults[] = {"skip 3 1", "skip 3 2", "flip 3 2"};

LOOP_TEST(a_wrong_cell_gets_no_row, MX_COUNT(faults)) {
    outcome result = sabotaged(faults[_i], GRID "--weights mxfp4 --m 3,4");
    ASSERT_EXIT(result, 1);
    ASSERT_CONTAINS(result.err, "mxjit, mxfp4 M=3 N=64 K=128: WRONG");
    ck_assert_int_eq(occurrences(result.out, "mxfp4,3,"), 0);
    ck_assert_int_eq(occurrences(result.out, "mxfp4,4,"), 2);
}

#define HEADS "--op bmm --batch 2 "
#define EXPERTS "--op moe --experts 2 --top-k 1 "

static const char *const ops[] = {"", HEADS, EXPERTS};

LOOP_TEST(the_graph_of_every_op_is_checked, MX_COUNT(ops)) {
    const char *command = test_format(GRID "%s --weights mxfp4 --m 3", ops[_i]);
    outcome result = on_device(command);
    ASSERT_EXIT(result, 0);
    ck_assert_int_eq(occurrences(result.out, "mxfp4,3,"), 2);
    result = sabotaged("flip 3 2", command);
    ASSERT_EXIT(result, 1);
    ck_assert_int_eq(occurrences(result.err, "WRONG"), 2);
}

/* On the simulator, the 1024 calls of a timed graph are affordable only for the smallest
 * product. */
TEST(a_graph_that_works_only_once_gets_no_time) {
    const char *command =
        "bench --op bmm --batch 1 --shapes 8x32 --m 1 --variants mxjit --replays 2";
    outcome result = sabotaged("pose", command);
    ASSERT_EXIT(result, 0);
    ck_assert_int_eq(occurrences(result.out, "mxfp4,1,8,32,"), 1);
    result = sabotaged("stale", command);
    ASSERT_EXIT(result, 1);
    ASSERT_CONTAINS(result.err, "WRONG");
}

TEST(cublas_is_timed_once_for_each_size_and_its_graph_is_checked) {
    const char *command = "bench --shapes 64x128,32x64 --m 1,9 --variants cublas --check-only";
    bool is_real = test_options.backend == MXJIT_BACKEND_CUDA;
    const char *mock = is_real ? ""
                               : test_format("ASAN_OPTIONS=$ASAN_OPTIONS:verify_asan_link_order=0 "
                                             "SABOTAGE=pose LD_PRELOAD='%s %s'",
                                             test_program_path("../mock/libsabotage.so"),
                                             test_program_path("../mock/libcublas.so.13"));
    command = test_format("mxjit %s --device %s", command, test_options.device);
    outcome result = shell_in(mock, command);
    ASSERT_EXIT(result, 0);
    if (strstr(result.err, "without cuBLAS") && test_options.backend != MXJIT_BACKEND_SIM)
        test_skip("needs cuBLAS");
    ASSERT_CONTAINS(result.out, "gemm,cublas,bf16,9,32,64,");
    ck_assert_int_eq(occurrences(result.out, "gemm,cublas"), 4);
    if (is_real)
        return;
    result =
        shell_in(test_format("CUBLAS_IDLE=1 %s", mock), test_format("%s --weights mxfp4", command));
    ASSERT_EXIT(result, 1);
    ck_assert_int_eq(occurrences(result.err, "WRONG"), 4);
}

TEST(a_bad_file_of_peers_is_refused_by_line) {
    write_text("peers.csv", "op,peer,format,m,n,k,us\ngemm,other,mxfp4,1,64,128,fast\n");
    outcome result = on_device(GRID "--m 1 --peers peers.csv");
    ASSERT_EXIT(result, 1);
    ASSERT_CONTAINS(result.err, "peers.csv:2");
}

TEST(a_sweep_reports_every_line_and_skips_the_illegal) {
    write_text("lines", "# a comment\n"
                        "nvfp4 11 64 128 " TABLE "\n"
                        "mxfp4 2 64 128 {tile_q=1}\n"
                        "\n"
                        "mxfp4 2 64\n"
                        "mxfp4 2 64 128 default");
    outcome result = on_device(SWEEP);
    ASSERT_EXIT(result, 0);
    ASSERT_CONTAINS(result.out, "\n2,nvfp4,11,64,128,ok,,,\"{loop=\"\"direct\"\", tile_m");
    ASSERT_CONTAINS(result.out, "\n3,mxfp4,2,64,128,illegal,");
    ASSERT_CONTAINS(result.out, "\n5,,,,,illegal,");
    ASSERT_CONTAINS(result.out, "\n6,mxfp4,2,64,128,ok,");
    ASSERT_CONTAINS(result.err, "4 lines, 2 ok, 2 illegal\n");
}

/* A line makes 4 calls, so the 5th spoils the second line, after the first has been accepted. */
static const struct {
    const char *how, *status;
} mishaps[] = {{"skip 3 5", "wrong"}, {"flip 3 5", "wrong"}, {"die 3 5", "crashed"}};

LOOP_TEST(a_sweep_outlives_a_bad_kernel, MX_COUNT(mishaps)) {
    write_text("lines", "mxfp4 3 64 128 default\nmxfp4 3 64 128 default\nmxfp4 4 64 128 default\n");
    outcome result = sabotaged(mishaps[_i].how, SWEEP);
    ASSERT_EXIT(result, 1);
    ASSERT_CONTAINS(result.out, "\n1,mxfp4,3,64,128,ok,");
    ASSERT_CONTAINS(result.out, test_format("\n2,mxfp4,3,64,128,%s,", mishaps[_i].status));
    ASSERT_CONTAINS(result.out, "\n3,mxfp4,4,64,128,ok,");
    ck_assert_int_eq(occurrences(result.out, "\n"), 4);
}

TEST(a_sweep_ends_a_kernel_that_hangs) {
    write_text("lines", "mxfp4 3 64 128 default\n");
    outcome result = sabotaged("hang 3 1", SWEEP "--timeout 1");
    ASSERT_EXIT(result, 1);
    ASSERT_CONTAINS(result.out, "crashed,,,\"default\",\"it outran --timeout\"");
}

TEST(overheads_cover_cold_plans_warm_plans_and_launches) {
    outcome result = on_device(GRID "--overheads --weights mxfp4 --m 1 --replays 2");
    ASSERT_EXIT(result, 0);
    ck_assert_int_eq(occurrences(result.out, "ran 1 times"), 3);
    ck_assert_int_eq(occurrences(result.out, "ran 2 times"),
                     test_options.backend == MXJIT_BACKEND_CUDA ? 3 : 1);
}
