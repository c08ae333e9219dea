/* The libraries as files: what they export, what they need, and their headers. */
#include <sys/stat.h>

#include "runtime/base/arithmetic.h"
#include "tests/support/harness.h"

static const char *const libraries[] = {"libmxjit.so", "libmxjit_rt.so"};

static const char *library_path(const char *name) {
    return test_program_path(test_format("../lib/%s", name));
}

LOOP_TEST(a_library_exports_what_the_headers_declare_and_no_more, MX_COUNT(libraries)) {
    const char *exported;
    const char *declared;
    test_shell(&exported, "nm -D --defined-only -j '%s' | sort", library_path(libraries[_i]));
    test_shell(&declared,
               "cat '%s'/runtime/include/*.h | grep ^MXJIT_API | "
               "grep -o 'mxjit_[a-z0-9_]*(' | tr -d '(' | sort",
               SOURCE_DIR);
    ASSERT_CONTAINS(exported, "mxjit_gemm\n");
    ck_assert_str_eq(exported, declared);
}

LOOP_TEST(a_library_has_a_soname_and_needs_only_the_system, MX_COUNT(libraries)) {
    const char *const allowed[] = {"stdc\\+\\+|gcc_s|z|zstd|c|m", "c|m"};
    const char *path = library_path(libraries[_i]);
    const char *text;
    ck_assert_int_eq(test_shell(&text, "LC_ALL=C readelf -d '%s'", path), 0);
    ASSERT_CONTAINS(text, test_format("soname: [%s.0]", libraries[_i]));
    ASSERT_CONTAINS(text, "[libc.so");
    test_shell(&text, "readelf -d '%s' | grep NEEDED | grep -Ev '\\[(ld-|lib(%s)\\.so)'", path,
               allowed[_i]);
    ck_assert_str_eq(text, "");
}

TEST(the_runtime_holds_no_compiler) {
    const char *search = "nm -j '%s' | grep -q '^%s'";
    const char *const prefixes[] = {"LLVM", "lua_", "_Z"};
    for (int i = 0; i < MX_COUNT(prefixes); i++) {
        ck_assert_int_eq(test_shell(NULL, search, library_path("libmxjit.so"), prefixes[i]), 0);
        ck_assert_int_eq(test_shell(NULL, search, library_path("libmxjit_rt.so"), prefixes[i]), 1);
    }
}

TEST(the_runtime_is_small) {
    struct stat file;
    ck_assert_int_eq(stat(library_path("libmxjit_rt.so"), &file), 0);
    ck_assert_int_lt(file.st_size, 1000000);
}

static const char *const dialects[] = {"cc -x c -std=c99", "c++ -x c++ -std=c++11"};

LOOP_TEST(each_public_header_compiles_by_itself, MX_COUNT(dialects)) {
    ck_assert_int_eq(test_shell(NULL,
                                "%s -fsyntax-only -pedantic -Wall -Wextra -Werror "
                                "'%s'/runtime/include/*.h",
                                dialects[_i], SOURCE_DIR),
                     0);
}
