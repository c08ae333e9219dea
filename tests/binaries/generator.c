/* A kernel that another generator left in the cache is never used. */
#include "runtime/base/arithmetic.h"
#include "tests/binaries/shell.h"

static const char *identity_after(const char *change, const char *llvm) {
    return output_of(test_format("%s && '%s' -DROOT=\"$PWD\" -DLLVM_VERSION=%s -DOUTPUT=header "
                                 "-P '%s/cmake/write_identity.cmake' && cat header",
                                 change, CMAKE, llvm, SOURCE_DIR));
}

TEST(the_identity_follows_every_source_of_a_kernel) {
    static const char *const files[] = {"templates/loop.c", "compiler/ir/ir.h",
                                        "schedules/gemm.lua", "runtime/store/pack_file.c"};
    const char *before =
        identity_after("mkdir -p templates compiler/ir schedules runtime/store", "22");
    for (int i = 0; i < 2 * MX_COUNT(files); i++) {
        const char *after = identity_after(test_format("echo x >>%s", files[i / 2]), "22");
        ck_assert_str_ne(after, before);
        before = after;
    }
    ck_assert_str_eq(identity_after("touch templates/loop.c", "22"), before);
    ck_assert_str_ne(identity_after("true", "23"), before);
}

static const char *run_with(const char *libraries) {
    return output_of(test_format("LD_LIBRARY_PATH=%s '%s/bin/mxjit' run --weights mxfp4 --m 1 "
                                 "--n 64 --k 64 --device sim --cache-dir cache --check",
                                 libraries, BUILD_DIR));
}

TEST(a_library_of_another_identity_compiles_anew) {
    output_of(test_format("mkdir other && LC_ALL=C sed 's/-llvm-22\\./-llvm-23./' "
                          "'%s/lib/libmxjit.so' >other/libmxjit.so.0",
                          BUILD_DIR));
    ASSERT_CONTAINS(run_with(""), "kernels compiled: 2");
    ASSERT_CONTAINS(run_with("other"), "kernels compiled: 2");
    ASSERT_CONTAINS(run_with(""), "kernels compiled: 0");
}
