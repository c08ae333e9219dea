/* mxjit experiment, and the experiments that we ship. */
#include <string.h>

#include "runtime/base/arithmetic.h"
#include "tests/ops/cli_shell.h"

static json_t *cell(const json_t *report, int row, const char *column) {
    return json_object_get(json_array_get(json_object_get(report, "rows"), row), column);
}

#define SMALL_TRIALS                                                                               \
    "local layer = gemm { weights = 'mxfp4', n = experiment.option('n', 32), k = 128 }\n"          \
    "local config = { loop = 'direct', tile_m = 16, tile_n = 32, warps = 2, stages = 2 }\n"

TEST(trials_are_compiled_checked_and_labelled) {
    write_text("e.lua", SMALL_TRIALS
               "local odd = experiment.rank(layer, 3)[1]; odd.tile_n = 17\n"
               "local experts = moe { weights = 'mxfp4', n = 64, k = 64, groups = 2, top_k = 1 }\n"
               "return { title = 't', columns = { 'm' }, rows = experiment.run {\n"
               "  { problem = layer, m = 3, config = config, mine = 'a' },\n"
               "  { problem = layer, m = 20, config = config },\n"
               "  { problem = layer, m = 3, config = odd }, { problem = experts, m = 2 } } }");
    json_t *report = report_of(on_device("experiment e.lua --set n=48 --json"));
    bool simulated = test_options.backend == MXJIT_BACKEND_SIM;
    for (int row = 0; row < 4; row++) {
        const char *legal = simulated ? "checked" : "timed";
        ck_assert_str_eq(json_string_value(cell(report, row, "status")),
                         row == 2 ? "illegal" : legal);
        ck_assert((json_number_value(cell(report, row, "us")) > 0) == (row != 2 && !simulated));
    }
    ck_assert_str_eq(json_string_value(cell(report, 0, "mine")), "a");
    ck_assert_int_eq(json_integer_value(cell(report, 1, "n")), 48);
    ck_assert_int_eq(json_integer_value(cell(report, 1, "tile_m")), 16);
    ASSERT_CONTAINS(json_string_value(cell(report, 2, "reason")), "tile_n must be a multiple");
    json_decref(report);
}

TEST(registers_and_spills_are_those_that_ptxas_reports) {
    const char *config = "{ loop = 'direct', tile_m = 16, tile_n = 32, warps = 2, stages = 2 }";
    const char *ptxas = "PATH=${CUDA_HOME:-/usr/local/cuda}/bin:$PATH; ptxas";
    if (test_shell(NULL, "%s --version 2>&1", ptxas) != 0)
        test_skip("needs ptxas");
    write_text("s.lua", test_format("return function() return %s end", config));
    write_text("e.lua",
               test_format("return { title = '', columns = { 'm' }, rows = experiment.run {"
                           "{ problem = gemm { weights = 'mxfp4', n = 64, k = 4096 }, "
                           "m = 1, config = %s } } }",
                           config));
    json_t *report = report_of(shell_in("", "mxjit experiment e.lua --offline --json"));
    outcome compiled =
        shell_in("", "mxjit compile --weights mxfp4 --n 64 --k 4096 --schedule s.lua -o k.ptx");
    ASSERT_EXIT(compiled, 0);
    const char *said;
    test_shell(&said, "cd '%s'; %s -v -arch=sm_90a k.ptx 2>&1", test_scratch_path(""), ptxas);
    int spill_bytes = (int)json_integer_value(cell(report, 0, "spill_bytes"));
    ASSERT_CONTAINS(said, test_format(" %d bytes stack frame", spill_bytes));
    ASSERT_CONTAINS(said, test_format("Used %d registers",
                                      (int)json_integer_value(cell(report, 0, "registers"))));
    json_decref(report);
}

TEST(registers_are_read_from_a_code_object_too) {
    outcome compiled = shell_in("", "mxjit compile --weights mxfp4 --target gfx942 -o k.s");
    ASSERT_EXIT(compiled, 0);
    write_text("e.lua", "return { title = '', columns = { 'm' }, rows = experiment.run {"
                        "{ problem = gemm { weights = 'mxfp4', n = 4096, k = 4096 }, m = 16 } } }");
    json_t *report =
        report_of(shell_in("", "mxjit experiment e.lua --offline --target gfx942 --json"));
    int registers = (int)json_integer_value(cell(report, 0, "registers"));
    json_decref(report);
    ASSERT_CONTAINS(read_text("k.s"), test_format(".amdhsa_next_free_vgpr %d\n", registers));
}

