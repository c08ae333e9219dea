/* The tensors of an op in safetensors files. A few of them decide the problem, and then all must be
 * as its operands are. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "cli/common/problem.h"
#include "cli/run/call.h"
#include "runtime/base/arithmetic.h"

#define FLOATS CLI_LIST("BF16", "F16", "F32")

/* Where a file's name for an operand is not the library's: in a product, and in a MoE layer. */
static const char *const other_names[][3] = {
    {"codes", "w", "w13"},
    {"scales", "w_scale", "w13_scale"},
    {"bias", "bias", "w13_bias"},
    {"global_scale", "w_global_scale", "w13_global_scale"},
    {"w2_codes", "", "w2"},
    {"w2_scales", "", "w2_scale"},
    {"w2_x_global_scale", "", "h_global_scale"},
};

static const char *name_in_file(mxjit_op op, const char *operand) {
    for (int i = 0; i < MX_COUNT(other_names); i++)
        if (strcmp(other_names[i][0], operand) == 0)
            return other_names[i][op == MXJIT_MOE ? 2 : 1];
    return operand;
}

static bool has(const cli_input *input, const char *name) {
    return mxjit_safetensors_contains(input->file, name);
}

/* ---- Taking the operands ---- */

static _Noreturn void refuse_shape(const cli_call *call, const mxjit_tensor *tensor,
                                   const mxjit_operand *operand) {
    const mxjit_problem *p = &call->problem;
    char why[64] = "";
    if (operand->role == MXJIT_ROLE_MATRIX)
        snprintf(why, sizeof why, "for %s in blocks of %d (--block) ", mxjit_type_name(p->weights),
                 p->block);
    cli_refuse_tensor(&call->input, tensor, "%sits shape must be [%s]", why,
                      cli_spell_shape(operand->shape, operand->rank).text);
}

static void take_exactly(cli_call *call, mxjit_operand *operand, const char *name) {
    const char *own = !strstr(name, "_scale")                       ? NULL
                      : cli_has_float_scales(call->problem.weights) ? "F8_E4M3"
                                                                    : "F8_E8M0";
    mxjit_type type = mxjit_type_from_name(operand->dtype);
    const char *dtype = type                                 ? cli_dtype_of(type)
                        : operand->role == MXJIT_ROLE_MATRIX ? "U8"
                                                             : "I32";
    mxjit_tensor tensor = cli_take_tensor(&call->input, name, CLI_LIST(dtype, own));
    if (tensor.rank != operand->rank ||
        memcmp(tensor.shape, operand->shape, (size_t)operand->rank * sizeof *tensor.shape) != 0)
        refuse_shape(call, &tensor, operand);
    operand->data = (void *)tensor.data;
}

/* A term may have any float type and spare axes of 1. One that is missing changes nothing. */
static void take_term(cli_call *call, mxjit_operand *operand, const char *name) {
    mxjit_type type = mxjit_type_from_name(operand->dtype);
    size_t count = operand->bytes / cli_bytes(type, 1);
    float *values = cli_call_allocate(call, operand);
    if (!has(&call->input, name)) {
        for (size_t i = 0; strstr(name, "scale") && i < count; i++)
            values[i] = 1;
        return;
    }
    mxjit_tensor tensor = cli_take_tensor(&call->input, name, FLOATS);
    if (tensor.bytes != cli_bytes(cli_type_of(&tensor), (int64_t)count) ||
        (tensor.rank > 0 && tensor.shape[0] != operand->shape[0]))
        refuse_shape(call, &tensor, operand);
    cli_must(mxjit_host_convert(values, type, tensor.data, cli_type_of(&tensor), count));
    for (size_t i = 0; strstr(operand->name, "x_global_scale") && i < count; i++)
        if (!isnormal(values[i]) || values[i] < 0) /* a kernel cannot refuse these */
            cli_refuse_tensor(&call->input, &tensor, "each must be a positive, normal number");
}

