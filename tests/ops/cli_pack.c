/* Kernel packs, from building them to running from them. */
#include "runtime/base/arithmetic.h"
#include "tests/ops/cli_shell.h"

#define SMALL "gemm { weights = 'mxfp4', n = 32, k = 64, max_m = 8 }\n"
#define OTHER "gemm { weights = 'mxfp8_e4m3', n = 32, k = 64, max_m = 8 }\n"
#define RUN "run --weights mxfp4 --n 32 --k 64 --check --json "
#define TABLE "{loop = 'direct', tile_m = 24, tile_n = 32, warps = 2, stages = 2}"

static outcome mxjit(const char *arguments) {
    outcome result = shell_in("", test_format("mxjit %s", arguments));
    ASSERT_EXIT(result, 0);
    return result;
}

static void pack(const char *name, const char *manifest, const char *more) {
    write_text("manifest.lua", manifest);
    mxjit(test_format("pack manifest.lua --with-ir -o %s %s", name, more));
}

static bool same_files(const char *a, const char *b) {
    return test_shell(NULL, "cmp -s '%s' '%s'", test_scratch_path(a), test_scratch_path(b)) == 0;
}

static void assert_fails(outcome result, const char *reason) {
    ASSERT_EXIT(result, 1);
    ASSERT_CONTAINS(result.err, reason);
}

static void assert_served(outcome result) {
    ASSERT_EXIT(result, 0);
    ASSERT_CONTAINS(result.out, "\"compiled\": 0");
}

TEST(the_same_problems_give_the_same_bytes) {
    pack("small", SMALL, "");
    pack("other", OTHER, "");
    pack("both", SMALL OTHER, "");
    write_text("again.lua", OTHER SMALL SMALL);
    outcome result = shell_in("taskset -c $(taskset -cp $$ | grep -o '[0-9]*$')",
                              "mxjit pack again.lua --with-ir --target sm_90a,sm_90a -o again");
    ASSERT_EXIT(result, 0);
    mxjit("pack merge other small both -o merged");
    ck_assert(same_files("both", "again") && same_files("both", "merged"));
    ck_assert(!same_files("both", "small"));
}

TEST(a_pack_serves_its_problems_and_names_what_it_lacks) {
    pack("pack", SMALL, "--target sm_90a,sm_80");
    assert_served(on_device(RUN "--m 3 --pack pack --no-jit"));
    ASSERT_CONTAINS(on_device(RUN "--m 8 --pack pack --log").err, "from the pack: mxjit_gemm_");
    assert_served(mxjit(RUN "--m 3 --pack pack --no-jit --device sim --target sm_80"));

    ASSERT_CONTAINS(on_device(RUN "--m 9 --pack pack").out, "\"compiled\": 2");
    assert_fails(on_device(RUN "--m 9 --pack pack --no-jit"),
                 "pack lacks the kernels of gemm { weights = \"mxfp4\", n = 32, k = 64 } on sm_90a "
                 "for M from 9 to 9 (it has them for M from 1 to 8)");
    assert_fails(on_device(RUN "--m 1 --pack pack --no-jit --out f32"), "y = \"f32\"");

    ASSERT_CONTAINS(mxjit("pack list pack").out, "sm_80    ir     1..8 ");
    ASSERT_CONTAINS(mxjit("pack verify pack").out, "is sound");
    mxjit("pack check pack manifest.lua --target sm_80 --with-ir");
    write_text("more.lua", OTHER);
    assert_fails(shell_in("", "mxjit pack check pack manifest.lua more.lua"), "1 of 2 entries");
    assert_fails(shell_in("", "mxjit pack check pack manifest.lua --target sm_120a"), "on sm_120a");
}

