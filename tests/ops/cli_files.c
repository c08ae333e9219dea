/* The files that the command reads and writes: none is lost, and none is misread. */
#include <string.h>

#include "runtime/base/arithmetic.h"
#include "tests/ops/cli_shell.h"

#define SMALL "--weights mxfp4 --m 1 --n 8 --k 32"
#define SWEEP "bench --check-only --sweep lines"

static const char *in_scratch(const char *command) {
    const char *output;
    ck_assert_int_eq(test_shell(&output, "cd '%s' && %s", test_scratch_path(""), command), 0);
    return output;
}

static void write_inputs(void) {
    write_text("lines", "mxfp4 1 8 32 default\n");
    write_text("e.lua", "return {title = 't', columns = {'a'}, rows = {{a = ('x'):rep(2000)}}}");
}

/* ---- Outputs that name inputs ---- */

static const char *const overwriters[] = {
    "run --weights mxfp4 --input mine --output ./mine",
    "quantize --format mxfp4 --input mine --output mine",
    "compile --weights mxfp4 --schedule mine -o mine",
    "pack mine -o mine",
    "experiment mine --html mine",
    "bench --peers mine -o mine",
};

LOOP_TEST(an_output_never_replaces_an_input, MX_COUNT(overwriters)) {
    const char *manifest = "gemm { weights = 'mxfp4', n = 8, k = 32, max_m = 1 }";
    write_text("mine", manifest);
    outcome result = shell_in("", test_format("mxjit %s", overwriters[_i]));
    ASSERT_EXIT(result, 2);
    ASSERT_CONTAINS(result.err, "mine would overwrite");
    ck_assert_str_eq(read_text("mine"), manifest);
}

static const char *const model_files[] = {"config.json", "model.safetensors",
                                          "model-00001-of-00002.safetensors"};

LOOP_TEST(an_output_never_replaces_a_file_of_the_model, MX_COUNT(model_files)) {
    static const char *const writers[] = {"pack --weights mxfp4 --max-m 1",
                                          "run --layer lm_head --input in"};
    const char *config = "{\"hidden_size\": 32, \"intermediate_size\": 32, "
                         "\"num_attention_heads\": 1, \"num_hidden_layers\": 1}";
    write_text("config.json", config);
    write_text(model_files[_i], config);
    for (int i = 0; i < MX_COUNT(writers); i++) {
        outcome result =
            shell_in("", test_format("mxjit %s --model . -o %s", writers[i], model_files[_i]));
        ASSERT_EXIT(result, 2);
        ASSERT_CONTAINS(result.err, "would overwrite a file of the model");
        ck_assert_str_eq(read_text(model_files[_i]), config);
    }
}

static const char *const variables[] = {"MXJIT_RECORDS", "MXJIT_PACK", "MXJIT_MANIFEST"};
static const char *const writers[] = {
    "compile " SMALL " -o",   "run " SMALL " --output",   "quantize --format mxfp4 --output",
    "pack " SMALL " -o",      "pack merge other.pack -o", SWEEP " -o",
    "experiment e.lua --csv", "experiment e.lua --html"};

LOOP_TEST(an_output_never_replaces_the_file_of_a_variable, MX_COUNT(writers)) {
    write_inputs();
    write_text("mine", "precious");
    for (int i = 0; i < MX_COUNT(variables); i++) {
        outcome result = shell_in(test_format("%s=./mine", variables[i]),
                                  test_format("mxjit %s mine", writers[_i]));
        ASSERT_EXIT(result, 2);
        ASSERT_CONTAINS(result.err, variables[i]);
        ck_assert_str_eq(read_text("mine"), "precious");
    }
}

