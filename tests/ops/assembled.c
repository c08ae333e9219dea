/* What the vendors' assemblers make of the built-in schedule's kernels. A kernel that spills, or
 * that lacks its matrix instruction, is slow and yet passes every other test. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/base/arithmetic.h"
#include "tests/support/harness.h"

typedef struct {
    mxjit_type weights;
    mxjit_type x;
    int64_t m, n, k;
} layer;

/* Layers of real models; the first few stand for the rest unless the run is full. */
static const layer layers[] = {
    {MXJIT_MXFP4, MXJIT_BF16, 4096, 14336, 4096},   {MXJIT_MXFP4, MXJIT_BF16, 1, 4096, 4096},
    {MXJIT_MXFP6_E3M2, MXJIT_F16, 256, 6144, 4096}, {MXJIT_NVFP4, MXJIT_BF16, 1024, 4096, 4096},
    {MXJIT_MXFP8_E5M2, MXJIT_F16, 96, 8192, 8192},  {MXJIT_MXFP4, MXJIT_F16, 32, 2880, 2880},
    {MXJIT_NVFP4, MXJIT_F16, 16, 28672, 8192},      {MXJIT_MXFP8_E4M3, MXJIT_BF16, 64, 4096, 14336},
};

/* Returns the path of a file with the layer's kernel. */
static const char *emit(const char *target, const layer *l, mxjit_code kind) {
    mxjit_device_options options = {.size = sizeof options,
                                    .backend = MXJIT_BACKEND_OFFLINE,
                                    .target = target,
                                    .flags = MXJIT_DEVICE_NO_CACHE};
    mxjit_problem problem = {
        .size = sizeof problem, .weights = l->weights, .x = l->x, .n = l->n, .k = l->k};
    mxjit_device *device;
    void *code;
    size_t bytes;
    ASSERT_OK(mxjit_device_open(&options, &device));
    ASSERT_OK(mxjit_emit(device, &problem, NULL, l->m, kind, &code, &bytes));
    const char *path = test_scratch_path("kernel");
    FILE *file = fopen(path, "wb");
    ck_assert(file && fwrite(code, 1, bytes, file) == bytes && fclose(file) == 0);
    free(code);
    mxjit_device_close(device);
    return path;
}

static void assert_lacks(const char *text, const char *part) {
    ck_assert_msg(!strstr(text, part), "found: %.300s", strstr(text, part));
}

static const char *const find = "PATH=${CUDA_HOME:-/usr/local/cuda}/bin:$PATH";

/* Returns the PTX. */
static const char *inspect_with_ptxas(const char *target, const layer *l) {
    if (test_shell(NULL, "%s; ptxas --help 2>&1 | grep -q \"'%s'\"", find, target) != 0)
        test_skip(test_format("needs a ptxas that knows %s", target));
    const char *path = emit(target, l, MXJIT_CODE_ASSEMBLY);
    const char *report;
    int status = test_shell(&report, "%s; ptxas -v -arch=%s '%s' -o '%s.cubin' 2>&1", find, target,
                            path, path);
    ck_assert_msg(status == 0, "%s", report);
    ASSERT_CONTAINS(report, " 0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads");
    assert_lacks(report, "serialized"); /* wgmma */
    assert_lacks(report, "ignored");    /* setmaxnreg */
    assert_lacks(report, "warning");
    const char *ptx;
    ck_assert_int_eq(test_shell(&ptx, "cat '%s'", path), 0);
    return ptx;
}

