/* Our code objects, held against lld's. */
#include <elf.h>
#include <stdio.h>
#include <stdlib.h>

#include "compiler/targets/amd_linker.h"
#include "runtime/base/arithmetic.h"
#include "tests/support/harness.h"

static void save(const char *name, mx_bytes bytes) {
    FILE *file = fopen(test_scratch_path(name), "wb");
    ck_assert(file && fwrite(bytes.data, 1, bytes.size, file) == bytes.size && fclose(file) == 0);
}

static mx_bytes load(const char *name) {
    enum { MOST_BYTES = 1 << 20 };
    FILE *file = fopen(test_scratch_path(name), "rb");
    mx_bytes bytes = {malloc(MOST_BYTES), 0};
    ck_assert(file && bytes.data);
    bytes.size = fread(bytes.data, 1, MOST_BYTES, file);
    ck_assert(feof(file) && fclose(file) == 0);
    return bytes;
}

static const char *run(const char *tool, const char *arguments) {
    if (test_shell(NULL, "test -x '%s/%s'", LLVM_PROGRAMS, tool) != 0)
        test_skip(test_format("needs %s", tool));
    const char *output;
    int status = test_shell(&output, "cd '%s' && '%s/%s' %s 2>&1", test_scratch_path(""),
                            LLVM_PROGRAMS, tool, arguments);
    ck_assert_msg(status == 0, "%s", output);
    return output;
}

/* Leaves k.o, from a kernel's assembly and `more`. */
static void assemble(const char *target, int64_t m, const char *more) {
    mxjit_device_options options = {
        .size = sizeof options, .backend = MXJIT_BACKEND_OFFLINE, .target = target};
    mxjit_problem problem = {.size = sizeof problem, .weights = MXJIT_MXFP4, .n = 7 * m, .k = 256};
    mxjit_device *device;
    mx_bytes text;
    ASSERT_OK(mxjit_device_open(&options, &device));
    ASSERT_OK(mxjit_emit(device, &problem, NULL, m, MXJIT_CODE_ASSEMBLY, &text.data, &text.size));
    mxjit_device_close(device);
    save("k.s", text);
    free(text.data);
    ck_assert_int_eq(test_shell(NULL, "echo '%s' >>'%s'", more, test_scratch_path("k.s")), 0);
    run("llvm-mc",
        test_format("-triple=amdgcn-amd-amdhsa -mcpu=%s -filetype=obj k.s -o k.o", target));
}

LOOP_TEST(what_is_loaded_is_what_lld_would_give, 4) {
    /* The last turn's code ends with a page. */
    const char *padding = _i < 3 ? "" : ".text\n.org (. - .text + 4095) / 4096 * 4096 + 2048";
    assemble(_i % 2 ? "gfx950" : "gfx942", 1 << 2 * _i, padding);
    run("ld.lld", "-shared --hash-style=sysv -z norelro k.o -o theirs");
    mx_bytes object = load("k.o"), theirs = load("theirs"), ours;
    ASSERT_OK(mx_amd_link(object, &ours));
    save("ours", ours);

    const Elf64_Phdr *dynamic = (const Elf64_Phdr *)((Elf64_Ehdr *)theirs.data + 1) + 4;
    ck_assert_int_eq(dynamic->p_type, PT_DYNAMIC);
    size_t loaded = dynamic->p_offset + dynamic->p_filesz;
    ck_assert_uint_gt(ours.size, loaded);
    Elf64_Ehdr *our_header = ours.data, *their_header = theirs.data;
    their_header->e_shoff = our_header->e_shoff;
    their_header->e_shnum = our_header->e_shnum;
    their_header->e_shstrndx = our_header->e_shstrndx;
    ck_assert_mem_eq(ours.data, theirs.data, loaded);

    /* The loaded sections' headers, and the global symbols of both tables. */
    const char *listing = "-W -S -s %s | grep 'warning\\| W*AX* \\|GLOBAL' | cut -d: -f2-";
    const char *expected = run("llvm-readelf", test_format(listing, "theirs"));
    ASSERT_CONTAINS(expected, ".kd\n");
    ASSERT_CONTAINS(expected, ".rodata");
    ck_assert_str_eq(run("llvm-readelf", test_format(listing, "ours")), expected);
    free(object.data), free(theirs.data), free(ours.data);
}

LOOP_TEST(an_object_with_anything_more_is_refused, 3) {
    static const char *const additions[] = {".data\n.long 1", ".text\n.long elsewhere@rel32@lo",
                                            ".text\n.globl other\nother:"};
    assemble("gfx942", 1, additions[_i]);
    mx_bytes object = load("k.o"), ours;
    ASSERT_REFUSED(mx_amd_link(object, &ours), MXJIT_COMPILE_FAILED, "more than one kernel's");
    free(object.data);
}
