/* The table of a product's operands: each one's name, role, type and shape, and the recipe's inputs
 * that carry it. Launches, the reference, workloads, the command and Python all follow it. */
#ifndef MX_RUNTIME_PROGRAM_OPERANDS_H
#define MX_RUNTIME_PROGRAM_OPERANDS_H

#include "mxjit_operands.h"
#include "runtime/problem/regions.h"
#include "runtime/program/recipe.h"

enum {
    MX_LAUNCH_ROLES = MXJIT_ROLE_TERM | MXJIT_ROLE_INPUT | MXJIT_ROLE_OUTPUT,
    MX_ALL_ROLES = MXJIT_ROLE_MATRIX | MX_LAUNCH_ROLES,
    MX_WIDE_IDS = 1 << 8, /* no role, but lets topk_ids be i64 */
};

/* The inputs that carry one array to a kernel. Without one for a stride, the array is dense. */
typedef struct {
    const char *name;
    mx_input data;
    mx_input stride; /* in a tiled layout, the padded row */
    mx_input group_stride;
    mx_input layout;
    bool is_scales;         /* which have other layouts than codes */
    mx_input column_stride; /* if as floats they may be column-major */
} mx_part_inputs;

/* Those of a block-scaled matrix. */
enum { MX_CODES, MX_SCALES, MX_PARTS };
extern const mx_part_inputs mx_row_inputs[MX_PARTS];    /* of weights, or of rowwise results */
extern const mx_part_inputs mx_column_inputs[MX_PARTS]; /* of columnwise results */
extern const mx_part_inputs mx_x_inputs[MX_PARTS];

/* Checks an argument, describes it with its layout's padding, and sets its inputs. */
mxjit_status mx_take_argument(const mx_part_inputs *which, mx_argument given, mx_extents extents,
                              mx_region *region, int64_t inputs[MX_INPUT_COUNT]);

/* A call's arguments, each under the input that carries its address. The rest are zero. */
typedef struct {
    int64_t m;
    int64_t expert_map_count;
    mx_argument of[MX_INPUT_COUNT];
    bool ids_are_wide;
} mx_arguments;

/* An operand of one call. `index` is 1 for those of w2, and otherwise 0. */
typedef struct {
    const mx_part_inputs *inputs;
    int index;
    mxjit_type type; /* MXJIT_NONE for integers */
    mx_extents extents;
    mxjit_operand dense;
    const char *other_dtype; /* that it may be given as */
} mx_operand;

enum { MX_MAX_OPERANDS = 24 };

/* Lists the operands of these roles that a resolved problem has, and returns their count. */
int mx_operands_of(const mxjit_problem *problem, uint32_t roles, int64_t m,
                   int64_t expert_map_count, mx_operand operands[MX_MAX_OPERANDS]);

/* From operands by name to arguments. It refuses wrong names, types, shapes and strides.
 * `tolerated` has the roles of operands to pass over, and perhaps MX_WIDE_IDS. */
mxjit_status mx_read_operands(const mxjit_problem *problem, uint32_t roles, uint32_t tolerated,
                              const mxjit_operand *given, mx_arguments *arguments);

/* The memory of a call. y comes last, and there is room for the buffers of a launch. */
typedef struct {
    int count;
    mx_region of[MX_MAX_OPERANDS + 2];
} mx_regions;

/* Takes the arguments of these roles, each of which must be given exactly if the problem has it.
 * Their regions are added in the table's order, in which x comes first. M is at least 1. */
mxjit_status mx_take_arguments(const mxjit_problem *problem, uint32_t roles,
                               const mx_arguments *arguments, mx_regions *regions,
                               int64_t inputs[MX_INPUT_COUNT]);

#endif