void cli_call_read(cli_call *call, uint32_t roles) {
    mxjit_op op = call->problem.op;
    cli_must(mxjit_problem_operands(&call->problem, call->m, call->operands));
    const char *known[MXJIT_MAX_OPERANDS] = {0}, **next = known;
    mxjit_operand *operand = call->operands;
    for (; operand->name; operand++) {
        if (!(operand->role & roles))
            continue;
        *next = name_in_file(op, operand->name);
        (operand->role == MXJIT_ROLE_TERM ? take_term : take_exactly)(call, operand, *next++);
    }
    if (op == MXJIT_MOE)
        *next++ = "expert_map";
    if (op == MXJIT_MOE && has(&call->input, "expert_map")) {
        mxjit_tensor map = cli_take_tensor(&call->input, "expert_map", CLI_LIST("I32"));
        if (map.rank != 1 || map.shape[0] == 0)
            cli_refuse_tensor(&call->input, &map, "its shape must be [experts of all ranks]");
        *operand = (mxjit_operand){"expert_map",
                                   "i32",
                                   (void *)map.data,
                                   .rank = 1,
                                   .shape = {map.shape[0]},
                                   .strides = {1},
                                   .bytes = map.bytes};
    }
    static const char *const optional[] = {"bias", "global_scale", "w2_bias", "w2_global_scale"};
    for (int i = 0; roles & MXJIT_ROLE_TERM && i < (op == MXJIT_MOE ? 4 : 2); i++)
        *next++ = name_in_file(op, optional[i]);
    cli_note_unused(&call->input, known);
}

/* ---- Learning the problem ---- */

/* Learns a size from a tensor, unless the command line has said otherwise. */
static void learn(const cli_input *input, const mxjit_tensor *tensor, const char *option,
                  int64_t *size, int64_t found) {
    if (*size != CLI_UNSET && *size != found)
        cli_refuse_tensor(input, tensor, "%s is %" PRId64, option, *size);
    *size = found;
}

static void learn_from_x(const cli_input *input, cli_problem_settings *stated) {
    bool batched = stated->op == MXJIT_BMM;
    mxjit_tensor x = cli_take_tensor(input, "x", CLI_LIST("BF16", "F16"));
    if (x.rank != 2 + batched)
        cli_refuse_tensor(input, &x, "its shape must be [%sM, K]", batched ? "B, " : "");
    if (batched)
        learn(input, &x, "--batch", &stated->groups, x.shape[0]);
    learn(input, &x, "--m", &stated->m, x.shape[batched]);
    learn(input, &x, "--k", &stated->k, x.shape[batched + 1]);
    if (!stated->block)
        stated->block = mxjit_type_block(stated->weights);
    if (stated->k == 0 || stated->k % stated->block != 0)
        cli_refuse_tensor(input, &x, "K must be a positive multiple of the block, %d",
                          stated->block);
    stated->x = cli_type_of(&x);
}

/* Returns the rows of one matrix, of which two make a column of the result if there is a gate. */
static int64_t learn_from_weights(const cli_input *input, cli_problem_settings *stated) {
    bool grouped = stated->op != MXJIT_GEMM, routed = stated->op == MXJIT_MOE;
    mxjit_tensor w = cli_take_tensor(input, name_in_file(stated->op, "codes"), CLI_LIST("U8"));
    if (w.rank != 2 + grouped || w.bytes == 0)
        cli_refuse_tensor(input, &w, "its shape must be [%sN, K * bits / 8], and not empty",
                          grouped ? "groups, " : "");
    if (grouped)
        learn(input, &w, "the number of groups", &stated->groups, w.shape[0]);
    int64_t rows = w.shape[grouped];
    if (routed && stated->gate == CLI_UNSET &&
        cli_take_tensor(input, "w2", CLI_LIST("U8")).shape[2] ==
            (int64_t)cli_bytes(stated->weights, rows))
        stated->gate = MXJIT_GATE_NONE;
    mxjit_problem so_far = cli_problem(stated);
    int halves = so_far.activation && so_far.gate != MXJIT_GATE_NONE ? 2 : 1;
    int multiple = routed ? halves * stated->block : halves;
    if (rows % multiple != 0)
        cli_refuse_tensor(input, &w, "a matrix's rows must be a multiple of %d", multiple);
    learn(input, &w, "--n", &stated->n, rows / halves);
    return rows;
}

