/* Stating a problem on the command line. */
#ifndef MX_CLI_COMMON_PROBLEM_H
#define MX_CLI_COMMON_PROBLEM_H

#include "cli/common/options.h"

enum { CLI_UNSET = -1 };

typedef struct {
    mxjit_op op;
    mxjit_type weights;
    mxjit_type acts; /* a format to round x to, or x's own type */
    mxjit_type x;    /* as a file has it, which overrules the latter */
    mxjit_scale_rule scale_rule;
    mxjit_type out;
    int block;
    int global_scale; /* mxjit_global_scale, or CLI_UNSET */
    bool bias;
    bool batch_invariant;
    bool fp8;
    int64_t m, n, k;       /* or CLI_UNSET */
    int64_t groups, top_k; /* likewise */
    const char *activation;
    int gate; /* mxjit_gate, or CLI_UNSET */
    bool weight_on_input;
    const char *schedule_path;
} cli_problem_settings;

#define CLI_NO_PROBLEM                                                                             \
    {.global_scale = CLI_UNSET,                                                                    \
     .m = CLI_UNSET,                                                                               \
     .n = CLI_UNSET,                                                                               \
     .k = CLI_UNSET,                                                                               \
     .groups = CLI_UNSET,                                                                          \
     .top_k = CLI_UNSET,                                                                           \
     .gate = CLI_UNSET}

extern const cli_option cli_problem_options[];
extern const cli_choice cli_blocks[], cli_ops[];

const char *cli_op_name(mxjit_op op);

void cli_require_weights(const cli_problem_settings *settings);

/* Fills in the sizes that the user left out. */
void cli_default_sizes(cli_problem_settings *settings, int64_t m, int64_t n, int64_t k);

/* The problem, with its types and block spelt out. If M is set, it is the only one served. */
mxjit_problem cli_problem(const cli_problem_settings *settings);

/* The flags that any problem may have. */
uint32_t cli_problem_flags(const cli_problem_settings *settings);

void cli_serve_only(mxjit_problem *problem, int64_t m);

/* Lua source, for free(). */
char *cli_read_script(const char *path);

/* Reads the schedule, if there is one. */
mxjit_plan_options cli_plan_options(const cli_problem_settings *settings);
void cli_free_plan_options(mxjit_plan_options *options);

/* Whether block scales are small floats, which need a global scale, and not powers of two. */
bool cli_has_float_scales(mxjit_type format);

static inline size_t cli_bytes(mxjit_type type, int64_t count) {
    return (size_t)count * (size_t)mxjit_type_bits(type) / 8;
}

#endif
