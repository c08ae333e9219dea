/* The command's help, its refusals and exit statuses, and `compile` and `info`. */
#include <string.h>

#include "runtime/base/arithmetic.h"
#include "tests/ops/cli_shell.h"

static const struct {
    const char *arguments;
    int status;
    const char *message;
} refusals[] = {
    {"", 2, "Usage"},
    {"frobnicate", 2, "no command 'frobnicate'"},
    {"run", 2, "--weights is missing"},
    {"run --weights", 2, "--weights needs a value"},
    {"run --weights --check", 2, "--weights needs a value"},
    {"run --weights bf16", 2, "mxfp4, nvfp4"},
    {"run --weights mxfp4 --chek", 2, "no option '--chek'"},
    {"run --weights mxfp4 --check=no", 2, "takes no value"},
    {"run --weights mxfp4 --m -1", 2, "--m takes a whole number"},
    {"run --weights mxfp4 --n 12x", 2, "--n takes a positive"},
    {"run --weights mxfp4 --k 99999999999999999999", 2, "--k takes a positive"},
    {"run --weights mxfp4 --target sm_1", 2, "sm_90a"},
    {"run --weights mxfp4 --input in", 2, "--output"},
    {"compile --weights mxfp4", 2, "-o is missing"},
    {"bench --shapes 4096", 2, "6144x4096"},
    {"bench --m 1,,2", 2, "--m takes"},
    {"bench --sweep s --m 1", 2, "--sweep takes none"},
    {"run --weights mxfp4 --acts f32", 2, "bf16, f16 or a format"},
    {"run --weights mxfp4 --device sim --top-k 2", 1, "gemm does not take top_k"},
    {"run --model dir --layer name", 2, "needs --model, --layer and --input"},
    {"run --weights mxfp4 --pack file --no-jit", 1, "cannot open the pack file"},
    {"quantize --format mxfp4", 2, "--input"},
    {"run --weights mxfp4 --k 40 --device sim", 1, "40"},
    {"run --weights mxfp4 --m 4000000000000 --device sim", 1, "4000000000000"},
    {"run --weights mxfp4 --no-jit --device sim", 1, "compil"},
    {"run --weights mxfp4 --schedule absent.lua", 1, "absent.lua"},
    {"run --weights mxfp4 --input absent --output out", 1, "cannot open absent"},
    {"compile --weights mxfp4 --n 64 --k 64 -o /dev/full", 1, "cannot write /dev/full"},
    {"bench --device sim", 1, "--check-only"},
    {"run --weights mxfp4 --acts mxfp4 --weight-only", 2, "--weight-only needs a model"},
    {"run --weights mxfp4 --rank 1", 2, "--rank needs a model"},
    {"pack --weights mxfp4 --n 64 --k 64 --tp=2 -o pack", 2, "--tensor-parallel needs a model"},
    {"tune --weights mxfp4 --n 64 --k 64 --dtype f16", 2, "--dtype needs a model"},
    {"info --tp 2", 2, "--tensor-parallel needs a model"},
    {"pack manifest.lua --batch-invariant -o pack", 2, "so it takes no --batch-invariant"},
    {"pack --weights mxfp4 --n 64 --k 64 --m 4 --max-m 8 -o pack", 2, "--m or --max-m, not both"},
    {"pack verify pack --model dir", 2, "pack verify takes no --model"},
    {"pack list pack --weights mxfp4", 2, "pack list takes no --weights"},
    {"pack merge a b --target sm_80 -o pack", 2, "pack merge takes no --target"},
    {"info --weights mxfp4 --n 64 --k 64 --m 1 --check", 2, "--check needs a model"},
    {"bench --op bmm --variants cublas --check-only", 2, "cublas is timed only with --op gemm"},
};

LOOP_TEST(a_refusal_has_its_status_and_names_the_cause, MX_COUNT(refusals)) {
    outcome result = shell_in("", test_format("mxjit %s", refusals[_i].arguments));
    ASSERT_EXIT(result, refusals[_i].status);
    ASSERT_CONTAINS(result.err, refusals[_i].message);
    ck_assert_str_eq(result.out, "");
}

static const char *const commands[] = {"run", "compile", "bench", "info"};

LOOP_TEST(every_command_has_help_with_examples, MX_COUNT(commands)) {
    ASSERT_CONTAINS(shell_in("", "mxjit --help").out, test_format("\n  %s ", commands[_i]));
    outcome result = shell_in("", test_format("mxjit %s --bad --help", commands[_i]));
    ASSERT_EXIT(result, 0);
    ASSERT_CONTAINS(result.out, "\n  --weights FORMAT");
    ASSERT_CONTAINS(result.out, test_format("Examples:\n  mxjit %s", commands[_i]));
}

TEST(compile_writes_ptx_and_ir) {
    outcome ptx = shell_in("", "mxjit compile --op gemm --weights mxfp4 --target sm_90a -o k.ptx");
    ASSERT_EXIT(ptx, 0);
    ck_assert(strstr(read_text("k.ptx"), ".target sm_90a"));
    outcome ir = shell_in("", "mxjit compile --weights=nvfp4 --m=0 --emit llvm -o -");
    ASSERT_EXIT(ir, 0);
    ck_assert(strstr(ir.out, "nvptx64"));
}

TEST(a_failed_compile_names_the_schedule_and_keeps_the_old_output) {
    write_text("k.ptx", "precious");
    write_text("bad.lua", "\nreturn return");
    outcome result = shell_in("", "mxjit compile --weights mxfp4 --schedule bad.lua -o k.ptx");
    ASSERT_EXIT(result, 1);
    ASSERT_CONTAINS(result.err, "bad.lua:2");
    ck_assert_str_eq(read_text("k.ptx"), "precious");
}

TEST(without_a_gpu_auto_takes_the_simulator_and_says_so) {
    outcome result = shell_in("CUDA_VISIBLE_DEVICES=", "mxjit info --json");
    ASSERT_EXIT(result, 0);
    ASSERT_CONTAINS(result.err, "using the simulator");
    ASSERT_CONTAINS(result.out, "\"device\": \"sim\"");
    result = shell_in("CUDA_VISIBLE_DEVICES=", "mxjit info --device cuda");
    ASSERT_EXIT(result, 1);
}

TEST(info_lists_the_kernels_or_says_why_there_are_none) {
    outcome result = on_device("info --weights mxfp4 --m 5 --n 64 --k 64");
    ASSERT_EXIT(result, 0);
    ASSERT_CONTAINS(result.out, "nvfp4       4 bits, blocks of 16");
    ASSERT_CONTAINS(result.out, "M 5 to 5: ");
    result = on_device("info --weights mxfp4 --k 48");
    ASSERT_EXIT(result, 1);
    ASSERT_CONTAINS(result.out, "problem: not supported: ");
}
