#include "runtime/checkpoint/ranks.h"

#include <inttypes.h>
#include <string.h>

#include "runtime/base/arithmetic.h"
#include "runtime/base/status.h"
#include "runtime/checkpoint/architecture.h"

typedef enum { WHOLE, ROWS, HEADS, KV_HEADS, COLUMNS } cut;

/* As Megatron has it: a block's first products are cut along N, and its last along K. */
static const mx_word cuts[] = {
    {"q_proj", HEADS},
    {"k_proj", KV_HEADS},
    {"v_proj", KV_HEADS},
    {"o_proj", COLUMNS},
    {"q_a_proj", WHOLE},
    {"q_b_proj", HEADS},
    {"kv_b_proj", HEADS},
    {"kv_a_proj_with_mqa", WHOLE},
    {"gate_proj", ROWS},
    {"up_proj", ROWS},
    {"down_proj", COLUMNS},
    {"w1", ROWS},
    {"w3", ROWS},
    {"w2", COLUMNS},
    {"gate", WHOLE},
    {"router", WHOLE},
    {"shared_expert_gate", WHOLE},
    {"lm_head", ROWS},
};

static mxjit_status find_cut(const mx_projection *projection, cut *how) {
    *how = ROWS; /* an expert's gate_up_proj, whose rows are interleaved */
    for (int i = 0; i < MX_COUNT(cuts); i++) {
        if (strcmp(cuts[i].name, projection->leaf) == 0) {
            *how = (cut)cuts[i].value;
            return MXJIT_OK;
        }
    }
    if (projection->module->layout)
        return MXJIT_OK;
    return MX_FAIL(MXJIT_UNSUPPORTED, "mxjit does not know how ranks share a %s", projection->leaf);
}

static mxjit_status share(const mx_projection *projection, const char *what, int64_t extent,
                          int64_t ranks) {
    if (extent % ranks == 0)
        return MXJIT_OK;
    return MX_FAIL(MXJIT_INVALID_ARGUMENT,
                   "%" PRId64 " ranks cannot share the %" PRId64 " %s of %s equally", ranks, extent,
                   what, projection->leaf);
}

/* No other layer sees an expert's intermediate values, so shares need not be equal. The first ranks
 * take the blocks that are left over. */
static mxjit_status share_blocks(const mx_projection *projection, int64_t block, int64_t rank,
                                 int64_t ranks, mx_span *span) {
    int64_t blocks = span->count / block, each = blocks / ranks, left_over = blocks % ranks;
    if (each == 0 || span->count % block != 0)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT, "%" PRId64 " ranks cannot share %s in whole blocks",
                       ranks, projection->leaf);
    span->first = (rank * each + mx_min(rank, left_over)) * block;
    span->count = (each + (rank < left_over)) * block;
    return MXJIT_OK;
}

mxjit_status mx_ranks_split(const mx_layer *layer, mx_projection *projection) {
    int64_t ranks = layer->checkpoint->options.tensor_parallel;
    int64_t rank = layer->checkpoint->options.rank;
    projection->rows = (mx_span){0, projection->shape.rows};
    projection->columns = (mx_span){0, projection->shape.columns};
    cut how = WHOLE;
    if (ranks > 1)
        MX_TRY(find_cut(projection, &how));
    if (how == WHOLE)
        return MXJIT_OK;

    if (how == HEADS || how == KV_HEADS) {
        int64_t heads, kv_heads;
        MX_TRY(mx_architecture_heads(layer->checkpoint->sizes, &heads, &kv_heads));
        if (how == KV_HEADS && kv_heads > 0 && ranks % kv_heads == 0) { /* neighbours share one */
            rank /= ranks / kv_heads;
            ranks = kv_heads;
        }
        MX_TRY(share(projection, "heads", how == HEADS ? heads : kv_heads, ranks));
    }
    mx_span *span = how == COLUMNS ? &projection->columns : &projection->rows;
    int block = (int)mx_max(layer->scheme.weights.block, layer->scheme.acts.block);
    const mx_expert_layout *experts = projection->module->layout;
    if (experts) {
        bool paired = how == ROWS && experts->gate == MXJIT_GATE_INTERLEAVED;
        return share_blocks(projection, paired ? 2 * block : block, rank, ranks, span);
    }
    MX_TRY(share(projection, how == COLUMNS ? "columns" : "rows", span->count, ranks));
    span->count /= ranks;
    span->first = rank * span->count;
    if (how == COLUMNS && span->count % block != 0)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT,
                       "each of %" PRId64 " ranks would hold %" PRId64
                       " columns of %s, which cuts a block of %d",
                       ranks, span->count, projection->leaf, block);
    return MXJIT_OK;
}
