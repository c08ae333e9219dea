/* The command as a wheel installs it, beside the packages that bring the vendors' tools. */
#include "tests/ops/cli_shell.h"

/* Returns the environment in which the library is loaded from `place`, and no toolkit is found. */
static const char *install(const char *place) {
    ck_assert_int_eq(test_shell(NULL, "cd '%s' && mkdir -p %s && ln -s '%s' %s",
                                test_scratch_path(""), place,
                                test_program_path("../lib/libmxjit.so.0"), place),
                     0);
    return test_format("LD_LIBRARY_PATH='%s' CUDA_HOME=/nowhere PATH=/nowhere",
                       test_scratch_path(place));
}

static void add_file(const char *name, const char *command) {
    ck_assert_int_eq(test_shell(NULL,
                                "f='%s' && mkdir -p \"${f%%/*}\" && %s \"$f\" && chmod +x \"$f\"",
                                test_scratch_path(name), command),
                     0);
}

LOOP_TEST(the_first_ptxas_that_can_do_it_makes_the_cubin, 2) {
    const char *environment = install(_i ? "site-packages/other/lib" : "target/mxjit/prefix/lib");
    const char *site = _i ? "site-packages" : "target";
    add_file(test_format("%s/nvidia/cuda_nvcc/bin/ptxas", site), "printf '#!/bin/sh\\nexit 1' >");
    add_file(test_format("%s/triton/backends/nvidia/bin/ptxas", site),
             "printf '#!/bin/sh\\necho cubin for $1 >$4' >");
    outcome result =
        shell_in(environment, "mxjit compile --weights mxfp4 --target sm_80 --emit binary -o k");
    ASSERT_EXIT(result, 0);
    ck_assert_str_eq(read_text("k"), "cubin for -arch=sm_80\n");
}

/* The mock runtime sees no GPU, and says so in words of its own. */
LOOP_TEST(the_hip_runtime_is_found_before_pytorch_has_loaded_it, 2) {
    if (test_options.backend == MXJIT_BACKEND_HIP)
        test_skip("the mock runtime is not for a machine with an AMD GPU");
    const char *environment = install("site-packages/mxjit/prefix/lib");
    add_file(_i ? "site-packages/torch/lib/libamdhip64.so"
                : "site-packages/_rocm_sdk_core/lib/libamdhip64.so.7",
             test_format("cp '%s'", test_program_path("../mock/libamdhip64.so.7")));
    outcome result = shell_in(environment, "mxjit info --device hip");
    ASSERT_EXIT(result, 1);
    ASSERT_CONTAINS(result.err, "hipInit failed: no ROCm-capable device is detected");
}
