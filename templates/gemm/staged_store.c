#include "templates/gemm/staged_store.h"

#include "compiler/targets/nvidia.h"
#include "runtime/base/arithmetic.h"

/* A warpgroup's part of a tile of y. */
typedef struct {
    const context *c;
    const tile *t;
    value warpgroup;
    value first_byte; /* within a row of y */
    value is_aligned;
} part;

static value buffer_of(const part *p, int round) {
    const mx_blueprint *b = p->c->blueprint;
    value index = add(mul(p->warpgroup, 2), round % 2);
    return add(add(shared_memory(p->c->ir), b->staged.offset),
               mul(index, b->staged.tokens * b->staged.pitch));
}

static void fill_buffer(const part *p, value buffer, int first_token, int tokens,
                        const strip_terms terms[], const variable acc[]) {
    const context *c = p->c;
    int pitch = c->blueprint->staged.pitch;
    int elements = c->mma->acc.elements;
    value own_row = add(buffer, mul(mx_fragment_column(&c->mma->acc, c->lane), pitch));
    for (int strip = 0; strip < c->blueprint->warp_strips; strip++) {
        const variable *own =
            &acc[strip * c->blueprint->strip_accs + first_token / c->mma->tokens * elements];
        value values[MX_MAX_ACCS];
        for (int i = 0; i < tokens / c->mma->tokens * elements; i++)
            values[i] = get(own[i]);
        value byte = mul(epilogue_column(c, &terms[strip]), type_bytes(c->blueprint->problem.y));
        destination to = {add(own_row, sub(byte, p->first_byte)), VALUE(pitch), VALUE(tokens)};
        epilogue_write(c, &terms[strip], &to, tokens / c->mma->tokens, values);
    }
}

/* A caller's rows of y need only be aligned to two elements. A MoE layer's are in the workspace. */
static value has_aligned_rows(const context *c, const tile *t) {
    if (c->blueprint->problem.op == MXJIT_MOE)
        return VALUE(true);
    value first = reinterpret(tile_y_row(c, t, VALUE(0)), IR_I64);
    return eq(rem(bor(first, argument(c, MX_IN_Y_STRIDE, IR_I64)), MX_PIECE_BYTES), 0);
}

static void store_piece(const part *p, value address, const value words[]) {
    IF (p->is_aligned)
        store_many(address, MX_PIECE_WORDS, words);
    IF (negate(p->is_aligned))
        for (int i = 0; i < MX_PIECE_WORDS; i++)
            store(add(address, 4 * i), words[i]);
}

static void empty_buffer(const part *p, value buffer, int first_token, int tokens) {
    const context *c = p->c;
    const mx_blueprint *b = c->blueprint;
    int threads = MX_WARPGROUP_WARPS * c->isa->lanes;
    int row_pieces = b->staged.row_bytes / MX_PIECE_BYTES;
    int tile_bytes = b->staged.row_bytes * b->specialized.slice_warps / MX_WARPGROUP_WARPS *
                     c->config->cluster_n;
    for (int first = 0; first < tokens * row_pieces; first += threads) {
        value index = add(rem(c->thread, threads), first);
        value row = least(quot(index, row_pieces), tokens - 1);
        value byte = mul(rem(index, row_pieces), MX_PIECE_BYTES);
        value words[MX_PIECE_WORDS];
        load_many(add(add(buffer, mul(row, b->staged.pitch)), byte), IR_I32, MX_PIECE_WORDS, words);
        value token = add(row, first_token);
        value y_byte = add(p->first_byte, byte);
        value exists = band(lt(token, p->t->x.tokens), within(index, tokens * row_pieces, threads));
        IF (band(exists, within(y_byte, b->problem.n * type_bytes(b->problem.y), tile_bytes)))
            store_piece(p, add(tile_y_row(c, p->t, token), y_byte), words);
    }
}

void staged_store(const context *c, const tile *t, const strip_terms terms[],
                  const variable acc[]) {
    const mx_blueprint *b = c->blueprint;
    int warpgroup_strips = MX_WARPGROUP_WARPS * b->warp_strips;
    part p = {.c = c, .t = t, .warpgroup = quot(c->warp, MX_WARPGROUP_WARPS)};
    p.first_byte =
        mul(add(quot(t->first_strip, warpgroup_strips), p.warpgroup), b->staged.row_bytes);
    p.is_aligned = has_aligned_rows(c, t);
    for (int first = 0; first < c->config->tile_m; first += b->staged.tokens) {
        IF (first ? lt(first, t->x.tokens) : VALUE(true)) {
            value buffer = buffer_of(&p, first / b->staged.tokens);
            int tokens = (int)mx_min(b->staged.tokens, c->config->tile_m - first);
            fill_buffer(&p, buffer, first, tokens, terms, acc);
            nv_sync_warpgroup(p.warpgroup);
            empty_buffer(&p, buffer, first, tokens);
        }
    }
    nv_sync_warpgroup(p.warpgroup); /* frees the buffers, and puts the exact path's stores last */
}
