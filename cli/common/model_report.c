/* mxjit info DIR: the layers of a model, with their shapes and schemes. */
#include <inttypes.h>
#include <string.h>

#include "cli/common/model.h"
#include "runtime/base/arithmetic.h"

typedef struct {
    int width;    /* of the longest name */
    json_t *list; /* NULL to print text */
} table;

json_t *cli_describe_layer(const char *layer, const mxjit_problem *problem) {
    bool moe = problem->op == MXJIT_MOE, bmm = problem->op == MXJIT_BMM;
    return json_pack("{s:s, s:s, s:s, s:i, s:s, s:I, s:I, s:b, s:o*, s:o*, s:s*, s:o*}",    //
                     "name", layer, "op", cli_op_name(problem->op),                         //
                     "weights", mxjit_type_name(problem->weights), "block", problem->block, //
                     "acts", mxjit_type_name(problem->acts ?: problem->x),                  //
                     "n", (json_int_t)problem->n, "k", (json_int_t)problem->k,              //
                     "bias", problem->bias != MXJIT_NONE,                                   //
                     "experts", moe ? json_integer(problem->groups) : NULL,                 //
                     "top_k", moe ? json_integer(problem->top_k) : NULL,                    //
                     "activation", moe ? mxjit_problem_activation(problem) : NULL,          //
                     "groups", bmm ? json_integer(problem->groups) : NULL);
}

static void print_layer(const char *layer, int width, const mxjit_problem *problem) {
    printf("%-*s  N=%-6" PRId64 " K=%-6" PRId64 " %s weights, %s x", width, layer, problem->n,
           problem->k, mxjit_type_name(problem->weights),
           mxjit_type_name(problem->acts ?: problem->x));
    if (problem->block != mxjit_type_block(problem->weights))
        printf(", blocks of %d", problem->block);
    if (problem->op == MXJIT_MOE)
        printf(", %d of %d experts, %s", problem->top_k, problem->groups,
               mxjit_problem_activation(problem));
    if (problem->op == MXJIT_BMM)
        printf(", a batch of %d", problem->groups);
    puts(problem->bias ? ", bias" : "");
}

static mxjit_status add_row(void *context, const char *layer, const mxjit_problem *problem) {
    const table *rows = context;
    if (rows->list)
        json_array_append_new(rows->list, cli_describe_layer(layer, problem));
    else
        print_layer(layer, rows->width, problem);
    return MXJIT_OK;
}

/* The latest error, without the layer's name if it opens with that. */
static const char *reason_about(const char *layer) {
    const char *reason = mxjit_last_error();
    size_t length = strlen(layer);
    bool opens =
        reason[0] == '\'' && strncmp(reason + 1, layer, length) == 0 && reason[length + 1] == '\'';
    return opens ? reason + length + 3 : reason;
}

static void add_refusal(const table *rows, const char *layer) {
    const char *reason = reason_about(layer);
    if (rows->list)
        json_array_append_new(
            rows->list, json_pack("{s:s, s:o?}", "name", layer, "reason", json_string(reason)));
    else
        printf("%-*s  %s\n", rows->width, layer, reason);
}

static mxjit_status pass_matrix(void *context, const mxjit_stored_matrix *matrix) {
    (void)context, (void)matrix;
    return MXJIT_OK;
}

/* Gives the number of damaged layers. */
static int add_layers(const mxjit_checkpoint *checkpoint, bool check, table *rows) {
    int damaged = 0;
    for (size_t i = 0; mxjit_checkpoint_layer(checkpoint, i); i++) {
        const char *layer = mxjit_checkpoint_layer(checkpoint, i);
        mxjit_problem problem = {.size = sizeof problem};
        mxjit_status status = mxjit_checkpoint_problem(checkpoint, layer, &problem);
        if (status == MXJIT_OK && check)
            status = mxjit_checkpoint_matrices(checkpoint, layer, pass_matrix, NULL);
        if (status == MXJIT_BAD_FILE && damaged++ == 0)
            cli_note("%s", mxjit_last_error());
        if (status == MXJIT_OK)
            add_row(rows, layer, &problem);
        else
            add_refusal(rows, layer);
    }
    return damaged;
}