TEST(an_output_never_replaces_the_caches_tuning_records) {
    in_scratch("mkdir cache && printf precious > cache/tuning.json");
    const char *const commands[] = {"pack " SMALL, "compile " SMALL,
                                    "bench --check-only --weights mxfp4 --shapes 8x32 --m 1"};
    for (int i = 0; i < MX_COUNT(commands); i++) {
        outcome result = shell_in("", test_format("mxjit %s -o cache/tuning.json", commands[i]));
        ASSERT_EXIT(result, 2);
        ck_assert_str_eq(read_text("cache/tuning.json"), "precious");
    }
}

TEST(two_outputs_cannot_share_a_new_file) {
    write_inputs();
    outcome result = shell_in("", "mxjit experiment e.lua --csv both --html ./both");
    ASSERT_EXIT(result, 2);
    ASSERT_CONTAINS(result.err, "--html");
    result = shell_in("", "mxjit experiment e.lua --csv /dev/null --html /dev/null");
    ASSERT_EXIT(result, 0);
}

/* ---- Failures ---- */

static const char *const large_writers[] = {
    "compile " SMALL " -o", "experiment e.lua --csv", "experiment e.lua --html",
    "bench --check-only --sweep long --device sim -o",
    "bench --check-only --device sim --weights mxfp4 --shapes 8x32 --m 1,1,1,1,1,1,1,1,1,1,1,1 -o"};

/* Past the limit of 512 bytes a write fails, as on a full disk. */
LOOP_TEST(a_failed_write_leaves_the_old_file_and_no_draft, MX_COUNT(large_writers)) {
    write_inputs();
    in_scratch("yes bad | head -50 > long");
    write_text("out", "precious");
    outcome result = shell_in("sh -c 'trap \"\" XFSZ; ulimit -f 1; exec \"$@\" >/dev/null' sh",
                              test_format("mxjit %s out", large_writers[_i]));
    ASSERT_EXIT(result, 1);
    ASSERT_CONTAINS(result.err, "File too large");
    ck_assert_str_eq(read_text("out"), "precious");
    ck_assert_str_eq(in_scratch("echo out*"), "out\n");
}

TEST(an_output_that_cannot_be_written_is_refused_before_the_work) {
    write_text("e.lua", "error('the work began')");
    outcome result = shell_in("", "mxjit experiment e.lua --csv absent/rows.csv");
    ASSERT_EXIT(result, 1);
    ASSERT_CONTAINS(result.err, "cannot write absent/rows.csv");
}

TEST(a_sweep_that_measures_nothing_keeps_the_earlier_results) {
    write_inputs();
    write_text("out", "precious");
    outcome result = shell_in("CUDA_VISIBLE_DEVICES=", "mxjit " SWEEP " --device cuda -o out");
    ASSERT_EXIT(result, 1);
    ck_assert_str_eq(in_scratch("cat out*"), "precious");

    write_text("lines", "mxfp4 1 8 32 {tile_q=1}\n");
    result = on_device(SWEEP " -o out");
    ASSERT_CONTAINS(result.err, "this run's rows are in");
    ck_assert_str_eq(read_text("out"), "precious");
    ASSERT_CONTAINS(in_scratch("cat out.*.tmp"), "illegal");
    on_device(SWEEP " -o new");
    ASSERT_CONTAINS(read_text("new"), "illegal");
}

/* ---- Manifests, records and the cache ---- */

static const char *const no_manifests[] = {
    "cp '%s' mine", "echo 'return require \"default\"' > mine",
    "echo '{\"format\": \"mxjit tuning records\", \"version\": 1, \"records\": []}' > mine",
    "echo 'port = 80' > mine", "echo 'gemm { weights = \"mxfp4\", n = 8, k = 32 } return' > mine"};

LOOP_TEST(problems_are_added_only_to_a_manifest, MX_COUNT(no_manifests)) {
    in_scratch(test_format(no_manifests[_i], test_program_path("version_1.pack")));
    in_scratch("cp mine before");
    outcome result = shell_in("MXJIT_MANIFEST=mine", "mxjit info --device sim " SMALL);
    ASSERT_EXIT(result, 1);
    ASSERT_CONTAINS(result.err, "mine is no manifest");
    in_scratch("cmp mine before");
}