TEST(without_an_assembler_a_pack_holds_ptx_and_says_so) {
    write_text("manifest.lua", "gemm { weights = 'mxfp4', n = 64, k = 64, max_m = 8, schedule = "
                               "[[return function() return {loop = 'specialized', tile_m = 128, "
                               "tile_n = 256, warps = 8, stages = 3} end]] }");
    outcome result = shell_in("CUDA_HOME=/nowhere PATH=", "mxjit pack manifest.lua -o pack --json");
    ASSERT_EXIT(result, 0);
    ASSERT_CONTAINS(result.err, "warning: 1 of the entries hold PTX");
    ASSERT_CONTAINS(result.out, "\"code\": \"ptx\"");
    result = on_device(RUN "--n 64 --m 5 --pack pack --no-jit");
    if (test_options.backend == MXJIT_BACKEND_SIM)
        assert_fails(result, "--with-ir");
    else
        assert_served(result);
}

/* Where x is packed, a MoE layer has six kernels for each tile_m. */
TEST(every_bucket_of_m_may_have_kernels_of_its_own) {
    write_text("manifest.lua",
               "moe { weights = 'mxfp4', acts = 'mxfp4', n = 64, k = 64, groups = 2, top_k = 1 }");
    write_text("own.lua",
               "local ends = {8, 16, 32, 48, 64, 96, 128, 192, 256, 384, 512, 768, 1024, 1536,\n"
               "              2048, 3072, 4096, 8192}\n"
               "return function(problem) for i, m in ipairs(ends) do if m == problem.m then\n"
               "  return {loop = 'pipelined', tile_m = 8 * i, tile_n = 64, warps = 4, stages = 2}\n"
               "end end end");
    outcome result =
        shell_in("CUDA_HOME=/nowhere PATH=",
                 "mxjit pack manifest.lua --schedule own.lua --target sm_120a -o pack --json");
    ASSERT_EXIT(result, 0);
    ASSERT_CONTAINS(result.out, "\"kernels\": 112");
    mxjit("pack verify pack");
}

TEST(a_schedule_is_never_replaced_by_that_of_a_pack) {
    write_text("own.lua", "-- \"quoted\" \\ and\r\nreturn function() return " TABLE " end");
    pack("default", SMALL, "");
    pack("own", SMALL, "--schedule own.lua");
    assert_fails(on_device(RUN "--m 1 --schedule own.lua --pack default --no-jit"),
                 "not from the given schedule");
    outcome result = on_device(RUN "--m 1 --schedule own.lua --pack default --log");
    ASSERT_CONTAINS(result.err, "from the compiler: mxjit_gemm_24x32");
    ASSERT_CONTAINS(on_device(RUN "--m 1 --pack own --no-jit --log").err, "mxjit_gemm_24x32");

    mxjit("pack merge own default -o both");
    result = on_device(RUN "--m 1 --schedule own.lua --pack both --no-jit --log");
    ASSERT_CONTAINS(result.err, "from the pack: mxjit_gemm_24x32");
    ASSERT_CONTAINS(on_device(RUN "--m 1 --pack both --no-jit --log").err, "the built-in schedule");
}

TEST(tuning_records_choose_the_kernels_of_a_pack) {
    write_text("records.json",
               "{\"format\": \"mxjit tuning records\", \"version\": 1, \"records\": [{\"problem\": "
               "\"gemm { weights = 'mxfp4', n = 32, k = 64 }\", "
               "\"min_m\": 1, \"max_m\": 8, \"product\": 0, \"device\": \"H100 PCIe\", "
               "\"target\": \"sm_90a\", \"compute_units\": 114, \"config\": {\"loop\": \"direct\", "
               "\"tile_m\": 24, \"tile_n\": 32, \"warps\": 2, \"stages\": 2}}]}");
    pack("pack", SMALL, "--records records.json");
    outcome result = on_device(RUN "--m 1 --pack pack --no-jit --log");
    assert_served(result);
    ASSERT_CONTAINS(result.err,
                    "as a tuning record chose\nmxjit:     from the pack: mxjit_gemm_24x");
    assert_fails(shell_in("", "mxjit pack manifest.lua --records typo.json -o pack"), "typo.json");

    result = shell_in("MXJIT_RECORDS=records.json",
                      "mxjit pack manifest.lua --records /dev/null -o untuned --json");
    ASSERT_EXIT(result, 0);
    ASSERT_CONTAINS(result.out, "\"chosen_by\": \"default\"");
}

