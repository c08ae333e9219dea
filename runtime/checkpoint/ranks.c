#include "runtime/checkpoint/ranks.h"

#include <inttypes.h>

#include "runtime/base/arithmetic.h"
#include "runtime/base/status.h"
#include "runtime/checkpoint/architecture.h"

/* `span` comes as the whole term. */
static mxjit_status cut_term(const mxjit_checkpoint *checkpoint, const char *leaf, const char *what,
                             const mx_term *term, mx_span *span) {
    int64_t ranks = checkpoint->options.tensor_parallel, rank = checkpoint->options.rank;
    int64_t units = term->units ?: mx_max(span->count, 1);
    if (term->repeats && ranks % units == 0) {
        rank /= ranks / units;
        ranks = units;
    }
    if (units % ranks != 0)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT,
                       "%" PRId64 " ranks cannot share the %" PRId64 " %s of %s equally", ranks,
                       units, term->units ? "heads" : what, leaf);
    span->count /= ranks;
    span->first += rank * span->count;
    return MXJIT_OK;
}

/* A cut by heads or by members is right only if the config's sizes are those of the tensor. */
static mxjit_status read_terms(const mxjit_checkpoint *checkpoint, const char *name,
                               const char *formula, const char *what, int64_t extent,
                               mx_term terms[MX_MAX_TERMS], int *count) {
    mx_sizes sizes = mx_sizes_at(checkpoint, name);
    MX_TRY(mx_evaluate_terms(&sizes, formula, terms, count));
    bool taken_on_trust = *count == 1 && !checkpoint->family->partial;
    if (taken_on_trust && (!terms[0].units || !terms[0].extent) &&
        extent % (terms[0].units ?: 1) == 0)
        terms[0].extent = extent;
    int64_t sum = 0;
    bool whole = true;
    for (int i = 0; i < *count; i++) {
        sum += terms[i].extent;
        whole &= terms[i].extent > 0;
    }
    if (whole && sum == extent)
        return MXJIT_OK;
    return MX_FAIL(MXJIT_UNSUPPORTED,
                   "its %" PRId64
                   " %s are not the config's %s, so mxjit does not know how to cut them",
                   extent, what, formula);
}

mxjit_status mx_ranks_share(const mxjit_checkpoint *checkpoint, const char *name, mx_shape shape,
                            int64_t block, mx_share *share) {
    *share = (mx_share){.rows = {{0, shape.rows}}, .runs = 1, .columns = {0, shape.columns}};
    int ranks = checkpoint->options.tensor_parallel;
    const mx_linear *linear = mx_linear_of(checkpoint, name);
    const char *leaf = mx_leaf_of(name);
    if (ranks == 1 && !(linear && linear->cut == MX_GROUPS))
        return MXJIT_OK;
    if (!checkpoint->family)
        return mx_refuse_family(checkpoint, "how ranks share a layer");
    if (!linear)
        return MX_FAIL(MXJIT_UNSUPPORTED, "mxjit does not know how ranks share this %s", leaf);
    if (linear->cut == MX_WHOLE || linear->cut == MX_ROUTER)
        return MXJIT_OK;

    mx_term terms[MX_MAX_TERMS];
    if (linear->cut == MX_COLUMNS) {
        MX_TRY(read_terms(checkpoint, name, linear->columns, "columns", shape.columns, terms,
                          &(int){0}));
        MX_TRY(cut_term(checkpoint, leaf, "columns", terms, &share->columns));
        if (share->columns.count % block == 0)
            return MXJIT_OK;
        return MX_FAIL(MXJIT_INVALID_ARGUMENT,
                       "each of %d ranks would hold %" PRId64
                       " columns of %s, which cuts a block of %" PRId64,
                       ranks, share->columns.count, leaf, block);
    }
    MX_TRY(read_terms(checkpoint, name, linear->rows, "rows", shape.rows, terms, &share->runs));
    for (int64_t i = 0, first = 0; i < share->runs; first += terms[i++].extent) {
        share->rows[i] = (mx_span){first, terms[i].extent};
        MX_TRY(cut_term(checkpoint, leaf, "rows", &terms[i], &share->rows[i]));
    }
    if (linear->cut == MX_GROUPS)
        share->groups = mx_max(terms[0].units / ranks, 1);
    return MXJIT_OK;
}

/* No other layer sees an expert's intermediate values, so shares need not be equal. The first ranks
 * take the blocks that are left over. */
mxjit_status mx_ranks_share_experts(const mxjit_checkpoint *checkpoint, int64_t intermediate,
                                    int64_t block, mx_span *share) {
    int64_t ranks = checkpoint->options.tensor_parallel, rank = checkpoint->options.rank;
    int64_t blocks = intermediate / block, each = blocks / ranks, left_over = blocks % ranks;
    *share = (mx_span){0, intermediate};
    if (ranks == 1)
        return MXJIT_OK;
    if (each == 0 || intermediate % block != 0)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT,
                       "%" PRId64 " ranks cannot share the intermediate size of %" PRId64
                       " in whole blocks",
                       ranks, intermediate);
    share->first = (rank * each + mx_min(rank, left_over)) * block;
    share->count = (each + (rank < left_over)) * block;
    return MXJIT_OK;
}