/* Returns the disassembly, in which an opcode that the GPU lacks shows as data. */
static const char *inspect_code_object(const char *target, const layer *l) {
    if (test_shell(NULL, "cd '%s' && test -x llvm-objdump -a -x llvm-readelf", LLVM_PROGRAMS) != 0)
        test_skip("needs llvm-objdump and llvm-readelf");
    const char *path = emit(target, l, MXJIT_CODE_BINARY);
    const char *notes;
    ck_assert_int_eq(
        test_shell(&notes, "'%s'/llvm-readelf --notes '%s' | tr -s ' '", LLVM_PROGRAMS, path), 0);
    ASSERT_CONTAINS(notes, test_format("amdgcn-amd-amdhsa--%s", target));
    ASSERT_CONTAINS(notes, ".private_segment_fixed_size: 0\n");
    ASSERT_CONTAINS(notes, ".vgpr_spill_count: 0\n");
    ASSERT_CONTAINS(notes, ".sgpr_spill_count: 0\n");
    assert_lacks(notes, "hidden_"); /* arguments that the runtime would have to supply */
    const char *code;
    ck_assert_int_eq(test_shell(&code, "'%s'/llvm-objdump -d '%s'", LLVM_PROGRAMS, path), 0);
    assert_lacks(code, ".long");
    assert_lacks(code, "<unknown>");
    assert_lacks(code, "v_fma_mix"); /* it loses the sign of a zero */
    return code;
}

static const struct {
    const char *name;
    int layers;
    const char *(*inspect)(const char *target, const layer *l);
    const char *instruction; /* of the first layer's kernel */
} targets[] = {
    {"sm_90a", 5, inspect_with_ptxas, "wgmma.mma_async"},
    {"sm_80", 3, inspect_with_ptxas, "mma.sync.aligned.m16n8k16"},
    {"sm_100a", 3, inspect_with_ptxas, "tcgen05.mma.cta_group::1.kind::f16"},
    {"sm_103a", 1, inspect_with_ptxas, "tcgen05.mma.cta_group::1.kind::f16"},
    {"sm_100f", 1, inspect_with_ptxas, "tcgen05.mma.cta_group::1.kind::f16"},
    {"sm_110a", 1, inspect_with_ptxas, "tcgen05.mma.cta_group::1.kind::f16"},
    {"sm_120a", 3, inspect_with_ptxas, "cp.async.bulk.tensor.2d.shared::cta"},
    {"sm_121a", 1, inspect_with_ptxas, "mma.sync.aligned.m16n8k16"},
    {"gfx942", 3, inspect_code_object, "v_mfma_f32_16x16x16_bf16"},
    {"gfx950", 3, inspect_code_object, "v_mfma_f32_16x16x32_bf16"},
};

LOOP_TEST(kernels_use_their_instruction_and_do_not_spill, MX_COUNT(targets)) {
    const char *name = targets[_i].name;
    for (int i = 0; i < (test_options.full ? MX_COUNT(layers) : targets[_i].layers); i++) {
        const char *code = targets[_i].inspect(name, &layers[i]);
        if (i == 0)
            ASSERT_CONTAINS(code, targets[_i].instruction);
    }
}

/* The code from a step's last load to LDS to its first product. LLVM would wait there for all the
 * loads, if it thought that they could reach what the step reads. */
static void assert_loads_stay_in_flight(const char *code) {
    const char *product = strstr(code, "v_mfma");
    const char *load = NULL;
    for (const char *at = code; (at = strstr(at + 1, "lds")) && at < product;)
        load = at;
    ck_assert(load);
    assert_lacks(test_format("%.*s", (int)(product - load), load), "vmcnt(0)");
}

LOOP_TEST(cdna4_loads_straight_to_lds_and_converts, 6) {
    static const struct {
        layer layer;
        const char *conversion;
    } cases[] = {
        {{MXJIT_MXFP4, MXJIT_F16, 4096, 14336, 4096}, "v_cvt_scalef32_pk_f16_fp4"},
        {{MXJIT_MXFP4, MXJIT_BF16, 16, 2880, 2880}, "v_cvt_scalef32_pk_bf16_fp4"},
        {{MXJIT_MXFP8_E5M2, MXJIT_BF16, 96, 8192, 8192}, "v_cvt_scalef32_pk_bf16_bf8"},
        {{MXJIT_NVFP4, MXJIT_BF16, 16, 28672, 8192}, "v_cvt_scalef32_pk_f32_fp4"},
        {{MXJIT_MXFP6_E2M3, MXJIT_BF16, 4096, 14336, 4096}, "v_cvt_scalef32_pk32_f32_fp6"},
        {{MXJIT_MXFP6_E3M2, MXJIT_F16, 16, 14336, 4096}, "v_cvt_scalef32_pk32_f16_bf6"},
    };
    const char *code = inspect_code_object("gfx950", &cases[_i].layer);
    ASSERT_CONTAINS(code, cases[_i].conversion);
    ASSERT_CONTAINS(code, " offen lds");
    ASSERT_CONTAINS(code, "global_load_lds_dwordx4");
    assert_loads_stay_in_flight(code);
}

