/* The simulator's loads to LDS land as late as CDNA4's may, so a kernel that waits too little
 * fails.
 */
#include "tests/unit/simulator_rig.h"

#define LOAD_TO(offset)                                                                            \
    "call void @llvm.amdgcn.global.load.lds(GLOBAL %in, SHARED getelementptr (i8, SHARED "         \
    "@shared, i32 " offset "), i32 16, i32 0, i32 0)\n"
#define VMCNT(count) "call void @llvm.amdgcn.s.waitcnt(i32 " count ")\n"
#define READ_LAST_LANE                                                                             \
    "%word = load i32, SHARED getelementptr (i8, SHARED @shared, i32 1008)\n"                      \
    "store i32 %word, GLOBAL %out\n"
#define MEET "call void @llvm.amdgcn.s.barrier()\n"

LOOP_TEST(a_load_to_lds_lands_when_it_is_waited_for, 3) {
    static const struct {
        const char *body;
        const char *fault;
    } kernels[] = {
        {LOAD_TO("0") LOAD_TO("1024") VMCNT("1") MEET READ_LAST_LANE VMCNT("0"), NULL},
        {LOAD_TO("0") LOAD_TO("1024") VMCNT("2") MEET READ_LAST_LANE VMCNT("0"), "in flight"},
        {LOAD_TO("0") LOAD_TO("1024") VMCNT("1") MEET READ_LAST_LANE, "ends with a load to LDS"},
    };
    rig r = rig_open_cdna4();
    mxjit_status status = rig_run(&r, kernels[_i].body);
    if (kernels[_i].fault) {
        ASSERT_REFUSED(status, MXJIT_DEVICE_FAILED, kernels[_i].fault);
    } else {
        ASSERT_OK(status);
        ck_assert_uint_eq(rig_word(&r, 0), 0x03020100);
    }
    rig_close(&r);
}