int cli_report_model(const mxjit_checkpoint *checkpoint, bool check, bool json) {
    table layers = {.list = json ? json_array() : NULL};
    for (size_t i = 0; mxjit_checkpoint_layer(checkpoint, i); i++)
        layers.width = (int)mx_max(layers.width, strlen(mxjit_checkpoint_layer(checkpoint, i)));
    table problems = {layers.width + 3, /* a fusion's name is longer */ json ? json_array() : NULL};
    int damaged = add_layers(checkpoint, check, &layers);
    if (!json)
        puts("\nDistinct problems, fusions included:");
    mxjit_status status = mxjit_checkpoint_problems(checkpoint, add_row, &problems);
    if (json)
        cli_print_json(json_pack("{s:o, s:o}", "layers", layers.list, "problems", problems.list));
    cli_flush(stdout, "standard output");
    if (damaged > 0)
        cli_note("damaged layers: %d", damaged);
    else if (status != MXJIT_OK)
        cli_note("%s", mxjit_last_error());
    return damaged > 0 || status != MXJIT_OK ? CLI_FAILED : CLI_DONE;
}

/* ---- What a pack leaves out ---- */

/* Layers that differ only in their numbers share a line, with the first one's reason. */
static void tally(json_t *lines, const char *layer, const char *reason) {
    char pattern[256], *end = pattern;
    for (const char *at = layer; *at && end < pattern + sizeof pattern - 1; at++) {
        size_t digits = at > layer && at[-1] == '.' ? strspn(at, "0123456789") : 0;
        *end++ = digits ? '*' : *at;
        at += digits ? digits - 1 : 0;
    }
    *end = 0;
    if (!json_object_get(lines, pattern))
        json_object_set_new_nocheck(lines, pattern, json_pack("[o]", json_string_nocheck(reason)));
    json_array_append_new(json_object_get(lines, pattern), json_null());
}

static void print_tally(json_t *lines, const char *heading) {
    const char *pattern;
    json_t *line;
    if (json_object_size(lines) > 0)
        cli_note("%s", heading);
    json_object_foreach(lines, pattern, line) {
        cli_note("  %s (%zu): %s", pattern, json_array_size(line) - 1,
                 json_string_value(json_array_get(line, 0)));
    }
    json_decref(lines);
}

static bool can_run(const mxjit_checkpoint *checkpoint, const char *layer) {
    mxjit_problem problem = {.size = sizeof problem};
    return mxjit_checkpoint_problem(checkpoint, layer, &problem) == MXJIT_OK;
}

bool cli_require_every_layer(const mxjit_checkpoint *checkpoint,
                             const mxjit_checkpoint *weight_only) {
    json_t *others = json_object(), *refused = json_object(), *unrounded = json_object();
    const char *layer;
    for (size_t i = 0; (layer = mxjit_checkpoint_layer(checkpoint, i)); i++) {
        mxjit_layer_kind kind;
        cli_must(mxjit_checkpoint_kind(checkpoint, layer, &kind));
        if (kind != MXJIT_LAYER_BLOCK_SCALED)
            tally(others, layer, kind == MXJIT_LAYER_PLAIN ? "not quantized" : "in another format");
        else if (can_run(checkpoint, layer))
            continue;
        else if (weight_only && can_run(weight_only, layer))
            tally(unrounded, layer, "x cannot be rounded as the config says");
        else
            tally(refused, layer, mxjit_last_error());
    }
    bool whole = json_object_size(refused) == 0, falls_back = json_object_size(unrounded) > 0;
    print_tally(others, "these layers need no kernels of mxjit's:");
    print_tally(unrounded, "these layers get only weight-only kernels:");
    print_tally(refused, "these layers are block-scaled, but mxjit cannot run them:");
    if (!whole)
        cli_fail("no pack can cover this model");
    return falls_back;
}
