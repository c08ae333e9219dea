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
    bool moe = problem->op == MXJIT_MOE;
    return json_pack("{s:s, s:s, s:s, s:i, s:s, s:I, s:I, s:b, s:o*, s:o*}",                //
                     "name", layer, "op", moe ? "moe" : "gemm",                             //
                     "weights", mxjit_type_name(problem->weights), "block", problem->block, //
                     "acts", mxjit_type_name(problem->acts ?: problem->x),                  //
                     "n", (json_int_t)problem->n, "k", (json_int_t)problem->k,              //
                     "bias", problem->bias != MXJIT_NONE,                                   //
                     "experts", moe ? json_integer(problem->groups) : NULL,                 //
                     "top_k", moe ? json_integer(problem->top_k) : NULL);
}

static void print_layer(const char *layer, int width, const mxjit_problem *problem) {
    printf("%-*s  N=%-6" PRId64 " K=%-6" PRId64 " %s weights, %s x", width, layer, problem->n,
           problem->k, mxjit_type_name(problem->weights),
           mxjit_type_name(problem->acts ?: problem->x));
    if (problem->block != mxjit_type_block(problem->weights))
        printf(", blocks of %d", problem->block);
    if (problem->op == MXJIT_MOE)
        printf(", %d of %d experts", problem->top_k, problem->groups);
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

static void add_refusal(const table *rows, const char *layer) {
    const char *reason = mxjit_last_error();
    size_t length = strlen(layer);
    if (reason[0] == '\'' && strncmp(reason + 1, layer, length) == 0 && reason[length + 1] == '\'')
        reason += length + 3;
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
