/* Each fault that the simulator knows is caught, in a kernel that runs once the fault is mended. */
#include <math.h>
#include <string.h>

#include "runtime/base/arithmetic.h"
#include "tests/unit/simulator_rig.h"

#define AT(type, base, offset) "%at = getelementptr i8, " type " " base ", i32 " offset "\n"
#define READ_SHARED "load i32, SHARED @shared\n"
#define WRITE_SHARED "store i32 0, SHARED @shared\n"

#define INIT_MBARRIER                                                                              \
    WHEN("%first", "init", "call void NV.mbarrier.init.shared(SHARED %mbarrier, i32 1)\n")         \
    SYNC
#define EXPECT(bytes)                                                                              \
    "call i64 NV.mbarrier.arrive.expect.tx.scope.cta.space.cta(SHARED %mbarrier, i32 " bytes ")\n"
#define AWAIT "call i1 NV.mbarrier.try.wait.parity.scope.cta.space.cta(SHARED %mbarrier, i32 0)\n"
#define TO(offset)                                                                                 \
    AT("SHARED", "@shared", offset) "%to = addrspacecast SHARED %at to ptr addrspace(7)\n"
#define BULK_COPY(offset, bytes)                                                                   \
    TO(offset)                                                                                     \
    "call void NV.cp.async.bulk.global.to.shared.cluster(ptr addrspace(7) %to, SHARED %mbarrier, " \
    "GLOBAL %in, i32 " bytes ", i16 0, i64 0, i1 0, i1 0)\n"
#define TENSOR_COPY(offset, column, row)                                                           \
    TO(offset)                                                                                     \
    "call void NV.cp.async.bulk.tensor.g2s.tile.2d(ptr addrspace(7) %to, SHARED %mbarrier, "       \
    "ptr %map, i32 " column ", i32 " row ", i16 0, i64 0, i1 0, i1 0, i32 0)\n"
#define LOAD(expected, copy) INIT_MBARRIER WHEN("%first", "load", EXPECT(expected) copy "")
#define CP_ASYNC(source, bytes)                                                                    \
    "call void NV.cp.async.cg.shared.global.16.s(SHARED @shared, GLOBAL " source ", i32 " bytes    \
    ")\n"
#define CP_COMMIT "call void NV.cp.async.commit.group()\n"
#define CP_WAIT(pending) "call void NV.cp.async.wait.group(i32 " pending ")\n"

/* A is all ones, and B is the first KiB of shared memory, with a swizzle of 128 bytes. */
#define SUMS "{float, float, float, float}"
#define DESCRIPTOR "4611686293305360448"
#define WGMMA_FENCE "call void NV.wgmma.fence.sync.aligned()\n"
#define WGMMA(descriptor)                                                                          \
    "%sums = call " SUMS " asm sideeffect \"wgmma.mma_async.sync.aligned.m64n8k16.f32.bf16.bf16 "  \
    "{$0, $1, $2, $3}, {$8, $9, $10, $11}, $12, 1, 1, 1, 0;\", \"=f,=f,=f,=f,0,1,2,3,r,r,r,r,l\""  \
    "(float 3.0, float 0.0, float 0.0, float 0.0, i32 u0x3F803F80, i32 u0x3F803F80, "              \
    "i32 u0x3F803F80, i32 u0x3F803F80, i64 " descriptor ")\n"                                      \
    "call void NV.wgmma.commit_group.sync.aligned()\n"
#define WGMMA_WAIT(pending) "call void NV.wgmma.wait_group.sync.aligned(i64 " pending ")\n"
#define PROXY_FENCE "call void NV.fence.proxy.async.shared_cta()\n"
#define SET_REGISTERS(way, count)                                                                  \
    "call void NV.setmaxnreg." way ".sync.aligned.u32(i32 " count ")\n"
#define SHUFFLE "call i32 NV.shfl.sync.idx.i32(i32 -1, i32 %tid, i32 0, i32 31)\n"