TEST(a_manifest_that_is_a_script_can_be_added_to) {
    write_text(
        "mine",
        "\xEF\xBB\xBF"
        "for n = 16, 32, 16 do\r\n gemm { weights = 'mxfp4', n = n, k = 32, max_m = 1 }\r\nend");
    outcome result = shell_in("MXJIT_MANIFEST=mine", "mxjit info --device sim " SMALL);
    ASSERT_EXIT(result, 0);
    ASSERT_CONTAINS(shell_in("", "mxjit pack mine -o all.pack").out, "3 entries");
}

TEST(a_new_file_cannot_be_both_the_manifest_and_the_records) {
    outcome result =
        shell_in("MXJIT_MANIFEST=new MXJIT_RECORDS=./new", "mxjit info --device sim " SMALL);
    ASSERT_EXIT(result, 1);
    ASSERT_CONTAINS(result.err, "both the manifest and the tuning records");
}

TEST(a_git_lfs_pointer_is_named_as_one) {
    write_text("pointer", "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 4096\n");
    static const char *const readers[] = {"info --pack", "info --records", "bench --peers",
                                          "bench --sweep", "run " SMALL " --schedule"};
    for (int i = 0; i < MX_COUNT(readers); i++)
        ASSERT_CONTAINS(on_device(test_format("%s pointer", readers[i])).err,
                        "pointer is a Git LFS pointer");
}

TEST(mistyped_records_give_no_pack) {
    outcome result = shell_in("MXJIT_RECORDS=tunning.json", "mxjit pack " SMALL " -o my.pack");
    ASSERT_EXIT(result, 1);
    ASSERT_CONTAINS(result.err, "tunning.json (from MXJIT_RECORDS)");
    in_scratch("test ! -e my.pack");
}

TEST(nothing_in_a_new_cache_is_writable_by_everyone) {
    outcome result = shell_in("sh -c 'umask 0; exec \"$@\"' sh",
                              "mxjit info --device sim --cache-dir new/deeper " SMALL);
    ASSERT_EXIT(result, 0);
    ASSERT_CONTAINS(in_scratch("find new -perm -020"), ".kernel");
    ck_assert_str_eq(in_scratch("find new -perm -002"), "");
}

/* ---- Text ---- */

TEST(text_in_a_csv_never_becomes_a_formula) {
    write_text("e.lua",
               "return {title = 't', columns = {'=a'}, rows = {{['=a'] = '=1+1'}, {['=a'] = '+x'},"
               "{['=a'] = '-inf'}, {['=a'] = '\\t@b'}, {['=a'] = 'x;=1'}, {['=a'] = '-2.5'}, "
               "{['=a'] = -3}}}");
    outcome result = shell_in("", "mxjit experiment e.lua --csv rows.csv");
    ASSERT_EXIT(result, 0);
    ck_assert_str_eq(read_text("rows.csv"),
                     "'=a\n'=1+1\n'+x\n'-inf\n\"'\t@b\"\n\"x;=1\"\n-2.5\n-3\n");
    write_text("lines", "=HYPERLINK(1)\n");
    ASSERT_CONTAINS(on_device(SWEEP).out, ",\"'=HYPERLINK(1)\",");
}

static const char *const saved_sweeps[] = {
    "\xEF\xBB\xBFmxfp4 1 8 32 default\r\nmxfp4 2 8 32 default\r\n",
    "mxfp4 1 8 32 default\rmxfp4\t2\t8\t32\tdefault"};

LOOP_TEST(a_sweep_reads_every_line_however_it_was_saved, MX_COUNT(saved_sweeps)) {
    write_text("lines", saved_sweeps[_i]);
    ASSERT_CONTAINS(on_device(SWEEP).err, "2 lines, 2 ok\n");
}
