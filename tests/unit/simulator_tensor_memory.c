/* The model of tcgen05 gives a known answer, and names each wait or fence that a kernel lacks. */
#include <string.h>

#include "runtime/base/arithmetic.h"
#include "tests/unit/simulator_rig.h"

#define ASM(text, constraints, operands)                                                           \
    "call void asm sideeffect \"tcgen05." text ";\", \"" constraints "\"(" operands ")\n"
#define SUMS "{float, float, float, float}"

/* Every byte of shared memory is 0x7D: a scale of 1/4, an E4M3 of 416, or two E2M1s, -3 and 6. With
 * strides of 0 the descriptor repeats the first 128 bytes. */
#define MATRIX "i64 u0x400000000040"
#define ALLOCATE "call void NV.tcgen05.alloc.shared.cg1(SHARED %word, i32 32)\n"
#define ADMIT "call void NV.griddepcontrol.launch.dependents()\n"
#define FILL "call void @llvm.memset.p3.i32(SHARED @shared, i8 125, i32 128, i1 0)\n"
#define PROXY_FENCE "call void NV.fence.proxy.async.shared_cta()\n"
#define COPY ASM("cp.cta_group::1.32x128b.warpx4 [$0], $1", "r,l", "i32 %scales, " MATRIX)
#define PRODUCT                                                                                    \
    ASM("mma.cta_group::1.kind::mxf4nvf4.block_scale.block32 [$0], $1, $2, $3, [$4], [$5], $6",    \
        "r,l,l,r,r,r,b",                                                                           \
        "i32 %memory, " MATRIX ", " MATRIX ", i32 u0x08820480, i32 %scales, i32 %scales, i1 0")
#define COMMIT "call void NV.tcgen05.commit.shared.cg1(SHARED %mbarrier)\n"
#define AWAIT "call i1 NV.mbarrier.try.wait.parity.scope.cta.space.cta(SHARED %mbarrier, i32 0)\n"
#define BEFORE ASM("fence::before_thread_sync", "", "")
#define AFTER ASM("fence::after_thread_sync", "", "")
#define WAIT_FOR_LOAD ASM("wait::ld.sync.aligned", "", "")
#define FREE ASM("dealloc.cta_group::1.sync.aligned.b32 $0, $1", "r,n", "i32 %memory, i32 32")

// clang-format off
#define TAKE_SUM                                                                                   \
    "%sums = call " SUMS " asm sideeffect \"tcgen05.ld.sync.aligned.16x256b.x1.b32 "               \
    "{$0, $1, $2, $3}, [$4];\", \"=f,=f,=f,=f,r\"(i32 %memory)\n"                                  \
    WAIT_FOR_LOAD BEFORE SYNC AFTER FREE                                                           \
    "%sum = extractvalue " SUMS " %sums, 3\n"                                                      \
    "store float %sum, GLOBAL %out\n"

static const char *const sound =
    "%word = getelementptr i8, SHARED @shared, i32 2048\n"
    ALLOCATE
    "%memory = load i32, SHARED %word\n"
    "%scales = add i32 %memory, 16\n"
    WHEN("%first", "issue",
         "call void NV.mbarrier.init.shared(SHARED %mbarrier, i32 1)\n"
         FILL PROXY_FENCE COPY PRODUCT COMMIT)
    SYNC AWAIT AFTER TAKE_SUM;
// clang-format on

#define STORE                                                                                      \
    ASM("st.sync.aligned.16x128b.x2.b32 [$0], {$1, $2, $3, $4}", "r,r,r,r,r",                      \
        "i32 %weights, i32 0, i32 u0x40003C00, i32 0, i32 u0x44004200")
#define WAIT_FOR_STORE ASM("wait::st.sync.aligned", "", "")
#define PRODUCT_OF_HALVES                                                                          \
    ASM("mma.cta_group::1.kind::f16 [$0], [$1], $2, $3, $4", "r,r,l,r,b",                          \
        "i32 %memory, i32 %weights, " MATRIX ", i32 u0x08040010, i1 0")

