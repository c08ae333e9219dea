/* Reading and writing safetensors files, sound and damaged. */
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "mxjit_files.h"
#include "runtime/base/arithmetic.h"
#include "runtime/checkpoint/safetensors.h"
#include "tests/support/dice.h"
#include "tests/support/harness.h"

enum { IMAGE_BYTES = 1024, DATA_BYTES = 16 };

#define TENSOR(name, dtype, shape, offsets)                                                        \
    "\"" name "\":{\"dtype\":\"" dtype "\",\"shape\":" shape ",\"data_offsets\":" offsets "}"
#define ONE(dtype, shape, offsets) "{" TENSOR("t", dtype, shape, offsets) "}"
#define LONG_NAME "model.layers.0.self_attn.q_proj.weight"

/* The data is the bytes 0 to 15. Returns the size. */
static size_t compose(uint8_t image[IMAGE_BYTES], const char *header) {
    uint64_t length = strlen(header);
    memcpy(image, &length, 8);
    memcpy(image + 8, header, length + 1);
    for (int i = 0; i < DATA_BYTES; i++)
        image[8 + length + i] = (uint8_t)i;
    return 8 + length + DATA_BYTES;
}

static void store(const char *path, const void *image, size_t bytes) {
    FILE *file = fopen(path, "wb");
    ck_assert(file && fwrite(image, 1, bytes, file) == bytes && fclose(file) == 0);
}

static const char *file_with(const char *header) {
    uint8_t image[IMAGE_BYTES];
    const char *path = test_scratch_path("given.safetensors");
    store(path, image, compose(image, header));
    return path;
}

static const struct {
    const char *header, *message;
} flaws[] = {
    {"", "not a JSON object"},
    {"[]", "not a JSON object"},
    {"{\"t\":", "not a JSON object"},
    {"{\"t\":3}", "'t' needs a dtype"},
    {ONE("U8", "[4]", "[0]"), "'t' needs a dtype"},
    {ONE("U8", "[4]", "[0,4,8]"), "'t' needs a dtype"},
    {ONE("U8", "[4]", "[0,4.0]"), "'t' needs a dtype"},
    {ONE("U7", "[4]", "[0,4]"), "'t' has the unknown dtype 'U7'"},
    {ONE("U8", "4", "[0,4]"), "'t' is not a list of integers"},
    {ONE("U8", "[\"4\"]", "[0,0]"), "'t' is not a list of integers"},
    {ONE("U8", "[-2,-2]", "[0,4]"), "'t' has a negative extent"},
    {ONE("U8", "[1,1,1,1,1,1,1,1,1]", "[0,1]"), "'t' has 9 dimensions"},
    {ONE("U8", "[4294967296,4294967296]", "[0,0]"), "'t' is too large"},
    {ONE("U8", "[0,4294967296,4294967296]", "[0,0]"), "'t' is too large"},
    {ONE("F32", "[3]", "[0,8]"), "'t' has 8 bytes, but its dtype and shape need 12"},
    {ONE("F4", "[3]", "[0,2]"), "'t' does not fill its last byte"},
    {ONE("U8", "[4]", "[13,17]"), "'t' claims bytes 13 to 17"},
    {ONE("U8", "[4]", "[-4,0]"), "'t' claims bytes -4 to 0"},
    {ONE("U8", "[4]", "[8,4]"), "'t' claims bytes 8 to 4"},
    {"{" TENSOR("b", "U8", "[4]", "[7,11]") "," TENSOR("a", "U8", "[8]", "[0,8]") "}",
     "'a' and 'b' overlap"},
    {"{" TENSOR(LONG_NAME, "U8", "[4]", "[0,4]") "," TENSOR(LONG_NAME, "U8", "[4]", "[4,8]") "}",
     "names '" LONG_NAME "' twice"},
};

LOOP_TEST(a_flawed_header_is_refused_by_name, MX_COUNT(flaws)) {
    mxjit_safetensors *file;
    ASSERT_REFUSED(mxjit_safetensors_open(file_with(flaws[_i].header), &file), MXJIT_BAD_FILE,
                   flaws[_i].message);
    ASSERT_CONTAINS(mxjit_last_error(), "given.safetensors");
    ck_assert_ptr_null(file);
}

