/* Reading a kernel's footprint from its cubin. */
#include <stdlib.h>

#include "compiler/targets/nvidia_assembler.h"
#include "compiler/targets/nvidia_cubin.h"
#include "tests/support/harness.h"

/* An array that is indexed at run time has to stay on the stack. */
static const char with_stack[] = ".version 8.0\n.target sm_80\n.address_size 64\n"
                                 ".visible .entry k(.param .u64 index) {\n"
                                 "  .local .align 8 .b8 array[400]; .reg .u64 a, i;\n"
                                 "  ld.param.u64 i, [index]; mov.u64 a, array; add.u64 a, a, i;\n"
                                 "  st.local.u64 [a], i; ld.local.u64 a, [array];\n"
                                 "  st.global.u64 [i], a; ret;\n}\n";

TEST(a_stack_frame_is_found_and_a_short_file_is_harmless) {
    mx_bytes cubin;
    mxjit_status status = mx_nvidia_assemble("sm_80", with_stack, &cubin);
    if (status == MXJIT_UNSUPPORTED)
        test_skip("needs ptxas");
    ASSERT_OK(status);
    mx_footprint footprint;
    ck_assert(mx_nvidia_inspect(cubin, &footprint));
    ck_assert_int_eq(footprint.spill_bytes, 400);
    ck_assert(!mx_nvidia_inspect((mx_bytes){cubin.data, 100}, &footprint));
    ck_assert(!mx_nvidia_inspect((mx_bytes){(void *)with_stack, sizeof with_stack}, &footprint));
    free(cubin.data);
}
