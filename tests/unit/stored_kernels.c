/* Planning from packs and caches that are odd, damaged, or too new for the driver. */
#include <endian.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <xxhash.h>

#include "mxjit_cache.h"
#include "runtime/base/arithmetic.h"
#include "runtime/launch/launch.h"
#include "runtime/plan/request.h"
#include "runtime/program/serial.h"
#include "runtime/store/pack.h"
#include "tests/support/dice.h"
#include "tests/unit/runtime_fixture.h"

enum { PACK_HEADER_BYTES = 32, CACHE_HEADER_BYTES = 40, LARGEST_FILE = 8192 };

/* Writes a pack whose one entry serves the sample problem, and frees the program. */
static const char *pack_of(const char *name, mx_program *program) {
    mxjit_problem problem = sample_problem();
    mx_request request;
    mx_pack_entry entry = {.part_count = 1 + program->kernel_count};
    mx_bytes parts[MX_MAX_ENTRY_PARTS];
    ASSERT_OK(mx_request_read(NULL, &problem, NULL, &problem, &request));
    ASSERT_OK(
        mx_pack_key_of(request.problem, request.schedule, "sm_90a", MX_LOADS_NATIVE, &entry.key));
    entry.key.shared_bytes = program->kernels[2].recipe.shared_bytes;
    ck_assert(mx_program_encode(program, &parts[0]));
    for (int i = 1; i < entry.part_count; i++) {
        ck_assert(mx_kernel_encode(&program->kernels[i - 1], &parts[i]));
        entry.parts[i] = i;
    }
    const char *path = test_scratch_path(name);
    ASSERT_OK(mxjit_pack_write(&(mxjit_pack){NULL, 1, &entry, entry.part_count, parts}, path));
    for (int i = 0; i < entry.part_count; i++)
        free(parts[i].data);
    mx_program_free(program);
    return path;
}

static mxjit_device *device_with(const char *pack, uint32_t flags) {
    mxjit_device_options options = mock_options();
    options.pack = pack;
    options.flags = flags;
    mxjit_device *device;
    ASSERT_OK(mxjit_device_open(&options, &device));
    return device;
}

static sample_plan plan_from(mock_cuda *mock, const char *pack, mxjit_problem problem) {
    sample_plan sample = {mock, device_with(pack, MXJIT_DEVICE_NO_JIT), NULL};
    ASSERT_OK(mxjit_plan_create(sample.device, &problem, NULL, &sample.plan));
    return sample;
}

TEST(a_narrow_plan_loads_only_the_kernels_that_it_needs) {
    mxjit_problem problem = sample_problem();
    problem.min_m = 20;
    problem.max_m = 30;
    sample_plan sample = plan_from(mock_start(), pack_of("pack", sample_program()), problem);
    ck_assert_int_eq(sample.plan->loaded, 3);
    ck_assert_int_eq(mxjit_plan_kernel_count(sample.plan), 1);
    mxjit_kernel_info info = {.size = sizeof info};
    ASSERT_OK(mxjit_plan_kernel(sample.plan, 0, &info));
    ck_assert(info.min_m == 20 && info.max_m == 30);
    mxjit_gemm_args args = sample_gemm_args(25);
    ASSERT_OK(mxjit_gemm(sample.plan, &args));
    ck_assert_str_eq(sample.mock->launches[0].name, "large");
    ck_assert_str_eq(sample.mock->launches[1].name, "reduce");
    sample_close(sample);
}

TEST(weights_from_a_pack_with_another_layout_are_refused) {
    mx_program *program = sample_program();
    program->layout = SAMPLE_LAYOUT + 2;
    sample_plan sample = plan_from(mock_start(), pack_of("pack", program), sample_problem());
    mxjit_gemm_args args = sample_gemm_args(1);
    ASSERT_REFUSED(mxjit_gemm(sample.plan, &args), MXJIT_INVALID_ARGUMENT, "another build");
    ck_assert_int_eq(sample.mock->launch_count, 0);
    sample_close(sample);
}

