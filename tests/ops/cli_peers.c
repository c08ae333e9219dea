/* The arithmetic of `mxjit bench --peers`, on made-up times. */
#include <stdlib.h>

#include "bench/peers.h"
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
    const bench_cell cells[] = {
        {MXJIT_MXFP4, 1, 64, .k = 128},      {MXJIT_MXFP4, 1, 128, .k = 64},
        {MXJIT_MXFP4, 16, 64, .k = 128},     {MXJIT_NVFP4, 1, 64, .k = 128},
        {MXJIT_MXFP8_E5M2, 1, 64, .k = 128}, {MXJIT_NVFP4, 7, 64, .k = 128}};
    for (int i = 0; i < 6; i++) {
        bench_add_row(&ours, "mxjit", &cells[i], 10);
        bench_add_row(&ours, "mxjit_no_pdl", &cells[i], 20);
    }
    FILE *report = fopen(test_scratch_path("report"), "w");
    ck_assert_ptr_nonnull(report);
    bench_compare(report, &ours, "mxjit", &peers);
    ck_assert_int_eq(fclose(report), 0);

    const char *text = read_text("report");
    ASSERT_CONTAINS(text, "40.00   4.000x  fast\n");
    ASSERT_CONTAINS(text, "mxfp4       M=1      2.000x over 2 cells\n");
    ASSERT_CONTAINS(text, "mxfp4       M=16     0.250x over 1 cells\n");
    ASSERT_CONTAINS(text, "mxfp4       all      1.000x over 3 cells\n");
    ASSERT_CONTAINS(text, "nvfp4       all      3.000x over 1 cells\n");
    ASSERT_CONTAINS(text, "mxfp8_e5m2  all      7.000x over 1 cells\n");
    ck_assert_int_eq(occurrences(text, "geometric mean"), 7);
    free(ours.rows);
    free(peers.rows);
}