/* In f16, rows 8 to 15 of A have 1, 2, 3 and 4 four times each, and B is 0x3C3C throughout. */
// clang-format off
static const char *const sound_with_halves =
    "%word = getelementptr i8, SHARED @shared, i32 2048\n"
    ALLOCATE
    "%memory = load i32, SHARED %word\n"
    "%weights = add i32 %memory, 16\n"
    STORE WAIT_FOR_STORE BEFORE SYNC AFTER
    WHEN("%first", "issue",
         "call void NV.mbarrier.init.shared(SHARED %mbarrier, i32 1)\n"
         "call void @llvm.memset.p3.i32(SHARED @shared, i8 60, i32 128, i1 0)\n"
         PROXY_FENCE PRODUCT_OF_HALVES COMMIT)
    SYNC AWAIT AFTER TAKE_SUM;
// clang-format on

LOOP_TEST(a_product_has_its_known_answer, 2) {
    rig r = rig_open_on("sm_100a");
    ASSERT_OK(rig_run(&r, _i ? sound_with_halves : sound));
    float sum = 0;
    ASSERT_OK(sim->download(r.device, &sum, r.out, sizeof sum));
    ck_assert_float_eq(sum, _i ? 4 * 10 * (1 + 60 / 1024.0F) : 32 * (3 * 3 + 6 * 6) / 16.0F);
    rig_close(&r);
}

typedef struct {
    const char *message;
    const char *part;
    const char *replacement;
} fault;

static const fault faults[] = {
    {"no fence.proxy.async", PROXY_FENCE, ""},
    {"races with a product that is in flight", COMMIT, COMMIT FILL},
    {"a write of tensor memory races with a copy or product", COMMIT, COPY COMMIT},
    {"deadlock", COMMIT, ""},
    {"a load of tensor memory races with a copy or product", AWAIT, ""},
    {"no fence::after_thread_sync", AWAIT AFTER, AWAIT},
    {"lacks its wait::ld", WAIT_FOR_LOAD, ""},
    {"no fence::before_thread_sync", BEFORE, ""},
    {"no fence::after_thread_sync", AFTER FREE, FREE},
    {"without freeing", FREE, ""},
    {"out of bounds", "%memory, 16", "%memory, 30"},
    {"out of bounds", "r\"(i32 %memory)", "r\"(i32 u0x2001E0)"}, /* another warp's lanes */
    {"stray bits", MATRIX, "i64 u0x40"},
    {"instruction descriptor 0x8020480 is invalid", "u0x08820480", "u0x08020480"},
    {"invalid type or scale factor ID", "u0x08820480", "u0x08820490"},
    {"cannot allocate 48", "%word, i32 32", "%word, i32 48"},
    {"after admitting its successor", ALLOCATE, ADMIT ALLOCATE},
};

static const fault faults_with_halves[] = {
    {"lacks its wait::st", WAIT_FOR_STORE, ""},
    {"no fence::before_thread_sync", WAIT_FOR_STORE BEFORE, WAIT_FOR_STORE},
    {"no fence::after_thread_sync", BEFORE SYNC AFTER, BEFORE SYNC},
    {"a write of tensor memory races with a copy or product", SYNC AWAIT, SYNC STORE AWAIT},
    {"no fence::after_thread_sync", AWAIT AFTER, AWAIT STORE AFTER},
    {"out of bounds", "%memory, 16", "%memory, u0x200010"}, /* another warp's lanes */
    {"instruction descriptor 0x8020010 is invalid", "u0x08040010", "u0x08020010"},
    {"instruction descriptor 0x8040090 is invalid", "u0x08040010", "u0x08040090"},
};

static void assert_named(const char *body, const fault *f) {
    const char *at = strstr(body, f->part);
    ck_assert_ptr_nonnull(at);
    const char *broken =
        test_format("%.*s%s%s", (int)(at - body), body, f->replacement, at + strlen(f->part));
    rig r = rig_open_on("sm_100a");
    ASSERT_REFUSED(rig_run(&r, broken), MXJIT_DEVICE_FAILED, f->message);
    rig_close(&r);
}

LOOP_TEST(a_fault_is_named, MX_COUNT(faults)) {
    assert_named(sound, &faults[_i]);
}

LOOP_TEST(so_is_one_with_weights_in_tensor_memory, MX_COUNT(faults_with_halves)) {
    assert_named(sound_with_halves, &faults_with_halves[_i]);
}