TEST(each_part_of_a_target_gets_kernels_that_fit_it) {
    mxjit_problem problem = sample_problem();
    mxjit_plan_options greedy = {
        .size = sizeof greedy,
        .schedule =
            "return function(_, device) return {loop = 'pipelined', tile_m = 128, tile_n = 64, "
            "warps = 4, stages = device.shared_bytes // 20000} end"};
    mxjit_pack_options options = {.size = sizeof options,
                                  .targets = (const char *[]){"sm_80", NULL}};
    mxjit_manifest *manifest;
    mxjit_pack *pack;
    ASSERT_OK(mxjit_manifest_create(&manifest));
    ASSERT_OK(mxjit_manifest_add(manifest, &problem, &greedy));
    ASSERT_OK(mxjit_pack_build(manifest, &options, &pack));
    mx_pack_key wanted = pack->entries[0].key;
    const mx_pack_entry *entry;
    wanted.shared_bytes = 163 << 10;
    ASSERT_OK(mx_pack_find(pack, &wanted, &entry));
    ck_assert_int_gt(entry->key.shared_bytes, 99 << 10);
    wanted.shared_bytes = 99 << 10;
    ASSERT_OK(mx_pack_find(pack, &wanted, &entry));
    ck_assert_int_le(entry->key.shared_bytes, 99 << 10);
    wanted.shared_bytes = 1024;
    ASSERT_REFUSED(mx_pack_find(pack, &wanted, &entry), MXJIT_NO_KERNEL, "and there are 1024)");
    mxjit_pack_close(pack);
    mxjit_manifest_destroy(manifest);
}

TEST(code_that_is_too_new_for_the_driver_names_both_versions) {
    static const char ptx[] = "//\n.version 8.7\n.target sm_90a\n";
    mx_program *program = sample_program();
    free(program->kernels[0].binary.data);
    ASSERT_OK(mx_bytes_copy(ptx, sizeof ptx, &program->kernels[0].binary));
    mock_cuda *mock = mock_start();
    mock->version = 12020;
    mock->failing = "cuLibraryLoadData";
    mock->failure = MX_CU_ERROR_UNSUPPORTED_PTX_VERSION;
    mxjit_device *device = device_with(pack_of("pack", program), MXJIT_DEVICE_NO_JIT);
    mxjit_problem problem = sample_problem();
    mxjit_plan *plan;
    ASSERT_REFUSED(mxjit_plan_create(device, &problem, NULL, &plan), MXJIT_DEVICE_FAILED,
                   "the driver is for CUDA 12.2, and the kernel is PTX 8.7");
    mxjit_device_close(device);
    mock_stop(mock);
}

static const char *origin_of_plan(mxjit_device *device) {
    mxjit_problem problem = sample_problem();
    problem.max_m = 1;
    mxjit_plan *plan;
    mxjit_kernel_info info = {.size = sizeof info};
    ASSERT_OK(mxjit_plan_create(device, &problem, NULL, &plan));
    ASSERT_OK(mxjit_plan_kernel(plan, 0, &info));
    mxjit_plan_destroy(plan);
    return info.origin;
}

TEST(a_stored_kernel_that_does_not_load_is_passed_over) {
    mock_cuda *mock = mock_start();
    mxjit_device *device = device_with(pack_of("pack", sample_program()), 0);
    ck_assert_str_eq(origin_of_plan(device), "pack");
    mock->refused_images = 1;
    ck_assert_str_eq(origin_of_plan(device), "compiler");
    mock->refused_images = 1;
    ck_assert_str_eq(origin_of_plan(device), "cache");
    mock->refused_images = 2;
    ck_assert_str_eq(origin_of_plan(device), "compiler");
    mxjit_device_close(device);
    mock_stop(mock);
}

/* ---- Damage --------------------------------------------------------------------------------- */

typedef struct {
    size_t size;
    uint8_t bytes[LARGEST_FILE];
} contents;

static contents read_file(const char *path) {
    contents file;
    FILE *stream = fopen(path, "rb");
    ck_assert_ptr_nonnull(stream);
    file.size = fread(file.bytes, 1, sizeof file.bytes, stream);
    ck_assert(feof(stream) && fclose(stream) == 0);
    return file;
}

static void write_file(const char *path, const contents *file) {
    int descriptor = open(path, O_WRONLY);
    ck_assert(write(descriptor, file->bytes, file->size) == (ssize_t)file->size &&
              ftruncate(descriptor, (off_t)file->size) == 0 && close(descriptor) == 0);
}

TEST(a_flipped_bit_or_a_wrong_length_spoils_a_pack) {
    const char *path = pack_of("pack", sample_program());
    contents file = read_file(path);
    mxjit_pack *pack;
    for (size_t i = 0; i < file.size; i++) {
        file.bytes[i] ^= 1 << i % 8;
        write_file(path, &file);
        ASSERT_REFUSED(mxjit_pack_open(path, &pack), MXJIT_BAD_FILE,
                       i < 8    ? "not a kernel pack"
                       : i < 16 ? "reads format 1"
                                : "is damaged");
        file.bytes[i] ^= 1 << i % 8;
    }
    for (contents cut = file; cut.size-- > 0;) {
        write_file(path, &cut);
        ASSERT_REFUSED(mxjit_pack_open(path, &pack), MXJIT_BAD_FILE, path);
    }
    ASSERT_REFUSED(mxjit_pack_open(test_scratch_path(""), &pack), MXJIT_BAD_FILE, "not a kernel");
}

