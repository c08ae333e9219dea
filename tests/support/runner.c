/* The main program of the tests: reads the options, picks tests, and hands them to Check. */
#include <ftw.h>
#include <getopt.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/support/harness.h"

static const char usage[] =
    "usage: %s [OPTION]... [FILTER]...\n"
    "Runs the tests whose name, file.test[turn], contains any FILTER; by default all.\n"
    "  --device NAME      where kernels run: sim (the default), cuda or hip\n"
    "  --target NAME      whose kernels run (default: the GPU's own, or sm_90a)\n"
    "  --vectors DIR      the conformance vectors; tests that need them skip without\n"
    "  --model FILE       a safetensors model; likewise\n"
    "  --seed N           varies the random tests (default: 1)\n"
    "  --full             longer sweeps\n"
    "  --shard I/N        run the I-th of N parts\n"
    "  --no-fork          run in one process, without time limits\n"
    "  --list             name the tests and run none\n"
    "  --verbose          report each test that passes, too\n"
    "Kernels are cached in a temporary folder unless MXJIT_CACHE_DIR is set.\n";

enum { MAX_TESTS = 4096, MAX_TURNS = 65536, NAME_BYTES = 192 };
enum { SECONDS_PER_TEST = 240, SECONDS_PER_FULL_TEST = 1800 };

typedef struct {
    const test_case *test;
    int turn;
    char name[NAME_BYTES];
    TTest check;
} test_turn;

test_settings test_options = {.backend = MXJIT_BACKEND_SIM, .device = "sim", .seed = 1};

static struct {
    unsigned long shard, shards;
    int no_fork, list, verbose;
} run = {.shard = 1, .shards = 1};

static const test_case *tests[MAX_TESTS];
static int test_count;
static test_turn turns[MAX_TURNS];
static int turn_count;
static char root[PATH_MAX];
static int *skip_count; /* shared with the tests' processes */

_Noreturn static void die(const char *problem, const char *detail) {
    (void)fprintf(stderr, "%s%s\n", problem, detail);
    exit(2);
}

void test_register(const test_case *test) {
    if (test_count == MAX_TESTS)
        die("too many tests", "");
    tests[test_count++] = test;
}

/* Reads a number that `last` ends, and moves past both. */
static unsigned long read_number(char **text, char last) {
    char *start = *text;
    unsigned long number = strtoul(start, text, 10);
    if (*text == start || **text != last)
        die("not a number: ", start);
    ++*text;
    return number;
}

static const char *existing(const char *path) {
    if (access(path, R_OK) != 0)
        die("cannot read ", path);
    return path;
}

static mxjit_backend backend_named(const char *name) {
    if (strcmp(name, "cuda") == 0)
        return MXJIT_BACKEND_CUDA;
    if (strcmp(name, "hip") == 0)
        return MXJIT_BACKEND_HIP;
    if (strcmp(name, "sim") != 0)
        die("--device is sim, cuda or hip, not ", name);
    return MXJIT_BACKEND_SIM;
}

static void read_options(int argc, char **argv) {
    static const struct option options[] = {
        {"device", required_argument, NULL, 'd'},  {"target", required_argument, NULL, 't'},
        {"vectors", required_argument, NULL, 'v'}, {"model", required_argument, NULL, 'm'},
        {"seed", required_argument, NULL, 's'},    {"shard", required_argument, NULL, 'p'},
        {"full", no_argument, NULL, 'f'},          {"no-fork", no_argument, &run.no_fork, 1},
        {"list", no_argument, &run.list, 1},       {"verbose", no_argument, &run.verbose, 1},
        {"help", no_argument, NULL, 'h'},          {0},
    };
    for (int option; (option = getopt_long(argc, argv, "h", options, NULL)) != -1;) {
        char *value = optarg;
        switch (option) {
        case 0: break;
        case 'd':
            test_options.backend = backend_named(value);
            test_options.device = value;
            break;
        case 't': test_options.target = value; break;
        case 'v': test_options.vectors = existing(value); break;
        case 'm': test_options.model = existing(value); break;
        case 's': test_options.seed = read_number(&value, '\0'); break;
        case 'f': test_options.full = true; break;
        case 'p':
            run.shard = read_number(&value, '/');
            run.shards = read_number(&value, '\0');
            break;
        default: printf(usage, argv[0]); exit(option == 'h' ? 0 : 2);
        }
    }
    if (run.shard < 1 || run.shard > run.shards)
        die("--shard I/N needs 1 <= I <= N", "");
}

