/* The installed product, used from outside the checkout. */
#include <unistd.h>

#include "tests/binaries/shell.h"

static void expect_output(const char *command, const char *expected) {
    const char *output = output_of(command);
    ASSERT_CONTAINS(output, expected);
}

/* Moves the tree first, since nothing in it may depend on where it was put. */
static void use_installed_tree(const char *tree) {
    expect_output(
        test_format("mv %s moved && cp -r '%s/tests/binaries/consumer' .", tree, SOURCE_DIR), "");
    expect_output("moved/bin/mxjit --version", MXJIT_VERSION);
    expect_output("moved/bin/mxjit experiment tiles --offline --set typo=1 2>&1 || true",
                  "no option 'typo'");
    if (access("/usr/share/doc/liblua5.4-dev/copyright", R_OK) == 0)
        expect_output("cat moved/share/doc/mxjit/licences/Lua.txt", "PUC-Rio");

    expect_output("cmake -G Ninja -S consumer -B out -DCMAKE_PREFIX_PATH=\"$PWD/moved\" && "
                  "cmake --build out && out/with_compiler",
                  "mxjit " MXJIT_VERSION ": compiled");
    expect_output("out/runtime_only", "mxjit " MXJIT_VERSION ": refused");

    expect_output("export PKG_CONFIG_PATH=$(find moved -name pkgconfig) && "
                  "c++ -x c++ consumer/main.c $(pkg-config --cflags --libs mxjit) && "
                  "LD_LIBRARY_PATH=$(pkg-config --variable=libdir mxjit) ./a.out",
                  "compiled");
}

TEST(cmake_install_gives_a_usable_tree) {
    expect_output(test_format("'%s' --install '%s' --prefix prefix", CMAKE, BUILD_DIR),
                  "libmxjit.so.0");
    use_installed_tree("prefix");
}

TEST(the_archive_gives_a_usable_tree) {
    expect_output(test_format("'%s' --config '%s/CPackConfig.cmake' -B packed && "
                              "tar -xzf packed/mxjit-*.tar.gz",
                              CPACK, BUILD_DIR),
                  "");
    use_installed_tree("mxjit-" MXJIT_VERSION "-linux-*");
}
