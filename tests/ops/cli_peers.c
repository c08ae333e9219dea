/* The arithmetic of `mxjit bench --peers` and of against_peers.py, on made-up times. */
#include <stdlib.h>

#include "cli/bench/peers.h"
#include "runtime/base/arithmetic.h"
#include "tests/ops/cli_shell.h"

TEST(speedups_are_over_the_best_real_peer_of_the_same_op_and_format) {
    write_text("peers.csv", BENCH_COLUMNS "\r\n"
                                          "gemm,slow,mxfp4,1,64,128,90\r\n"
                                          "gemm,fast,mxfp4,1,64,128,40\n"
                                          "gemm,cublas,mxfp4,1,64,128,1\n"
                                          "gemm,mxjit_no_pdl,mxfp4,1,64,128,1\n"
                                          "bmm,fast,mxfp4,1,64,128,1\n"
                                          "gemm,fast,mxfp4_a4,1,64,128,1\n"
                                          "gemm,fast,mxfp4,1,128,64,10\n"
                                          "gemm,fast,mxfp4,16,64,128,2.5\n"
                                          "gemm,fast,mxfp8,1,64,128,70\n"
                                          "gemm,fast,nvfp4,1,64,128,30\n");
    bench_table peers = bench_read_peers(test_scratch_path("peers.csv")), ours = {0};
    const bench_point points[] = {
        {MXJIT_MXFP4, 1, 64, .k = 128},      {MXJIT_MXFP4, 1, 128, .k = 64},
        {MXJIT_MXFP4, 16, 64, .k = 128},     {MXJIT_NVFP4, 1, 64, .k = 128},
        {MXJIT_MXFP8_E5M2, 1, 64, .k = 128}, {MXJIT_NVFP4, 7, 64, .k = 128}};
    for (int i = 0; i < 6; i++) {
        bench_add_row(&ours, "mxjit", &points[i], 10);
        bench_add_row(&ours, "mxjit_no_pdl", &points[i], 20);
    }
    FILE *report = fopen(test_scratch_path("report"), "w");
    ck_assert_ptr_nonnull(report);
    bench_compare(report, &ours, "mxjit", &peers);
    ck_assert_int_eq(fclose(report), 0);

    const char *text = read_text("report");
    ASSERT_CONTAINS(text, "40.00   4.000x  fast\n");
    ASSERT_CONTAINS(text, "mxfp4       M=1      2.000x over 2 points\n");
    ASSERT_CONTAINS(text, "mxfp4       M=16     0.250x over 1 points\n");
    ASSERT_CONTAINS(text, "mxfp4       all      1.000x over 3 points\n");
    ASSERT_CONTAINS(text, "nvfp4       all      3.000x over 1 points\n");
    ASSERT_CONTAINS(text, "mxfp8_e5m2  all      7.000x over 1 points\n");
    ck_assert_int_eq(occurrences(text, "geometric mean"), 7);
    free(ours.rows);
    free(peers.rows);
}

static const char *script(const char *name_and_arguments) {
    if (test_shell(NULL, "command -v python3 && test -d '%s/bench'", SOURCE_DIR) != 0)
        test_skip("needs python3 and the sources");
    const char *output;
    int status = test_shell(&output, "cd '%s' && python3 -B '%s'/bench/%s 2>&1",
                            test_scratch_path(""), SOURCE_DIR, name_and_arguments);
    return test_format("%sstatus %d", output, status);
}

static const char *const saved_peers[] = {
    "\xEF\xBB\xBF" BENCH_COLUMNS "\r\ngemm,\"humming, b\",mxfp4,1,4096,4096,12.5\r\n,,,,,,\r\n",
    "op;peer;format;m;n;k;us\rgemm;humming, b;mxfp4;1;4096;4096;12,5\r",
    "My times\n\nUS,\"Peer\",op,format,m,n,k,note\n 12.5 ,\"humming, "
    "b\",GEMM,MXFP4,1,4096,4096,\"\"\"x\"\"\"\n"};

LOOP_TEST(peers_are_read_as_a_spreadsheet_saves_them, MX_COUNT(saved_peers)) {
    write_text("peers.csv", saved_peers[_i]);
    bench_table peers = bench_read_peers(test_scratch_path("peers.csv"));
    const bench_row *row = bench_fastest(&peers, &(bench_point){MXJIT_MXFP4, 1, 4096, .k = 4096});
    ck_assert(peers.count == 1 && row && row->microseconds == 12.5);
    ck_assert_str_eq(row->peer, "humming, b");
    free(peers.rows);
    write_text("ours.csv", BENCH_COLUMNS "\ngemm,mxjit,mxfp4,1,4096,4096,25\n");
    ASSERT_CONTAINS(script("against_peers.py --steps summary --recorded ours.csv peers.csv"),
                    "| 25.00 | 12.50 | 0.50x | humming, b |");
}

TEST(a_mark_that_may_set_off_thousands_is_refused) {
    write_text("peers.csv", "op;peer;format;m;n;k;us\ngemm;a;mxfp4;1;4096;4096;1.234\n");
    ASSERT_CONTAINS(on_device("bench --peers peers.csv").err, "peers.csv:2");
    ASSERT_CONTAINS(script("chart.py peers.csv"), "peers.csv:2");
}

TEST(a_peers_name_says_which_layer_it_timed) {
    write_text("peers.csv", BENCH_COLUMNS "\nmoe,a_grouped_g128_top8_skew1,mxfp4_fp8,1,64,64,5\n"
                                          "moe,a_grouped,mxfp4_fp8,1,64,64,7\n"
                                          "moe,a,mxpf4,1,64,64,1\n");
    bench_table peers = bench_read_peers(test_scratch_path("peers.csv"));
    bench_point usual = {MXJIT_MXFP4,  1,         64, 64, .fp8 = true, .op = MXJIT_MOE,
                         .groups = 32, .top_k = 4};
    bench_point large = {MXJIT_MXFP4,   1,          64,       64, .fp8 = true, .op = MXJIT_MOE,
                         .groups = 128, .top_k = 8, .skew = 1};
    ck_assert(bench_fastest(&peers, &usual)->microseconds == 7);
    ck_assert(bench_fastest(&peers, &large)->microseconds == 5);
    free(peers.rows);
    outcome result = on_device("bench --op moe --experts 2 --top-k 1 --activation gelu --weights "
                               "mxfp4 --shapes 32x32 --m 1 --check-only --peers peers.csv --log");
    ASSERT_EXIT(result, 0);
    ASSERT_CONTAINS(result.err, "peers.csv:4: its op or format is unknown");
    ASSERT_CONTAINS(result.err, "activation = \"gelu\"");
}