TEST(what_a_process_planned_can_be_packed) {
    static const char *const runs[] = {RUN "--m 2", RUN "--m 2", RUN "--m 3 --schedule own.lua"};
    write_text("own.lua", "-- \"quoted\" \\ and\r\nreturn function() return " TABLE " end");
    write_text("used.lua", "-- no end of line");
    for (int i = 0; i < MX_COUNT(runs); i++)
        assert_fails(shell_in("MXJIT_MANIFEST=used.lua", test_format("mxjit %s --no-jit", runs[i])),
                     "no stored kernels serve");
    ck_assert_int_eq(occurrences(read_text("used.lua"), "\ngemm { "), 2);
    mxjit("pack used.lua --with-ir -o pack");
    for (int i = 1; i < MX_COUNT(runs); i++)
        assert_served(on_device(test_format("%s --pack pack --no-jit", runs[i])));
    assert_fails(shell_in("MXJIT_MANIFEST=absent/used.lua", "mxjit " RUN), "absent/used.lua");
}

TEST(a_config_alone_gives_the_pack_of_a_model) {
    write_text("config.json",
               "{\"model_type\": \"llama\", \"hidden_size\": 64, \"intermediate_size\": 128, "
               "\"num_attention_heads\": 2, \"num_key_value_heads\": 2, \"num_hidden_layers\": 2}");
    mxjit("pack --model . --weights mxfp4 --tp 2 --max-m 1 --with-ir -o pack");
    assert_served(on_device(RUN "--n 96 --m 1 --pack pack --no-jit"));
    mxjit("pack check pack --model . --weights mxfp4 --tp 2 --max-m 1");
    assert_fails(shell_in("", "mxjit pack check pack --model . --weights mxfp4 --max-m 1"),
                 "n = 192, k = 64");
}

/* Its layers have two shapes. */
static void write_model_that_rounds_x(const char *algorithm) {
    write_text("config.json", test_format("{\"model_type\": \"llama\", \"hidden_size\": 64, "
                                          "\"intermediate_size\": 64, \"num_attention_heads\": 2, "
                                          "\"num_hidden_layers\": 1, \"quantization_config\": {"
                                          "\"quant_method\": \"modelopt\", \"quant_algo\": \"%s\", "
                                          "\"ignore\": [\"lm_head\", \"*self_attn*\"]}}",
                                          algorithm));
}

#define MODEL "--model . --max-m 1 "

TEST(a_model_that_rounds_x_gets_both_weight_only_paths_too) {
    write_model_that_rounds_x("MXFP4");
    outcome built = shell_in("", "mxjit pack " MODEL "--target sm_80,sm_90a -o pack");
    ASSERT_EXIT(built, 0);
    ASSERT_CONTAINS(built.err, "the FP8 path is left out for sm_80");
    mxjit("pack check pack " MODEL "--target sm_80,sm_90a");
    mxjit("pack check pack " MODEL "--target sm_80,sm_90a --weight-only");
    mxjit("pack check pack " MODEL "--weight-only --fp8");

    mxjit("pack " MODEL "--batch-invariant -o pack");
    mxjit("pack check pack " MODEL "--batch-invariant --weight-only");
    ck_assert_int_eq(occurrences(shell_in("", "mxjit pack list pack").out, "fp8"), 0);
}

TEST(nvfp4_gets_no_fp8_path_unasked) {
    write_model_that_rounds_x("NVFP4");
    mxjit("pack " MODEL "-o pack");
    mxjit("pack check pack " MODEL "--weight-only");
    assert_fails(shell_in("", "mxjit pack check pack " MODEL "--weight-only --fp8"), "lacks");
}

static const struct {
    const char *config, *activation;
} mlps[] = {{"", "silu"}, {"\"hidden_activation\": \"gelu_pytorch_tanh\",", "gelu_tanh"}};