/* x comes as codes. The instruction's modifiers name the two formats. */
LOOP_TEST(cdna4_multiplies_codes_as_they_are, 3) {
    static const struct {
        layer layer;
        const char *formats;
    } pairs[] = {
        {{MXJIT_MXFP4, MXJIT_MXFP4, 4096, 14336, 4096}, "cbsz:4 blgp:4"},
        {{MXJIT_MXFP6_E2M3, MXJIT_MXFP8_E5M2, 16, 4096, 4096}, "cbsz:2 blgp:1"},
        {{MXJIT_MXFP8_E5M2, MXJIT_MXFP6_E3M2, 256, 4096, 4096}, "cbsz:1 blgp:3"},
    };
    const char *code = inspect_code_object("gfx950", &pairs[_i].layer);
    ASSERT_CONTAINS(code, "v_mfma_scale_f32_16x16x128_f8f6f4");
    ASSERT_CONTAINS(code, pairs[_i].formats);
    assert_loads_stay_in_flight(code);
}

/* LLVM is easily led to shuffle the sums between registers, which takes longer than the products.
 */
LOOP_TEST(cdna4_keeps_the_sums_of_large_products_in_agprs, 3) {
    static const mxjit_type formats[] = {MXJIT_MXFP4, MXJIT_MXFP6_E2M3, MXJIT_MXFP8_E4M3};
    const char *code =
        inspect_code_object("gfx950", &(layer){formats[_i], formats[_i], 8192, 8192, 8192});
    const char *first = strstr(code, "v_mfma_scale_f32_16x16x128_f8f6f4 a[");
    const char *last = first;
    for (int i = 1; i < 64 && last; i++)
        last = strstr(last + 1, "v_mfma");
    ck_assert(last);
    const char *step = test_format("%.*s", (int)(last - first), first);
    ASSERT_CONTAINS(step, "op_sel:[1,1,0] op_sel_hi:[1,1,0]");
    assert_lacks(step, "v_accvgpr");
}

/* Each kind of instruction with few tokens and with many; in a full run, on all four targets. */
LOOP_TEST(blackwell_multiplies_codes_as_they_are, test_options.full ? 24 : 6) {
    static const char *const names[] = {"sm_120a", "sm_100a", "sm_121a", "sm_103a"};
    static const struct {
        layer layer;
        const char *instructions[2];
    } pairs[] = {
        {{MXJIT_NVFP4, MXJIT_NVFP4, 4096, 14336, 4096},
         {"kind::mxf4nvf4.block_scale.scale_vec::4X", "kind::mxf4nvf4.block_scale.block16"}},
        {{MXJIT_MXFP4, MXJIT_MXFP8_E4M3, 16, 2880, 2880},
         {"1X.f32.e2m1.e4m3.f32.ue8m0", "kind::mxf8f6f4.block_scale.block32"}},
        {{MXJIT_MXFP4, MXJIT_MXFP4, 256, 4096, 4096},
         {"kind::mxf4nvf4.block_scale.scale_vec::2X", "kind::mxf4nvf4.block_scale.block32"}},
        {{MXJIT_MXFP6_E2M3, MXJIT_MXFP6_E3M2, 4096, 14336, 4096},
         {"1X.f32.e2m3.e3m2.f32.ue8m0", "kind::mxf8f6f4.block_scale.block32"}},
        {{MXJIT_MXFP8_E5M2, MXJIT_MXFP4, 96, 8192, 8192},
         {"1X.f32.e5m2.e2m1.f32.ue8m0", "kind::mxf8f6f4.block_scale.block32"}},
        {{MXJIT_NVFP4, MXJIT_NVFP4, 1, 4096, 14336},
         {"kind::mxf4nvf4.block_scale.scale_vec::4X", "kind::mxf4nvf4.block_scale.block16"}},
    };
    int pair = _i / 2 % MX_COUNT(pairs);
    const char *name = names[_i % 2 + (_i / 12 + (pair == 2)) % 2 * 2];
    const char *code = inspect_with_ptxas(name, &pairs[pair].layer);
    ASSERT_CONTAINS(code, pairs[pair].instructions[_i % 2]);
    ASSERT_CONTAINS(code, "cp.async.bulk");
}

