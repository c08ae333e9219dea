/* The disk cache: whatever happens to it, an entry is either whole or a miss. */
#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "runtime/base/arithmetic.h"
#include "runtime/store/cache.h"
#include "tests/unit/runtime_fixture.h"

static const mx_key program_key = {1, 2};

static void store(const char *folder, const mx_program *program) {
    for (int i = 0; i < program->kernel_count; i++)
        mx_cache_store_kernel(folder, &program->kernels[i]);
    mx_cache_store_program(folder, program_key, program);
}

static bool loads(const char *folder) {
    mx_program *program = mx_cache_load_program(folder, program_key);
    bool found = program != NULL;
    mx_program_free(program);
    return found;
}

static const char *entry(const char *folder, mx_key key, const char *kind) {
    return test_format("%s/%016" PRIx64 "%016" PRIx64 ".%s", folder, key.high, key.low, kind);
}

static int count_files(const char *folder) {
    const char *output;
    ck_assert_int_eq(test_shell(&output, "find '%s' -type f | wc -l", folder), 0);
    return (int)strtol(output, NULL, 10);
}

static void assert_same_recipe(const mx_recipe *a, const mx_recipe *b) {
    ck_assert_int_eq(a->node_count, b->node_count);
    for (int i = 0; i < a->node_count; i++) {
        mx_node_rule s = a->nodes[i];
        mx_node_rule t = b->nodes[i];
        ck_assert(s.op == t.op && s.left == t.left && s.right == t.right && s.literal == t.literal);
    }
    ck_assert_int_eq(a->tensor_map_count, b->tensor_map_count);
    ck_assert_mem_eq(a->tensor_maps, b->tensor_maps, sizeof a->tensor_maps);
    ck_assert_int_eq(a->parameter_count, b->parameter_count);
    ck_assert_mem_eq(a->parameters, b->parameters, sizeof a->parameters);
    ck_assert(a->blocks == b->blocks && a->workspace_bytes == b->workspace_bytes);
    ck_assert(a->threads == b->threads && a->shared_bytes == b->shared_bytes);
    ck_assert(a->overlaps == b->overlaps);
}

TEST(kernels_come_back_as_they_were_stored) {
    const char *folder = test_scratch_path("folders/that/do/not/exist");
    mx_program *stored = sample_program();
    ck_assert(!loads(folder));
    store(folder, stored);
    mx_program *loaded = mx_cache_load_program(folder, program_key);
    ck_assert_ptr_nonnull(loaded);
    ck_assert_int_eq(loaded->kernel_count, stored->kernel_count);
    for (int i = 0; i < stored->kernel_count; i++) {
        const mx_kernel *a = &stored->kernels[i];
        const mx_kernel *b = &loaded->kernels[i];
        ck_assert_mem_eq(&a->key, &b->key, sizeof a->key);
        ck_assert_str_eq(a->name, b->name);
        ck_assert_str_eq(a->schedule, b->schedule);
        ck_assert_uint_eq(a->binary.size, b->binary.size);
        ck_assert_mem_eq(a->binary.data, b->binary.data, a->binary.size);
        assert_same_recipe(&a->recipe, &b->recipe);
    }
    mx_program_free(loaded);
    mx_program_free(stored);
}

static void flip(int file, off_t offset) {
    uint8_t byte;
    ck_assert_int_eq(pread(file, &byte, 1, offset), 1);
    byte ^= (uint8_t)(1 << offset % 8);
    ck_assert_int_eq(pwrite(file, &byte, 1, offset), 1);
}

LOOP_TEST(a_flipped_bit_or_a_wrong_length_is_a_miss, 2) {
    const char *folder = test_scratch_path("");
    mx_program *program = sample_program();
    store(folder, program);
    const char *path = _i == 0 ? entry(folder, program_key, "program")
                               : entry(folder, program->kernels[2].key, "kernel");
    int file = open(path, O_RDWR);
    ck_assert_int_ge(file, 0);
    off_t size = lseek(file, 0, SEEK_END);
    for (off_t offset = 0; offset < size; offset++) {
        flip(file, offset);
        ck_assert(!loads(folder));
        flip(file, offset);
    }
    ck_assert(loads(folder));
    for (off_t length = size + 1; length >= 0; length--) {
        ck_assert_int_eq(ftruncate(file, length), 0);
        ck_assert(loads(folder) == (length == size));
    }
    close(file);
    store(folder, program);
    ck_assert(loads(folder));
    mx_program_free(program);
}