TEST(names_stay_text_in_every_form) {
    write_text("e.lua", "local odd = [[<img src=x>, \"&]]\n"
                        "local function row(x, us)\n"
                        "  return { [odd] = odd, x = x, us = us, tflops = 90 / us, reason = odd,\n"
                        "           flops_per_byte = x }\n"
                        "end\n"
                        "return { title = odd, about = odd, columns = { odd, 'x', 'us' },\n"
                        "  rows = { row(16, 3), row(8, 2.5), row(8, 1.25) },\n"
                        "  heat_map = { x = 'x', y = odd, value = 'us' },\n"
                        "  roofline = { series = odd, gb_per_s = 3200 } }");
    outcome result = shell_in("", "mxjit experiment e.lua --offline --csv r.csv --html r.html");
    ASSERT_EXIT(result, 0);
    ASSERT_CONTAINS(result.out, "<img src=x>, \"&   8  2.50");
    ASSERT_CONTAINS(read_text("r.csv"), ",x,us\n\"<img src=x>, \"\"&\",16,3\n");
    const char *page = read_text("r.html");
    ck_assert(!strstr(page, "<img") && !strstr(page, "nan") && !strstr(page, "inf"));
    ck_assert_int_eq(occurrences(page, "&#60;img src=x&#62;, &#34;&#38;"), 14);
    ASSERT_CONTAINS(page, "<th>8<th>16<tbody>");
    ASSERT_CONTAINS(page, "#fff'>1.25<td"); /* the better of the cell's two */
    ASSERT_CONTAINS(page, "3200 GB/s (given) and 72 TFLOP/s (the best");
    ck_assert_int_eq(occurrences(page, "<circle"), 3);
}

TEST(a_script_may_take_the_names_of_luas_functions) {
    write_text("e.lua", SMALL_TRIALS
               "pairs, ipairs, type, tonumber, table, error = { 3 }, {}, 'mxfp4', 0, 0, 0\n"
               "return { title = type, columns = { 'm' }, rows = experiment.run {\n"
               "  { problem = layer, m = pairs[1], config = config,\n"
               "    depth = experiment.option('depth', 1) } } }");
    json_t *report = report_of(on_device("experiment e.lua --set depth=2 --json"));
    ck_assert_int_eq(json_integer_value(cell(report, 0, "m")), 3);
    ck_assert_int_eq(json_integer_value(cell(report, 0, "depth")), 2);
    json_decref(report);
}

static const struct {
    const char *line_3;
    const char *message;
} mistakes[] = {
    {"gemm { weights = 'mxfp5' }", "e.lua:3: weights has no value 'mxfp5'"},
    {"gemm { weights = 'mxfp4', n = 8, k = 33 }", "e.lua:3: K is 33"},
    {"experiment.run { { problem = { n = 1 }, m = 1 } }", "e.lua:3: a problem is made by its op"},
    {"experiment.run { { problem = layer } }", "e.lua:3: m must be a whole number"},
    {"experiment.run { 7 }", "e.lua:3: a trial is a table"},
    {"experiment.run { { problem = layer, m = 1, confg = config } }",
     "e.lua:3: a trial has no field 'confg', and a label cannot be a table; did you mean 'config'"},
    {"experiment.run { { problem = layer, m = 1, w2_config = config } }",
     "e.lua:3: a trial has no field 'w2_config'"},
    {"experiment.run { { problem = layer, m = 1, config } }",
     "e.lua:3: a trial has only named fields"},
    {"config.tilem = 8; experiment.check { problem = layer, m = 1, config = config }",
     "e.lua:3: a configuration has no field 'tilem'"},
    {"return", "a report must be a table, not nil"},
    {"return { titel = '' }", "e.lua:3: a report has no field 'titel'"},
    {"return { title = '', rows = { { m = 1 } }, columns = { 'n' } }", "no row has the column 'n'"},
    {"return { title = '\\xff', rows = { { m = 1 } }, columns = { 'm' } }", "not UTF-8"},
    {"io.open('x')", "e.lua:3: 'io' is not defined"},
};

LOOP_TEST(a_mistake_gets_file_line_and_reason, MX_COUNT(mistakes)) {
    write_text("e.lua", test_format(SMALL_TRIALS "%s", mistakes[_i].line_3));
    outcome result = shell_in("", "mxjit experiment e.lua --offline");
    ASSERT_EXIT(result, 1);
    ASSERT_CONTAINS(result.err, mistakes[_i].message);
}

static const char *const shipped[] = {
    "ranking.lua --set depth=1 --set shapes=64x128,128x128 --set m=3,24,100",
    "tiles.lua --set m=32 --set n=256 --set k=128",
    "formats.lua --set n=64 --set k=128",
};

/* With no assembler to be found, which would take most of the time. */
LOOP_TEST(the_shipped_experiments_run, MX_COUNT(shipped)) {
    const char *command =
        test_format("mxjit experiment '%s'/schedules/experiments/%s --offline --html r.html",
                    SOURCE_DIR, shipped[_i]);
    if (test_shell(NULL, "test -d '%s/schedules'", SOURCE_DIR) != 0)
        test_skip("needs the source tree");
    const char *bare = test_options.full ? "" : "CUDA_HOME=/none PATH=/none";
    outcome result = shell_in(bare, command);
    ASSERT_EXIT(result, 0);
    ck_assert_int_ge(occurrences(result.out, "compiled"), 5);
    ASSERT_CONTAINS(read_text("r.html"), "No trial was timed");
    result = shell_in(bare, test_format("%s --set colour=1", command));
    ASSERT_EXIT(result, 1);
    ASSERT_CONTAINS(result.err, "has no option 'colour'");
}
