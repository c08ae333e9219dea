/* The cache as users meet it: shared by processes, bounded, inspected and logged. */
#include "tests/ops/cli_shell.h"

#define RUN "run --weights mxfp4 --m 1 --k 64 --check --json "

static const char *in_scratch(const char *command) {
    const char *output;
    ck_assert_int_eq(test_shell(&output, "cd '%s' && %s", test_scratch_path(""), command), 0);
    return output;
}

/* Two of them are halted as soon as they have a second thread, as compiling gives them. */
TEST(processes_that_race_for_a_cold_key_wait_for_nobody) {
    write_text(
        "race.sh",
        "halt() {\n"
        "    signal=$1; shift; \"$@\" >/dev/null & halted=$!\n"
        "    for i in $(seq 500); do [ $(ls /proc/$halted/task | wc -l) = 1 ] || break; done\n"
        "    kill -$signal $halted\n"
        "}\n"
        "halt KILL \"$@\"; halt STOP \"$@\"\n"
        "for i in $(seq 14); do \"$@\" & others=\"$others $!\"; done\n"
        "for other in $others; do wait $other || echo FAILED; done\n"
        "kill -KILL $halted; true\n");
    const char *reports =
        in_scratch(test_format("sh race.sh '%s' " RUN "--n 32 --cache-dir cache --device %s 2>log",
                               test_program_path("mxjit"), test_options.device));
    ck_assert_int_eq(occurrences(reports, "\"passed\": true"), 14);
    ck_assert_int_eq(occurrences(reports, "FAILED"), 0);
    ASSERT_CONTAINS(on_device(RUN "--n 32").out, "\"compiled\": 0");
}

TEST(damage_is_reported_and_then_mended) {
    ASSERT_CONTAINS(shell_in("", "mxjit cache").out, "0 kernels in 0 entries");
    ASSERT_CONTAINS(on_device(RUN "--n 32 --log").err, "from the compiler: mxjit_gemm_");
    ASSERT_CONTAINS(shell_in("", "mxjit cache list").out, "mxjit_repack_mxfp4_bf16_n32_k64");
    ck_assert_int_eq(shell_in("", "mxjit cache verify").status, 0);

    in_scratch("set -- cache/*.kernel && mv $1 aside && mv $2 $1 && mv aside $2");
    outcome result = shell_in("", "mxjit cache verify --json");
    ASSERT_EXIT(result, 1);
    ck_assert_int_eq(occurrences(result.out, "\"damaged\": true"), 2);
    ASSERT_CONTAINS(on_device(RUN "--n 32").out, "\"compiled\": 2");
    ck_assert_int_eq(shell_in("", "mxjit cache verify").status, 0);

    result = shell_in("MXJIT_LOG=1",
                      test_format("mxjit " RUN "--n 32 --device %s", test_options.device));
    ck_assert_int_eq(occurrences(result.err, "from the cache: "), 2);
    ck_assert_str_eq(on_device(RUN "--n 32").err, "");
}

TEST(the_least_recently_used_entries_are_evicted) {
    ck_assert_int_eq(on_device(RUN "--n 32").status, 0);
    in_scratch("touch -d '3 days ago' cache/*");
    ck_assert_int_eq(on_device(RUN "--n 64").status, 0);
    in_scratch("find cache -type f -mtime -1 -exec touch -d '2 days ago' {} +");
    ASSERT_CONTAINS(on_device(RUN "--n 32").out, "\"compiled\": 0");

    const char *limit = "MXJIT_CACHE_LIMIT=$(($(cat cache/* | wc -c) * 5 / 4))";
    outcome result =
        shell_in(limit, test_format("mxjit " RUN "--n 96 --device %s", test_options.device));
    ASSERT_EXIT(result, 0);
    ck_assert_int_eq(on_device(RUN "--n 32 --no-jit").status, 0);
    ck_assert_int_eq(on_device(RUN "--n 96 --no-jit").status, 0);
    ck_assert_int_eq(on_device(RUN "--n 64 --no-jit").status, 1);
}

TEST(clearing_takes_entries_and_drafts_and_nothing_else) {
    ck_assert_int_eq(on_device(RUN "--n 32").status, 0);
    in_scratch("cd cache && set -- *.program && touch $1.0123456789abcdef.tmp $1.mine my.kernel "
               "tuning.json");
    ASSERT_CONTAINS(shell_in("", "mxjit cache clear").out, "0 kernels in 0 entries");
    ck_assert_str_eq(in_scratch("ls cache | sed 's/.*\\.//' | sort"), "json\nkernel\nmine\n");
}

TEST(the_limit_is_a_size) {
    ASSERT_CONTAINS(shell_in("MXJIT_CACHE_LIMIT=3M", "mxjit cache --json").out, "3145728");
    static const char *const wrong[] = {"0", "-1", "1GB", "G", "99999999T", NULL};
    for (const char *const *text = wrong; *text; text++) {
        outcome result = shell_in(test_format("MXJIT_CACHE_LIMIT=%s", *text), "mxjit cache");
        ASSERT_EXIT(result, 1);
        ASSERT_CONTAINS(result.err, "must be a positive size");
    }
}