/* `body` has one `?`, for which `sound` or `broken` is put. */
static const struct {
    const char *message;
    int threads;
    const char *body;
    const char *sound;
    const char *broken;
} faults[] = {
    {"1 bytes at offset 4096 of an allocation of 4096", 1,
     AT("GLOBAL", "%in", "?") "load i8, GLOBAL %at", "4095", "4096"},
    {"global write is out of bounds: 1 bytes at offset -1", 1,
     AT("GLOBAL", "%out", "?") "store i8 0, GLOBAL %at", "0", "-1"},
    {"in no allocation", 1, "atomicrmw add GLOBAL ?, i32 1 syncscope(\"device\") acq_rel", "%out",
     "null"},
    {"out of bounds", 1, "call void @llvm.memset.p1.i64(GLOBAL %out, i8 0, i64 ?, i1 0)", "4096",
     "4097"},
    {"not aligned to 16", 1, AT("GLOBAL", "%in", "?") "load <4 x i32>, GLOBAL %at, align 16", "16",
     "8"},
    {"not aligned to 8", 1,
     AT("GLOBAL", "%in", "?") "call {i32, i32} asm \"ld.global.L1::no_allocate.v2.b32 {$0, $1}, "
                              "[$2];\", \"=r,=r,l\"(GLOBAL %at)",
     "8", "4"},
    {"shared read is out of bounds", 1, AT("SHARED", "@shared", "?") "load i8, SHARED %at", "4095",
     "4096"},
    {"not aligned to 4", 1, AT("SHARED", "@shared", "?") "store i32 0, SHARED %at", "4", "2"},
    {"thread 0: it divides by zero", 1, "udiv i32 7, ?", "1", "%tid"},
    {"division overflows", 1, "%d = sub i32 %tid, 1\n sdiv i32 ?, %d", "-2147483647",
     "-2147483648"},
    {"trapped", 1, WHEN("?", "trap", "call void @llvm.trap()\n"), "false", "true"},
    {"runaway loop", 1, "br label %loop\n loop: br i1 ?, label %loop, label %end\n end:", "false",
     "%first"},

    {"others at another", 32, WHEN("%first", "one", "?") SYNC, "", SHUFFLE},
    {"needs every lane", 32, WHEN("?", "one", SHUFFLE), "true", "%first"},
    {"deadlock: thread", 64,
     "%own = and i32 %warp, ?\n call void NV.barrier.cta.sync.aligned.count(i32 %own, i32 64)", "0",
     "1"},
    {"waits for the mbarrier at offset 4088", 64, LOAD("?", BULK_COPY("0", "64")) AWAIT, "64",
     "80"},
    {"not initialized", 32, INIT_MBARRIER "?" WHEN("%first", "arrive", EXPECT("0")), "",
     "store i32 0, SHARED %mbarrier\n" SYNC},
    {"lacks 0 arrivals", 1, LOAD("64", BULK_COPY("0", "64") "?") AWAIT, "", EXPECT("0")},

    {"races with a copy", 64, LOAD("64", BULK_COPY("0", "64")) "?", AWAIT READ_SHARED,
     SYNC READ_SHARED AWAIT},
    {"exited with a bulk copy in flight", 32, LOAD("64", BULK_COPY("0", "64")) "?", AWAIT, ""},
    {"bulk range of 24 bytes", 32, LOAD("32", BULK_COPY("0", "?")) AWAIT, "32", "24"},
    {"not aligned to 128", 32, LOAD("1024", TENSOR_COPY("?", "0", "0")) AWAIT, "128", "64"},
    {"box at column 8", 32, LOAD("1024", TENSOR_COPY("0", "?", "0")) AWAIT, "16", "8"},
    {"races with a copy", 1, CP_ASYNC("%in", "16") CP_COMMIT CP_WAIT("?") READ_SHARED, "0", "1"},
    {"races with a copy", 1, CP_ASYNC("%in", "16") "?" CP_WAIT("0") READ_SHARED, CP_COMMIT, ""},
    {"in no allocation", 1, CP_ASYNC("null", "?"), "0", "16"},

    {"races with a copy", 128,
     LOAD("1024", TENSOR_COPY("0", "0", "0")) SYNC "?" WGMMA_FENCE WGMMA(DESCRIPTOR) AWAIT, AWAIT,
     ""},
    {"races with a product", 128, WGMMA_FENCE WGMMA(DESCRIPTOR) WGMMA_WAIT("?") SYNC WRITE_SHARED,
     "0", "1"},
    {"no fence.proxy.async", 128, WRITE_SHARED "?" SYNC WGMMA_FENCE WGMMA(DESCRIPTOR), PROXY_FENCE,
     ""},
    {"no wgmma.fence", 128, "?" WGMMA(DESCRIPTOR), WGMMA_FENCE, ""},
    {"not aligned to its swizzle", 128, "%d = add i64 " DESCRIPTOR ", ?\n" WGMMA_FENCE WGMMA("%d"),
     "6", "8"},
    {"a warpgroup has diverged", 128,
     "%some = icmp ult i32 %warp, ?\n" WHEN("%some", "fence", WGMMA_FENCE), "4", "3"},
    {"cannot go from 168 registers to 176", 384, SET_REGISTERS("dec", "?"), "160", "176"},
    {"registers that no warp has given up", 384,
     "%gives = icmp ult i32 %warp, 4\n %takes = xor i1 %gives, 1\n" WHEN("%gives", "give",
                                                                         SET_REGISTERS("dec", "40"))
         WHEN("%takes", "take", SET_REGISTERS("inc", "?")),
     "232", "240"},
};