TEST(what_is_no_safetensors_file_is_refused) {
    mxjit_safetensors *file;
    const char *path = test_scratch_path("file");
    ASSERT_REFUSED(mxjit_safetensors_open(path, &file), MXJIT_BAD_FILE, "No such file");
    ASSERT_REFUSED(mxjit_safetensors_open(test_scratch_path(""), &file), MXJIT_BAD_FILE, "regular");
    ck_assert_int_eq(mkfifo(test_scratch_path("pipe"), 0600), 0);
    ASSERT_REFUSED(mxjit_safetensors_open(test_scratch_path("pipe"), &file), MXJIT_BAD_FILE,
                   "regular");
    store(path, "short", 5);
    ASSERT_REFUSED(mxjit_safetensors_open(path, &file), MXJIT_BAD_FILE, "too short");
    store(path, &(uint64_t){UINT64_MAX}, 8);
    ASSERT_REFUSED(mxjit_safetensors_open(path, &file), MXJIT_BAD_FILE, "cut short");
    store(path, &(uint64_t){MX_MAX_HEADER_BYTES + 1}, 8);
    ck_assert_int_eq(truncate(path, MX_MAX_HEADER_BYTES + 9), 0);
    ASSERT_REFUSED(mxjit_safetensors_open(path, &file), MXJIT_BAD_FILE, "the limit");
}

static const char sound[] = "{\"__metadata__\":{\"format\":\"pt\"}," //
    TENSOR("wide", "U32", "[2,1]", "[3,11]") ","                     //
    TENSOR("empty", "BF16", "[0,7]", "[5,5]") ","                    //
    TENSOR("scale", "F8_E8M0", "[3]", "[0,3]") ","                   //
    TENSOR("scalar", "F32", "[]", "[12,16]") "}";

LOOP_TEST(data_is_aligned_wherever_the_file_puts_it, 4) {
    mxjit_safetensors *file;
    ASSERT_OK(mxjit_safetensors_open(file_with(test_format("%s%*s", sound, _i, "")), &file));
    ck_assert_uint_eq(mxjit_safetensors_count(file), 4);
    ck_assert_str_eq(mxjit_safetensors_name(file, 0), "empty");
    ck_assert_str_eq(mxjit_safetensors_name(file, 3), "wide");
    ck_assert_ptr_null(mxjit_safetensors_name(file, 4));
    ck_assert(mxjit_safetensors_contains(file, "scale") && !mxjit_safetensors_contains(file, "s"));

    mxjit_tensor wide = {.size = sizeof wide}, again = wide;
    ASSERT_OK(mxjit_safetensors_find(file, "wide", &wide));
    ASSERT_OK(mxjit_safetensors_find(file, "wide", &again));
    ck_assert(wide.rank == 2 && wide.shape[0] == 2 && wide.shape[1] == 1 && wide.bytes == 8);
    ck_assert_uint_eq((uintptr_t)wide.data % 4, 0);
    ck_assert_uint_eq(((const uint32_t *)wide.data)[1], 0x0A090807);
    ck_assert_ptr_eq(again.data, wide.data);
    ASSERT_REFUSED(mxjit_safetensors_find(file, "s", &wide), MXJIT_BAD_FILE, "no tensor 's'");
    mxjit_safetensors_close(file);
}

static void assert_self_consistent(const mxjit_safetensors *file) {
    size_t total = 0;
    for (size_t i = 0; i < mxjit_safetensors_count(file); i++) {
        mxjit_tensor tensor = {.size = sizeof tensor};
        ASSERT_OK(mxjit_safetensors_find(file, mxjit_safetensors_name(file, i), &tensor));
        for (size_t j = 0; j < tensor.bytes; j++)
            (void)((const volatile uint8_t *)tensor.data)[j];
        size_t elements = 1;
        for (int j = 0; j < tensor.rank; j++)
            elements *= (size_t)tensor.shape[j];
        ck_assert_uint_le(tensor.bytes, elements * mx_dtype_alignment(tensor.dtype));
        total += tensor.bytes;
    }
    ck_assert_uint_le(total, DATA_BYTES);
}