LOOP_TEST(a_model_gets_its_mlp_with_the_activation_fused_too, MX_COUNT(mlps)) {
    write_text("config.json",
               test_format("{%s \"model_type\": \"llama\", \"hidden_size\": 64, \"mlp_bias\": true,"
                           "\"intermediate_size\": 192, \"num_attention_heads\": 2, "
                           "\"num_hidden_layers\": 2}",
                           mlps[_i].config));
    write_text("fused.lua",
               test_format("gemm { weights = 'nvfp4', global_scale = 'half', bias = 'f32', n = 96, "
                           "k = 64, max_m = 1, activation = '%s' }",
                           mlps[_i].activation));
    mxjit("pack " MODEL "--weights nvfp4 --tp 2 -o pack");
    mxjit("pack check pack fused.lua");
    mxjit("pack check pack " MODEL "--weights nvfp4 --tp 2");
    ck_assert_int_eq(occurrences(shell_in("", "mxjit pack list pack").out, "activation"), 1);
}

TEST(a_pack_of_only_what_the_config_says_covers_the_model) {
    write_model_that_rounds_x("NVFP4");
    write_text("own.lua", "for n, scale in pairs { [64] = 'tensor', [128] = 'column' } do gemm { "
                          "weights = 'nvfp4', acts = 'nvfp4', global_scale = scale, n = n, k = 64, "
                          "max_m = 1 } end");
    mxjit("pack own.lua -o pack");
    mxjit("pack check pack " MODEL);
    assert_fails(shell_in("", "mxjit pack check pack " MODEL "--weight-only"), "lacks");
}

TEST(layers_whose_x_cannot_be_rounded_are_packed_weight_only) {
    write_model_that_rounds_x("W4A8_MXFP4_FP8");
    outcome built = shell_in("", "mxjit pack " MODEL "-o pack");
    ASSERT_EXIT(built, 0);
    ASSERT_CONTAINS(built.err, "only weight-only kernels");
    mxjit("pack check pack " MODEL);
    mxjit("pack check pack " MODEL "--weight-only --fp8");
    assert_fails(shell_in("", "mxjit pack check pack --model . --max-m 9"), "lacks");
}

TEST(behind_an_air_gap_a_pack_runs_and_nothing_is_written) {
    pack("pack", SMALL, "");
    const char *run = test_format("mxjit " RUN "--m 1 --no-jit --device %s", test_options.device);
    const char *bare = "env -u HOME -u MXJIT_CACHE_DIR PATH= CUDA_HOME=/nowhere MXJIT_PACK=pack";
    assert_served(shell_in(bare, run));
    assert_served(shell_in("HOME=$PWD TMPDIR=$PWD CUDA_CACHE_DISABLE=1 MXJIT_PACK=pack", run));
    const char *files;
    test_shell(&files, "ls -A '%s'", test_scratch_path(""));
    ck_assert_str_eq(files, "manifest.lua\npack\nstderr\n");
}

TEST(a_failed_build_leaves_the_old_pack) {
    write_text("pack", "old");
    write_text("manifest.lua", SMALL "gemm { weights = 'mxfp4', n = 8, k = 32, schedule = 'x' }");
    assert_fails(shell_in("", "mxjit pack manifest.lua -o pack"), "schedule:1:");
    ck_assert_str_eq(read_text("pack"), "old");
    assert_fails(shell_in("", "mxjit pack verify pack"), "pack is not a kernel pack");
}

TEST(the_example_runs_every_op_through_the_runtime_alone) {
    const char *needed;
    test_shell(&needed, "readelf -d '%s' | grep -o 'libmxjit.*so'", test_program_path("from_pack"));
    ck_assert_str_eq(needed, "libmxjit_rt.so\n");
    mxjit(test_format("pack '%s' --with-ir -o pack", test_program_path("from_pack.lua")));
    const char *simulator =
        test_format("ASAN_OPTIONS=$ASAN_OPTIONS:verify_asan_link_order=0:detect_odr_violation=0 "
                    "LD_PRELOAD='%s'",
                    test_program_path("../lib/libmxjit.so"));
    outcome result = test_options.backend == MXJIT_BACKEND_SIM
                         ? shell_in(simulator, "from_pack pack --sim")
                         : shell_in("", "from_pack pack");
    ASSERT_EXIT(result, 0);
    ck_assert_int_eq(occurrences(result.out, "from the pack agrees"), 3);
}