/* The first product's tensor tells the kind. Without it, w2's is one for each expert. */
static void learn_global_scale(const cli_input *input, cli_problem_settings *stated, int64_t rows) {
    bool routed = stated->op == MXJIT_MOE;
    const char *name = name_in_file(stated->op, "global_scale");
    bool only_w2 = routed && !has(input, name) && has(input, "w2_global_scale");
    int given = stated->global_scale;
    stated->global_scale = MXJIT_GLOBAL_SCALE_NONE;
    if (!only_w2 && !has(input, name) && given <= MXJIT_GLOBAL_SCALE_NONE)
        return;
    mxjit_tensor scale = cli_take_tensor(input, only_w2 ? "w2_global_scale" : name, FLOATS);
    int64_t each = !only_w2 && scale.rank > routed ? scale.shape[routed] : 1;
    const int64_t counts[] = {[MXJIT_GLOBAL_SCALE_TENSOR] = 1,
                              [MXJIT_GLOBAL_SCALE_COLUMN] = rows,
                              [MXJIT_GLOBAL_SCALE_HALF] = rows > stated->n ? 2 : -1};
    for (int kind = MXJIT_GLOBAL_SCALE_HALF; kind > MXJIT_GLOBAL_SCALE_NONE; kind--)
        if (each == counts[kind] && (given == CLI_UNSET || given == kind))
            stated->global_scale = kind;
    if (!stated->global_scale && given != CLI_UNSET)
        cli_refuse_tensor(input, &scale, "--global-scale says otherwise");
    if (!stated->global_scale)
        cli_refuse_tensor(input, &scale, "%s must be [1] or [%" PRId64 "]",
                          routed ? "each expert's" : "its shape", rows);
}

static mxjit_type type_of_bias(const cli_input *input, const cli_problem_settings *stated) {
    const char *name = name_in_file(stated->op, "bias");
    if (stated->op == MXJIT_MOE && has(input, "w2_bias"))
        return MXJIT_F32;
    if (!stated->bias && !has(input, name))
        return MXJIT_NONE;
    mxjit_tensor bias = cli_take_tensor(input, name, FLOATS);
    return stated->op == MXJIT_MOE ? MXJIT_F32 : cli_type_of(&bias);
}

cli_call cli_call_from_file(const cli_problem_settings *settings, const char *path) {
    cli_input input = {.path = path};
    cli_problem_settings stated = *settings;
    cli_must(mxjit_safetensors_open(path, &input.file));
    learn_from_x(&input, &stated);
    learn_global_scale(&input, &stated, learn_from_weights(&input, &stated));
    if (stated.op == MXJIT_MOE) {
        mxjit_tensor ids = cli_take_ids(&input);
        learn(&input, &ids, "--top-k", &stated.top_k, ids.shape[1]);
    }
    cli_call call = {.problem = cli_problem(&stated), .m = stated.m, .input = input};
    call.problem.bias = type_of_bias(&input, &stated);
    cli_call_read(&call, MXJIT_ROLE_INPUT | MXJIT_ROLE_MATRIX | MXJIT_ROLE_TERM);
    return call;
}

void cli_call_save(cli_call *call, const char *path) {
    const mxjit_operand *y = cli_find_operand(call->operands, "y");
    mxjit_tensor tensor = {
        sizeof tensor,    "y", cli_dtype_of(call->problem.y), y->rank, .data = y->data,
        .bytes = y->bytes};
    memcpy(tensor.shape, y->shape, sizeof y->shape);
    cli_must(mxjit_safetensors_write(path, &tensor, 1));
}