TEST(a_mutated_file_is_refused_or_sound) {
    static const char alphabet[] = "0123456789-[]{},:\"\\e. \x80";
    const char *path = test_scratch_path("mutant");
    dice d = {test_seed()};
    int accepted = 0, turns = test_options.full ? 50000 : 2000;
    for (int turn = 0; turn < turns; turn++) {
        uint8_t image[IMAGE_BYTES];
        int bytes = (int)compose(image, sound);
        for (int edits = dice_between(&d, 1, 3); edits > 0; edits--) {
            int at = dice_between(&d, 0, bytes - 1);
            image[at] = (uint8_t)alphabet[dice_bits(&d) % sizeof alphabet];
        }
        store(path, image, (size_t)(dice_one_in(&d, 8) ? dice_between(&d, 0, bytes) : bytes));
        mxjit_safetensors *file;
        mxjit_status status = mxjit_safetensors_open(path, &file);
        if (status == MXJIT_OK) {
            assert_self_consistent(file);
            accepted++;
        } else {
            ck_assert_int_eq(status, MXJIT_BAD_FILE);
            ASSERT_CONTAINS(mxjit_last_error(), path);
        }
        mxjit_safetensors_close(file);
    }
    ck_assert(accepted > 0 && accepted < turns / 2);
}

static const uint8_t bytes[3] = {1, 2, 3};
static const float scalar = 1.5F;
static const mxjit_tensor pair[] = {
    {sizeof(mxjit_tensor), "ab", "F8_E4M3", 1, {3}, bytes, sizeof bytes},
    {sizeof(mxjit_tensor), "b\"", "F32", 0, {0}, &scalar, sizeof scalar},
};

TEST(the_writer_aligns_tensors_without_gaps) {
    const char *path = test_scratch_path("out"), *text;
    ASSERT_OK(mxjit_safetensors_write(path, pair, 2));
    ck_assert_int_eq(test_shell(&text, "tr '\\0' '~' <'%s'", path), 0);
    ck_assert_str_eq(text, "x~~~~~~~{" TENSOR("b\\\"", "F32", "[]", "[0,4]") "," //
                     TENSOR("ab", "F8_E4M3", "[3]", "[4,7]") "}       ~~\xC0?\1\2\3");
}

TEST(a_file_can_be_rewritten_from_itself_through_a_link) {
    const char *path = file_with(sound), *link = test_scratch_path("link");
    ck_assert(symlink(path, link) == 0 && chmod(path, 0600) == 0);
    mxjit_safetensors *old, *new;
    mxjit_tensor before = {.size = sizeof before}, after = before;
    ASSERT_OK(mxjit_safetensors_open(path, &old));
    ASSERT_OK(mxjit_safetensors_find(old, "scale", &before));
    ASSERT_OK(mxjit_safetensors_write(link, &before, 1));
    ASSERT_OK(mxjit_safetensors_open(path, &new));
    ck_assert_uint_eq(mxjit_safetensors_count(new), 1);
    ASSERT_OK(mxjit_safetensors_find(new, "scale", &after));
    ck_assert_mem_eq(after.data, before.data, 3);
    struct stat facts;
    ck_assert(stat(path, &facts) == 0 && (facts.st_mode & ACCESSPERMS) == 0600);
    mxjit_safetensors_close(old);
    mxjit_safetensors_close(new);
}

TEST(a_failed_write_loses_nothing_and_leaves_nothing) {
    const char *path = test_scratch_path("out"), *text;
    store(path, "precious", 8);
    mxjit_tensor flawed[] = {pair[0], pair[0]};
    ASSERT_REFUSED(mxjit_safetensors_write(path, flawed, 2), MXJIT_INVALID_ARGUMENT,
                   "'ab' is taken");
    flawed[0].shape[0] = 4;
    ASSERT_REFUSED(mxjit_safetensors_write(path, flawed, 1), MXJIT_INVALID_ARGUMENT, "'ab' has 3");
    ASSERT_REFUSED(mxjit_safetensors_write(test_scratch_path("no/folder"), pair, 2), MXJIT_BAD_FILE,
                   "No such file");

    struct rlimit limit; /* a disk that fills up; Check's own files must wait until it is lifted */
    getrlimit(RLIMIT_FSIZE, &limit);
    sighandler_t handler = signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){20, limit.rlim_max});
    mxjit_status status = mxjit_safetensors_write(path, pair, 2);
    setrlimit(RLIMIT_FSIZE, &limit);
    (void)signal(SIGXFSZ, handler);
    ASSERT_REFUSED(status, MXJIT_BAD_FILE, "File too large");
    ck_assert_int_eq(test_shell(&text, "cat '%s'/*", test_scratch_path("")), 0);
    ck_assert_str_eq(text, "precious");
}