LOOP_TEST(blackwell_widens_codes_to_f16_in_hardware, 3) {
    static const struct {
        const char *target;
        mxjit_type weights;
        const char *conversion;
    } cases[] = {{"sm_120a", MXJIT_NVFP4, "cvt.rn.f16x2.e2m1x2"},
                 {"sm_100f", MXJIT_MXFP8_E4M3, "cvt.rn.f16x2.e4m3x2"},
                 {"sm_110a", MXJIT_MXFP8_E5M2, "cvt.rn.f16x2.e5m2x2"}};
    layer l = {cases[_i].weights, MXJIT_F16, 32, 4096, 4096};
    ASSERT_CONTAINS(inspect_with_ptxas(cases[_i].target, &l), cases[_i].conversion);
}

LOOP_TEST(blackwell_converts_fp4_for_bf16_in_hardware, 6) {
    static const char *const names[] = {"sm_100a", "sm_103a", "sm_100f",
                                        "sm_110a", "sm_120a", "sm_121a"};
    layer l = {_i % 2 ? MXJIT_NVFP4 : MXJIT_MXFP4, MXJIT_BF16, _i % 3 ? 16 : 2048, 4096, 4096};
    const char *ptx = inspect_with_ptxas(names[_i], &l);
    bool is_recent =
        test_shell(NULL, "%s; (echo 13.2; ptxas --version | sed -n 's/.*, V//p') | sort -VC",
                   find) == 0;
    ASSERT_CONTAINS(ptx, is_recent ? "ue8m0.bf16x2.e2m1x2" : "cvt.rn.f16x2.e2m1x2");
}

LOOP_TEST(thor_and_the_family_target_take_each_kind_of_tensor_product, 6) {
    static const mxjit_type formats[] = {MXJIT_NVFP4, MXJIT_MXFP4, MXJIT_MXFP6_E2M3};
    layer l = {formats[_i / 2], formats[_i / 2], 64, 4096, 4096};
    ASSERT_CONTAINS(inspect_with_ptxas(_i % 2 ? "sm_100f" : "sm_110a", &l), "tcgen05.mma");
}

/* As CUTLASS computes them for 128 rows by 128 tokens. */
LOOP_TEST(instruction_descriptors_agree_with_cutlass, 4) {
    static const struct {
        mxjit_type weights, x;
        unsigned descriptor;
    } pairs[] = {
        {MXJIT_NVFP4, MXJIT_NVFP4, 0x08200480},
        {MXJIT_MXFP4, MXJIT_MXFP4, 0x08A00480},
        {MXJIT_MXFP8_E4M3, MXJIT_MXFP8_E4M3, 0x08A00000},
        {MXJIT_MXFP8_E4M3, MXJIT_MXFP4, 0x08A01400},
    };
    layer l = {pairs[_i].weights, pairs[_i].x, 128, 128, 256};
    const char *code;
    ck_assert_int_eq(test_shell(&code, "cat '%s'", emit("sm_100a", &l, MXJIT_CODE_LLVM)), 0);
    ASSERT_CONTAINS(code, test_format(", i32 %u, ", pairs[_i].descriptor));
}

/* Likewise with decoded weights. N is added at run time. */
LOOP_TEST(so_do_those_of_16_bit_products, 2) {
    static const unsigned descriptors[] = {0x08200490, 0x08200010};
    layer l = {MXJIT_MXFP4, _i ? MXJIT_F16 : MXJIT_BF16, 128, 128, 256};
    const char *code;
    ck_assert_int_eq(test_shell(&code, "cat '%s'", emit("sm_100a", &l, MXJIT_CODE_LLVM)), 0);
    ASSERT_CONTAINS(code, test_format(", %u\n", descriptors[_i] & ~(0x3FU << 17)));
}
