/* The simulator's clusters: what their blocks exchange, and the faults in doing so. */
#include "runtime/base/arithmetic.h"
#include "tests/unit/simulator_rig.h"

#define ARRIVE "call void NV.barrier.cluster.arrive.relaxed()\n"
#define WAIT "call void NV.barrier.cluster.wait()\n"
#define IN_OTHER(name, address)                                                                    \
    name " = call ptr addrspace(7) NV.mapa.shared.cluster(SHARED " address ", i32 %other)\n"
#define INIT(bytes)                                                                                \
    "call void NV.mbarrier.init.shared(SHARED %mbarrier, i32 1)\n"                                 \
    "call i64 NV.mbarrier.arrive.expect.tx.scope.cta.space.cta(SHARED %mbarrier, i32 " bytes ")\n"
#define RANKS "%own = call i32 NV.read.ptx.sreg.ctaid.x()\n %other = xor i32 %own, 1\n"
#define MAP IN_OTHER("%there", "@shared") IN_OTHER("%their_mbarrier", "%mbarrier")
#define SET_UP(bytes) RANKS WHEN("%first", "init", INIT(bytes)) MAP ARRIVE
#define ST_ASYNC                                                                                   \
    "%number = uitofp i32 %own to float\n"                                                         \
    "call void asm sideeffect \"st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32" \
    " [$0], {$1, $2, $3, $4}, [$5];\", \"r,f,f,f,f,r\"(ptr addrspace(7) %there, float %number, "   \
    "float 0.0, float 0.0, float 0.0, ptr addrspace(7) %their_mbarrier)\n"
#define SEND WHEN("%first", "send", ST_ASYNC)
#define AWAIT "call i1 NV.mbarrier.try.wait.parity.scope.cta.space.cta(SHARED %mbarrier, i32 0)\n"
#define COPY_TO_BOTH                                                                               \
    "%here = addrspacecast SHARED @shared to ptr addrspace(7)\n"                                   \
    "call void NV.cp.async.bulk.tensor.g2s.tile.2d(ptr addrspace(7) %here, SHARED %mbarrier, "     \
    "ptr %map, i32 0, i32 0, i16 3, i64 0, i1 1, i1 0, i32 0)\n"
#define IS_ISSUER "%both = or i32 %own, %tid\n %is_issuer = icmp eq i32 %both, 0\n"
#define MULTICAST IS_ISSUER WHEN("%is_issuer", "copy", COPY_TO_BOTH)
#define STORE_WORD                                                                                 \
    "%word = load i32, SHARED @shared\n %at = getelementptr i32, GLOBAL %out, i32 %own\n"          \
    "store i32 %word, GLOBAL %at\n"
#define REPORT WHEN("%first", "report", STORE_WORD)

static rig open_pair(void) {
    rig r = rig_open();
    r.attributes = "\"nvvm.cluster_dim\"=\"2\"";
    r.launch.blocks = 2;
    r.launch.threads = 32;
    return r;
}

TEST(blocks_receive_what_the_other_sends) {
    rig r = open_pair();
    ASSERT_OK(rig_run(&r, SET_UP("16") WAIT SEND AWAIT REPORT));
    ck_assert_uint_eq(rig_word(&r, 0), 0x3F800000);
    ck_assert_uint_eq(rig_word(&r, 1), 0);
    rig_close(&r);
}

TEST(one_copy_lands_in_both_blocks) {
    rig r = open_pair();
    ASSERT_OK(rig_run(&r, SET_UP("1024") WAIT MULTICAST AWAIT REPORT));
    for (int block = 0; block < 2; block++)
        ck_assert_uint_eq(rig_word(&r, block), 0x03020100);
    rig_close(&r);
}

static const struct {
    const char *message;
    const char *body;
} faults[] = {
    {"is not initialized", SET_UP("16") SEND AWAIT},
    {"a block that has exited", SET_UP("16") WAIT SEND},
    {"waits for the mbarrier", SET_UP("32") WAIT SEND AWAIT},
    {"the rest of its cluster", WAIT ARRIVE},
    {"needs every lane", ARRIVE WHEN("%first", "wait", WAIT)},
    {"only one phase", ARRIVE WAIT ARRIVE},
};

LOOP_TEST(a_fault_is_named, MX_COUNT(faults)) {
    rig r = open_pair();
    ASSERT_REFUSED(rig_run(&r, faults[_i].body), MXJIT_DEVICE_FAILED, faults[_i].message);
    rig_close(&r);
}

TEST(a_launch_must_be_whole_clusters) {
    rig r = open_pair();
    r.launch.blocks = 3;
    ASSERT_REFUSED(rig_run(&r, ARRIVE WAIT), MXJIT_DEVICE_FAILED, "whole clusters");
    r.attributes = "";
    ASSERT_REFUSED(rig_run(&r, SET_UP("16")), MXJIT_DEVICE_FAILED, "has no cluster");
    rig_close(&r);
}