static bool wanted(const char *name, char **filters) {
    for (char **filter = filters; *filter; filter++)
        if (strstr(name, *filter))
            return true;
    return !*filters;
}

static void name_turn(const test_case *test, int turn, char name[NAME_BYTES]) {
    const char *file = basename(test->file);
    int stem = (int)strcspn(file, ".");
    if (test->turns() == 1)
        (void)snprintf(name, NAME_BYTES, "%.*s.%s", stem, file, test->name);
    else
        (void)snprintf(name, NAME_BYTES, "%.*s.%s[%d]", stem, file, test->name, turn);
}

/* `filters` ends with NULL. */
static void pick_turns(char **filters) {
    unsigned long matches = 0;
    for (int i = 0; i < test_count; i++)
        for (int turn = 0; turn < tests[i]->turns(); turn++) {
            test_turn picked = {.test = tests[i], .turn = turn};
            name_turn(tests[i], turn, picked.name);
            if (!wanted(picked.name, filters) || matches++ % run.shards != run.shard - 1)
                continue;
            if (turn_count == MAX_TURNS)
                die("too many turns", "");
            turns[turn_count++] = picked;
        }
    if (matches == 0 && *filters)
        die("no test matches ", *filters);
}

static void run_turn(int index) {
    const test_turn *turn = &turns[index];
    tcase_fn_start(turn->name, turn->test->file, turn->test->line);
    const char *skipped = test_run(turn->test, turn->turn, root);
    if (skipped) {
        printf("SKIPPED %s: %s\n", turn->name, skipped);
        ++*skip_count;
    }
}

static int run_turns(const char *program) {
    TCase *all = tcase_create("test");
    tcase_set_timeout(all, test_options.full ? SECONDS_PER_FULL_TEST : SECONDS_PER_TEST);
    for (int i = 0; i < turn_count; i++) {
        test_turn *turn = &turns[i];
        turn->check = (TTest){turn->name, run_turn, turn->test->file, turn->test->line};
        tcase_add_loop_test(all, &turn->check, i, i + 1);
    }
    Suite *suite = suite_create(program);
    suite_add_tcase(suite, all);
    SRunner *runner = srunner_create(suite);
    srunner_set_fork_status(runner, run.no_fork ? CK_NOFORK : CK_FORK);
    srunner_run_all(runner, run.verbose ? CK_VERBOSE : CK_NORMAL);
    int failed = srunner_ntests_failed(runner);
    srunner_free(runner);
    return failed;
}

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *walk) {
    (void)info, (void)kind, (void)walk;
    (void)remove(path);
    return 0;
}

static void make_root(void) {
    const char *temporary = getenv("TMPDIR");
    (void)snprintf(root, sizeof root, "%s/mxjit-tests-XXXXXX", temporary ? temporary : "/tmp");
    if (!mkdtemp(root))
        die("cannot make ", root);
    char cache[sizeof root + sizeof "/cache"];
    (void)snprintf(cache, sizeof cache, "%s/cache", root);
    setenv("MXJIT_CACHE_DIR", cache, false);
}

int main(int argc, char **argv) {
    (void)setvbuf(stdout, NULL, _IOLBF, 0);
    read_options(argc, argv);
    pick_turns(argv + optind);
    if (run.list) {
        for (int i = 0; i < turn_count; i++)
            puts(turns[i].name);
        return 0;
    }
    skip_count = mmap(NULL, sizeof(int), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (skip_count == MAP_FAILED)
        die("out of memory", "");

    make_root();
    int failed = run_turns(basename(argv[0]));
    nftw(root, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
    printf("%d passed, %d failed, %d skipped (seed %llu)\n", turn_count - failed - *skip_count,
           failed, *skip_count, (unsigned long long)test_options.seed);
    return failed != 0;
}
