/* The problem of one layer, and the distinct problems of all of them. */
#include <stdio.h>
#include <string.h>

#include "runtime/base/sized.h"
#include "runtime/base/status.h"
#include "runtime/checkpoint/experts.h"
#include "runtime/checkpoint/layer.h"
#include "runtime/problem/problem.h"
#include "runtime/problem/text.h"

/* Says whether a gate_up_proj's problem can run with the function fused in. */
static bool fuse(const char *function, mxjit_problem *problem) {
    if (problem->n % 2)
        return false;
    problem->n /= 2;
    problem->gate = MXJIT_GATE_FIRST;
    if (problem->global_scale != MXJIT_GLOBAL_SCALE_NONE)
        problem->global_scale = MXJIT_GLOBAL_SCALE_HALF;
    return mxjit_problem_set_activation(problem, function) == MXJIT_OK &&
           mx_problem_resolve(problem, problem) == MXJIT_OK;
}

/* `function` is NULL for the layer as it is. */
static mxjit_status describe(const mxjit_checkpoint *checkpoint, const char *layer,
                             const char *function, mxjit_problem *problem) {
    mx_layer described;
    MX_TRY(mx_layer_describe(checkpoint, layer, &described));
    if (function && !fuse(function, &described.problem))
        return MX_FAIL(MXJIT_UNSUPPORTED, "'%s' cannot run with %s fused in", layer, function);
    described.problem.min_m = described.problem.max_m = 0;
    MX_TRY(MX_SIZED_WRITE(mxjit_problem, problem, &described.problem));
    if (described.problem.expression[0] && problem->size <= offsetof(mxjit_problem, expression))
        return MX_FAIL(MXJIT_UNSUPPORTED,
                       "'%s' has the activation %s, for which this program's mxjit_problem has no "
                       "room; compile it with the headers of this release",
                       layer, described.problem.expression);
    return MXJIT_OK;
}

mxjit_status mxjit_checkpoint_problem(const mxjit_checkpoint *checkpoint, const char *layer,
                                      mxjit_problem *problem) {
    return describe(checkpoint, layer, NULL, problem);
}

typedef struct {
    const mxjit_checkpoint *checkpoint;
    size_t size; /* of the problems that the visitor gets */
    mxjit_problem_visitor *visit;
    void *context;
    const char *function; /* to fuse into the layers, or NULL */
    json_object *seen;
    char refusal[MX_MESSAGE_BYTES]; /* the most telling one, should every layer be refused */
} walk;

static mxjit_status visit_share(walk *w, const char *name, int32_t rank) {
    mxjit_checkpoint of_rank = *w->checkpoint;
    of_rank.options.rank = rank;
    union {
        char of_a_later_release[MX_LARGEST_SIZE];
        mxjit_problem problem;
    } room = {0};
    room.problem.size = w->size;
    mxjit_status status = describe(&of_rank, name, w->function, &room.problem);
    if (status == MXJIT_UNSUPPORTED && (!w->refusal[0] || strstr(w->refusal, "not quantized")))
        (void)snprintf(w->refusal, sizeof w->refusal, "%s", mxjit_last_error());
    if (status != MXJIT_OK)
        return status == MXJIT_UNSUPPORTED ? MXJIT_OK : status;
    char key[MX_PROBLEM_TEXT_BYTES];
    mx_problem_describe(&room.problem, key);
    if (mx_json_get(w->seen, key))
        return MXJIT_OK;
    MX_TRY(mx_json_put(w->seen, key, 0));
    return w->visit(w->context, name, &room.problem);
}

/* Every rank's share is as large as the first one's or as the last one's. */
static mxjit_status visit_layer(walk *w, const char *name) {
    int32_t last = w->checkpoint->options.tensor_parallel - 1;
    MX_TRY(visit_share(w, name, 0));
    return last > 0 ? visit_share(w, name, last) : MXJIT_OK;
}

/* Servers fuse only these functions. */
static mxjit_status visit_fused_mlps(walk *w) {
    if (mx_experts_function(w->checkpoint, &w->function) != MXJIT_OK ||
        !mx_is_among(w->function, strlen(w->function), "silu gelu gelu_tanh"))
        return MXJIT_OK;
    for (size_t i = 0; i < w->checkpoint->modules.count; i++) {
        char fusion[MX_LAYER_NAME_BYTES];
        const char *name = w->checkpoint->modules.all[i].name;
        name = mx_fusion_led_by(name, fusion) ? fusion : name;
        if (strcmp(mx_leaf_of(name), "gate_up_proj") == 0)
            MX_TRY(visit_layer(w, name));
    }
    return MXJIT_OK;
}

static mxjit_status visit_layers(walk *w) {
    const mxjit_checkpoint *checkpoint = w->checkpoint;
    if (!checkpoint->schemes.method && !checkpoint->options.weights)
        return MX_FAIL(MXJIT_UNSUPPORTED,
                       "%s/%s has no quantization_config, so name a format for the weights",
                       checkpoint->folder, checkpoint->config_name);
    for (size_t i = 0; i < checkpoint->modules.count; i++) {
        char fusion[MX_LAYER_NAME_BYTES];
        MX_TRY(visit_layer(w, checkpoint->modules.all[i].name));
        if (mx_fusion_led_by(checkpoint->modules.all[i].name, fusion))
            MX_TRY(visit_layer(w, fusion));
    }
    if (!mx_json_first(w->seen))
        return MX_FAIL(MXJIT_UNSUPPORTED, "%s has no layer that mxjit can run%s%s",
                       checkpoint->folder, w->refusal[0] ? ": " : "", w->refusal);
    return checkpoint->options.flags & MXJIT_CHECKPOINT_FUSED_MLPS ? visit_fused_mlps(w) : MXJIT_OK;
}

mxjit_status mxjit_checkpoint_problems_sized(const mxjit_checkpoint *checkpoint, size_t size,
                                             mxjit_problem_visitor *visit, void *context) {
    MX_TRY(mx_check_given("the checkpoint", checkpoint));
    if (!visit)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT, "the visitor is a null pointer");
    if (size > MX_LARGEST_SIZE)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT, "the size is %zu; pass sizeof(mxjit_problem)", size);
    walk w = {.checkpoint = checkpoint,
              .size = size,
              .visit = visit,
              .context = context,
              .seen = json_object_new_object()};
    mxjit_status status = w.seen ? visit_layers(&w) : MX_OUT_OF_MEMORY();
    json_object_put(w.seen);
    return status;
}

mxjit_status(mxjit_checkpoint_problems)(const mxjit_checkpoint *checkpoint,
                                        mxjit_problem_visitor *visit, void *context) {
    size_t first_size = offsetof(mxjit_problem, expression);
    return mxjit_checkpoint_problems_sized(checkpoint, first_size, visit, context);
}