/* Changes the body, and mends the checksum that ends the header, so that the reader goes on. */
static contents mutate(dice *d, contents file, size_t header_bytes) {
    for (int edits = dice_between(d, 1, 3); edits > 0 && file.size > header_bytes + 8; edits--) {
        size_t at = (size_t)dice_between(d, (int)header_bytes, (int)file.size - 8);
        switch (dice_between(d, 0, 7)) {
        case 0: memset(file.bytes + at, DICE_PICK(d, 0, 0x7F, 0xFF), 8); break;
        case 1: memmove(file.bytes + at, file.bytes + at + 1, --file.size - at); break;
        case 2: file.bytes[at] += (uint8_t)DICE_PICK(d, 1, 255); break;
        default: file.bytes[at] = (uint8_t)dice_bits(d);
        }
    }
    uint64_t body = file.size - header_bytes;
    uint64_t tail[] = {htole64(body), htole64(XXH3_64bits(file.bytes + header_bytes, body))};
    size_t mended = header_bytes == PACK_HEADER_BYTES ? 16 : 8;
    memcpy(file.bytes + header_bytes - mended, (char *)tail + sizeof tail - mended, mended);
    return file;
}

/* Follows every recipe, as far as the driver's door. */
static bool plans(mxjit_device *device) {
    mxjit_problem problem = sample_problem();
    mxjit_plan *plan;
    device->first_checks.policy = MX_CHECK_NONE; /* the mock would not survive such kernels */
    if (mxjit_plan_create(device, &problem, NULL, &plan) != MXJIT_OK)
        return false;
    mxjit_workspace_bytes(plan, SAMPLE_MAX_M);
    for (int i = 0; i < mxjit_plan_kernel_count(plan); i++) {
        mx_launches launches;
        mxjit_kernel_info info = {.size = sizeof info};
        ASSERT_OK(mxjit_plan_kernel(plan, i, &info));
        mx_call call = {.inputs[MX_IN_M] = info.max_m};
        (void)mx_launches_prepare(plan, mx_steps_for(plan, info.max_m), &call, &launches);
    }
    mxjit_plan_destroy(plan);
    return true;
}

static int fuzz_rounds(void) {
    return test_options.full ? 100000 : 2000;
}

TEST(the_pack_reader_survives_fuzzing) {
    mock_cuda *mock = mock_start();
    const char *path = pack_of("pack", sample_program());
    const contents whole = read_file(path);
    dice d = {test_seed()};
    int opened = 0, planned = 0;
    for (int round = 0; round < fuzz_rounds(); round++) {
        contents file = mutate(&d, whole, PACK_HEADER_BYTES);
        write_file(path, &file);
        mxjit_pack *pack, *merged;
        if (mxjit_pack_open(path, &pack) != MXJIT_OK)
            continue;
        opened++;
        ASSERT_OK(mxjit_pack_merge((const mxjit_pack *[]){pack, pack}, 2, &merged));
        bool sound = mxjit_pack_verify(merged) == MXJIT_OK;
        mxjit_device *device = device_with(path, MXJIT_DEVICE_NO_JIT);
        bool usable = plans(device);
        ck_assert(sound || !usable);
        planned += usable;
        mxjit_device_close(device);
        mxjit_pack_close(merged);
        mxjit_pack_close(pack);
    }
    ck_assert(0 < planned && planned < opened && opened < fuzz_rounds());
    mock_stop(mock);
}

typedef struct {
    int count;
    char files[8][64];
} listing;

static void remember(void *context, const mxjit_cache_entry *entry) {
    listing *list = context;
    ck_assert(!entry->damaged && list->count < MX_COUNT(list->files));
    (void)snprintf(list->files[list->count++], sizeof *list->files, "%s", entry->file);
}

TEST(the_cache_reader_survives_fuzzing) {
    sample_plan sample = sample_open(sample_problem());
    const char *folder = mock_options().cache_dir;
    listing list = {0};
    ASSERT_OK(mxjit_cache_list(folder, remember, &list));
    dice d = {test_seed()};
    for (int i = 0; i < list.count; i++) {
        const char *path = test_format("%s/%s", folder, list.files[i]);
        const contents whole = read_file(path);
        int planned = 0;
        for (int round = 0; round < fuzz_rounds() / list.count; round++) {
            contents file = mutate(&d, whole, CACHE_HEADER_BYTES);
            write_file(path, &file);
            planned += plans(sample.device);
            ASSERT_OK(mxjit_cache_list(folder, remember, &(listing){0}));
        }
        ck_assert(0 < planned && planned < fuzz_rounds() / list.count);
        write_file(path, &whole);
    }
    ck_assert_int_eq(list.count, 5);
    sample_close(sample);
}