static const char *fill_in(const char *body, const char *filling) {
    const char *hole = strchr(body, '?');
    return test_format("%.*s%s%s", (int)(hole - body), body, filling, hole + 1);
}

LOOP_TEST(a_fault_is_named, MX_COUNT(faults)) {
    rig r = rig_open();
    r.launch.threads = faults[_i].threads;
    ASSERT_REFUSED(rig_run(&r, fill_in(faults[_i].body, faults[_i].broken)), MXJIT_DEVICE_FAILED,
                   faults[_i].message);
    ASSERT_CONTAINS(mxjit_last_error(), "kernel: block 0");
    ASSERT_OK(rig_run(&r, fill_in(faults[_i].body, faults[_i].sound)));
    rig_close(&r);
}

#define PIN "%read = call float asm sideeffect \"\", \"=f,0\"(float %sum)\n"

LOOP_TEST(an_accumulator_is_nan_until_waited_for_and_pinned, 3) {
    static const char *const endings[] = {WGMMA_WAIT("0") PIN, WGMMA_WAIT("1") PIN,
                                          WGMMA_WAIT("0") "%read = fadd float %sum, 0.0\n"};
    rig r = rig_open();
    r.launch.threads = 128;
    ASSERT_OK(sim->fill(r.device, NULL, r.in, 0x40, RIG_BYTES)); /* 3.0 in bf16 */
    const char *body = LOAD("1024", TENSOR_COPY("0", "0", "0"))
        AWAIT WGMMA_FENCE WGMMA(DESCRIPTOR) "%sum = extractvalue " SUMS
                                            " %sums, 0\n ? store float %read, GLOBAL %out";
    ASSERT_OK(rig_run(&r, fill_in(body, endings[_i])));
    float sum = 0;
    ASSERT_OK(sim->download(r.device, &sum, r.out, sizeof sum));
    ck_assert(_i == 0 ? sum == 3 + 16 * 3 : isnan(sum));
    rig_close(&r);
}

TEST(a_box_is_swizzled_and_filled_with_zeros) {
    rig r = rig_open();
    ASSERT_OK(
        rig_run(&r, LOAD("1024", TENSOR_COPY("0", "16", "26")) AWAIT
                "call void @llvm.memcpy.p1.p3.i32(GLOBAL %out, SHARED @shared, i32 1028, i1 0)"));
    uint8_t box[8][8][16];
    ASSERT_OK(sim->download(r.device, box, r.out, sizeof box));
    for (int row = 0; row < 8; row++)
        for (int i = 0; i < 128; i++) {
            int expected = row < 6 && i < 112 ? ((26 + row) * 128 + 16 + i) % 251 : 0;
            ck_assert_int_eq(box[row][i / 16 ^ row][i % 16], expected);
        }
    ck_assert_uint_eq(rig_word(&r, 256), 0xFFFFFFFF); /* shared memory starts as poison */
    rig_close(&r);
}

TEST(an_overlapping_launch_must_wait_for_its_predecessor) {
#define WAIT "call void NV.griddepcontrol.wait()\n"
#define ADMIT "call void NV.griddepcontrol.launch.dependents()\n"
    const char *predecessor = "%word = load i32, GLOBAL %in\n store i32 %word, GLOBAL %out";
    static const struct {
        const char *body;
        bool races;
    } successors[] = {
        {"load i32, GLOBAL %out\n" WAIT, true},
        {"store i32 0, GLOBAL %in\n" WAIT, true},
        {WHEN("%first", "wait", WAIT) "load i32, GLOBAL %out", true},
        {ADMIT WAIT, true},
        {WHEN("%first", "wait", WAIT) ADMIT, true},
        {"load i32, GLOBAL %in", true},
        {WHEN("%first", "wait", WAIT ADMIT), false},
        {"load i32, GLOBAL %in\n" WAIT "store i32 0, GLOBAL %in", false},
        {WHEN("%first", "wait", WAIT) SYNC "load i32, GLOBAL %out", false},
        {INIT_MBARRIER WHEN("%first", "wait", WAIT EXPECT("0")) AWAIT "load i32, GLOBAL %out",
         false},
    };
    rig r = rig_open();
    r.launch.threads = 64;
    for (int i = 0; i < MX_COUNT(successors); i++) {
        r.launch.overlap = false;
        ASSERT_OK(rig_run(&r, predecessor));
        r.launch.overlap = true;
        if (successors[i].races) {
            ASSERT_REFUSED(rig_run(&r, successors[i].body), MXJIT_DEVICE_FAILED, "previous launch");
            r.launch.overlap = false;
        }
        ASSERT_OK(rig_run(&r, successors[i].body));
    }
    r.launch.overlap = true;
    ASSERT_OK(sim->synchronize(r.device, NULL)); /* which leaves no launch to race with */
    ASSERT_OK(rig_run(&r, successors[0].body));
    rig_close(&r);
}
