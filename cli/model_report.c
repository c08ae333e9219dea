/* mxjit info DIR: the layers of a model, with their shapes and schemes. */
#include <inttypes.h>
#include <string.h>

#include "cli/console.h"
#include "cli/model.h"
#include "runtime/arithmetic.h"

typedef struct {
    int width;    /* of the longest name */
    json_t *list; /* NULL to print text */
} table;

static json_t *describe(const char *layer, const mxjit_problem *problem) {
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

static mxjit_status add_row(void *context, const char *layer, const mxjit_problem *problem) {
    const table *rows = context;
    if (rows->list) {
        json_array_append_new(rows->list, describe(layer, problem));
        return MXJIT_OK;
    }
    printf("  %-*s  N=%-6" PRId64 " K=%-6" PRId64 " %s weights, %s x", rows->width, layer,
           problem->n, problem->k, mxjit_type_name(problem->weights),
           mxjit_type_name(problem->acts ?: problem->x));
    if (problem->block != mxjit_type_block(problem->weights))
        printf(", blocks of %d", problem->block);
    if (problem->op == MXJIT_MOE)
        printf(", %d of %d experts", problem->top_k, problem->groups);
    puts(problem->bias ? ", bias" : "");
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
        printf("  %-*s  %s\n", rows->width, layer, reason);
}

static void add_layers(const mxjit_checkpoint *checkpoint, table *rows) {
    const char *layer;
    for (size_t i = 0; (layer = mxjit_checkpoint_layer(checkpoint, i)); i++) {
        mxjit_problem problem = {.size = sizeof problem};
        if (mxjit_checkpoint_problem(checkpoint, layer, &problem) == MXJIT_OK)
            add_row(rows, layer, &problem);
        else
            add_refusal(rows, layer);
    }
}

int cli_report_model(const mxjit_checkpoint *checkpoint, bool json) {
    table layers = {.list = json ? json_array() : NULL};
    for (size_t i = 0; mxjit_checkpoint_layer(checkpoint, i); i++)
        layers.width = (int)mx_max(layers.width, strlen(mxjit_checkpoint_layer(checkpoint, i)));
    table problems = {layers.width, json ? json_array() : NULL};
    if (!json)
        puts("layers:");
    add_layers(checkpoint, &layers);
    if (!json)
        puts("distinct problems, fusions included:");
    mxjit_status status = mxjit_checkpoint_problems(checkpoint, add_row, &problems);
    if (json)
        cli_print_json(json_pack("{s:o, s:o}", "layers", layers.list, "problems", problems.list));
    if (status == MXJIT_OK)
        return CLI_DONE;
    cli_flush(stdout, "standard output");
    cli_note("%s", mxjit_last_error());
    return CLI_FAILED;
}