TEST(a_swapped_missing_or_strange_entry_is_a_miss) {
    const char *folder = test_scratch_path("");
    mx_program *program = sample_program();
    store(folder, program);
    const char *small = entry(folder, program->kernels[1].key, "kernel");
    const char *large = entry(folder, program->kernels[2].key, "kernel");
    const char *aside = test_scratch_path("aside");
    ck_assert(rename(small, aside) == 0 && !loads(folder));
    ck_assert(mkfifo(small, 0600) == 0 && !loads(folder));
    ck_assert(rename(large, small) == 0 && rename(aside, large) == 0 && !loads(folder));
    store(folder, program);
    ck_assert(loads(folder));
    mx_program_free(program);
}

TEST(a_cache_that_cannot_be_written_is_empty) {
    const char *file = test_scratch_path("file");
    ck_assert_int_eq(test_shell(NULL, "touch '%s'", file), 0);
    const char *folders[] = {NULL, file, test_format("%s/below", file),
                             test_format("%s%5000d", test_scratch_path(""), 0)};
    mx_program *program = sample_program();
    for (int i = 0; i < MX_COUNT(folders); i++) {
        store(folders[i], program);
        ck_assert(!loads(folders[i]));
    }
    ck_assert_int_eq(count_files(test_scratch_path("")), 1);
    mx_program_free(program);
}

static void assert_child_succeeds(pid_t child) {
    int status;
    ck_assert_int_eq(waitpid(child, &status, 0), child);
    ck_assert_int_eq(status, 0);
}

TEST(a_full_disk_leaves_nothing_behind) {
    const char *folder = test_scratch_path("");
    mx_program *program = sample_program();
    pid_t child = fork();
    if (child == 0) {
        (void)signal(SIGXFSZ, SIG_IGN);
        setrlimit(RLIMIT_FSIZE, &(struct rlimit){64, 64});
        store(folder, program);
        _exit(0);
    }
    assert_child_succeeds(child);
    ck_assert_int_eq(count_files(folder), 0);
    mx_program_free(program);
}

TEST(racing_writers_never_expose_half_an_entry) {
    const char *folder = test_scratch_path("cold");
    mx_program *program = sample_program();
    pid_t children[16];
    for (int i = 0; i < MX_COUNT(children); i++) {
        children[i] = fork();
        if (children[i] != 0)
            continue;
        int misses = 0;
        for (int round = 0; round < 10; round++) {
            store(folder, program);
            misses += !loads(folder);
        }
        _exit(misses);
    }
    for (int i = 0; i < MX_COUNT(children); i++)
        assert_child_succeeds(children[i]);
    ck_assert_int_eq(count_files(folder), program->kernel_count + 1);
    mx_program_free(program);
}

/* Replaces the whole environment for one call. */
static const char *folder_with(char **environment) {
    char **own = environ;
    environ = environment;
    char *folder = mx_cache_default_folder();
    environ = own;
    const char *copy = test_format("%s", folder ? folder : "none");
    free(folder);
    return copy;
}

#define FOLDER_WITH(...) folder_with((char *[]){__VA_ARGS__, NULL})

TEST(the_folder_follows_the_environment) {
    ck_assert_str_eq(FOLDER_WITH("MXJIT_CACHE_DIR=own", "XDG_CACHE_HOME=/x", "HOME=/h"), "own");
    ck_assert_str_eq(FOLDER_WITH("MXJIT_CACHE_DIR=", "XDG_CACHE_HOME=/x", "HOME=/h"), "/x/mxjit");
    ck_assert_str_eq(FOLDER_WITH("XDG_CACHE_HOME=relative", "HOME=/h"), "/h/.cache/mxjit");
    ck_assert_str_eq(FOLDER_WITH("USER=nobody"), "none");
}
