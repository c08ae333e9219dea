#include "templates/gemm/x_loader.h"

#include "compiler/targets/nvidia.h"
#include "runtime/base/arithmetic.h"
#include "runtime/problem/groups.h"

enum { ROW_PIECES = MX_X_ROW_BYTES / MX_PIECE_BYTES };

static int element_bytes(const context *c) {
    return MX_X_ROW_BYTES / c->packing->chunk_k;
}

value x_offset(const context *c, value token, value k_byte) {
    int width = c->config->swizzle;
    value box = mul(quot(k_byte, width), c->config->tile_m * width);
    value in_box = add(mul(token, width), rem(k_byte, width));
    value flipped = band(shr(mul(token, width), 3), width - MX_PIECE_BYTES);
    return add(box, bxor(in_box, flipped));
}

static bool is_aligned(const context *c) {
    return !(c->blueprint->problem.flags & MXJIT_PROBLEM_UNALIGNED);
}

static value is_within_k(const context *c, value row_byte) {
    return within(row_byte, mx_operand_k(c->packing) * element_bytes(c),
                  (int64_t)c->config->tile_k * element_bytes(c));
}

static piece piece_of(const context *c, const tile *t, value chunk_index, value to, value token,
                      value k_byte) {
    value row_byte = add(mul(chunk_index, MX_X_ROW_BYTES), k_byte);
    value in_k = is_within_k(c, row_byte);
    value is_real = band(lt(token, t->x.tokens), in_k);
    value from = add(tile_x_row(c, t, least(token, sub(t->x.tokens, 1))), pick(in_k, row_byte, 0));
    return (piece){.to = add(to, x_offset(c, token, k_byte)),
                   .from = from,
                   .is_real = is_real,
                   .is_wanted = VALUE(true),
                   .is_unaligned = !is_aligned(c)};
}

static void copy_token(const context *c, const tile *t, value chunk_index, value to, value token,
                       value k_byte) {
    piece p = piece_of(c, t, chunk_index, to, token, k_byte);
    copy_piece(c, &p);
}

void x_copy_chunk(const context *c, const tile *t, value chunk_index, value to, value member,
                  int threads) {
    enum { WORTH_UNROLLING = 4 };
    int tile_m = c->config->tile_m;
    int rows_at_once = threads / ROW_PIECES;
    value first = quot(member, ROW_PIECES);
    value k_byte = mul(rem(member, ROW_PIECES), MX_PIECE_BYTES);
    if (is_aligned(c) && tile_m % rows_at_once == 0 && tile_m / rows_at_once <= WORTH_UNROLLING) {
        for (int row = 0; row < tile_m; row += rows_at_once)
            copy_token(c, t, chunk_index, to, add(first, row), k_byte);
    } else {
        FOR (c->ir, token, first, tile_m, rows_at_once)
            copy_token(c, t, chunk_index, to, token, k_byte);
    }
}

void x_start_chunk(const context *c, const tile *t, value chunk_index, value to,
                   register_staging *staged) {
    int tile_m = c->config->tile_m;
    int rows_at_once = c->blueprint->resources.threads / ROW_PIECES;
    value k_byte = mul(rem(c->thread, ROW_PIECES), MX_PIECE_BYTES);
    for (int row = 0; row < tile_m; row += rows_at_once) {
        value token = add(quot(c->thread, ROW_PIECES), row);
        piece p = piece_of(c, t, chunk_index, to, token, k_byte);
        if (row + rows_at_once > tile_m)
            p.is_wanted = lt(token, tile_m);
        copy_start(c, staged, &p);
    }
}

/* The swizzle repeats every 8 tokens, so groups differ by a constant. */
static value group_address(const context *c, value chunk, int group, value token, value k_byte) {
    return add(add(chunk, x_offset(c, token, k_byte)), group * c->mma->tokens * c->config->swizzle);
}

/* One read takes as many of a lane's elements as lie side by side. */
static void read_by_lane(const context *c, value chunk, int group, value operands[]) {
    const mx_fragment *fragment = &c->mma->x;
    int run = 1;
    while (run < fragment->elements && mx_fragment_offset(fragment, run).column == run)
        run *= 2;
    value token = mx_fragment_row(fragment, c->lane);
    value first_k = mx_fragment_column(fragment, c->lane);
    for (int i = 0; i < c->packing->chunk_k / c->mma->depth * fragment->elements; i += run) {
        int k = i / fragment->elements * c->mma->depth +
                mx_fragment_offset(fragment, i % fragment->elements).column;
        value k_byte = mul(add(first_k, k), element_bytes(c));
        load_many(group_address(c, chunk, group, token, k_byte), IR_I32, run * element_bytes(c) / 4,
                  &operands[i * element_bytes(c) / 4]);
    }
}

void x_read_group(const context *c, value chunk, int group, value operands[]) {
    enum { MATRIX_ROWS = 8, MATRICES = 4 };
    if (!c->isa->load_matrices) {
        read_by_lane(c, chunk, group, operands);
        return;
    }
    for (int first = 0; first < ROW_PIECES; first += MATRICES) {
        value token = rem(c->lane, MATRIX_ROWS);
        value k_byte = mul(add(quot(c->lane, MATRIX_ROWS), first), MX_PIECE_BYTES);
        c->isa->load_matrices(group_address(c, chunk, group, token, k_byte), &operands[first]);
    }
}

static void fill_unaligned(const x_loader *loader, const tile *t, const value chunk_indices[],
                           value stage, value barrier) {
    const context *c = loader->c;
    value member = sub(c->thread, (c->config->warps + 1) * c->isa->lanes);
    for (int i = 0; i < c->blueprint->step_chunks; i++)
        x_copy_chunk(c, t, chunk_indices[i], add(stage, i * c->blueprint->x_chunk_bytes), member,
                     loader->threads);
    nv_mbarrier_arrive(barrier);
}

/* The loader's warps take the tile's rows in turn, in groups of one swizzle period. Finding a row
 * may take a load, so each warp notes its rows' addresses once for the whole of K. */
enum { GROUP_ROWS = 8, ADDRESS_BYTES = 8 };

static value noted_address(const context *c, value token) {
    return add(add(shared_memory(c->ir), c->blueprint->producers.rows_offset),
               mul(token, ADDRESS_BYTES));
}

static value own_first_row(const context *c) {
    return mul(sub(c->warp, c->config->warps + 1), GROUP_ROWS);
}

static value own_row_in_group(const context *c) {
    return mul(quot(c->lane, ROW_PIECES), 2);
}

static void note_rows(const x_loader *loader, const tile *t) {
    const context *c = loader->c;
    int round_rows = c->blueprint->producers.x_warps * GROUP_ROWS;
    value first = add(own_first_row(c),
                      add(mul(quot(c->lane, GROUP_ROWS), round_rows), rem(c->lane, GROUP_ROWS)));
    value rows[MX_MAX_TILE_M / 32];
    int count = (int)mx_ceil_div(c->config->tile_m, loader->threads);
    for (int i = 0; i < count; i++)
        rows[i] = tile_x_row(c, t, least(add(first, i * loader->threads), sub(t->x.tokens, 1)));
    c->isa->sync_warp(c->ir);
    for (int i = 0; i < count; i++) {
        value token = add(first, i * loader->threads);
        IF (lt(token, c->config->tile_m))
            store(noted_address(c, token), reinterpret(rows[i], IR_I64));
    }
    c->isa->sync_warp(c->ir);
}

/* A lane has one piece of each chunk, in two neighbouring rows of each group. `tokens` count from
 * the group's first. */
static void gather_group(const context *c, const value rows[2], const value chunk_indices[],
                         value to, value tokens) {
    value k_byte = mul(rem(c->lane, ROW_PIECES), MX_PIECE_BYTES);
    for (int r = 0; r < 2; r++) {
        value token = add(own_row_in_group(c), r);
        value own = add(to, x_offset(c, token, k_byte));
        for (int i = 0; i < c->blueprint->step_chunks; i++) {
            value row_byte = add(mul(chunk_indices[i], MX_X_ROW_BYTES), k_byte);
            value in_k = is_within_k(c, row_byte);
            value from = add(reinterpret(rows[r], IR_GLOBAL), pick(in_k, row_byte, 0));
            IF (lt(token, tokens))
                c->isa->async_copy(add(own, i * c->blueprint->x_chunk_bytes), from, in_k);
        }
    }
}

/* An iteration takes about as long for one group as for several, since it waits for their
 * addresses. With one, the loader could not keep up with a tall tile's products. */
static void gather_rows(const x_loader *loader, const tile *t, const value chunk_indices[],
                        value stage, value barrier) {
    enum { TALL = 64, BATCH_GROUPS = 3 };
    const context *c = loader->c;
    int round_rows = c->blueprint->producers.x_warps * GROUP_ROWS;
    int batch = c->config->tile_m > TALL ? BATCH_GROUPS : 1;
    value tokens = c->isa->broadcast(t->x.tokens); /* ptxas must see that the lanes stay together */
    FOR (c->ir, top, own_first_row(c), tokens, batch * round_rows) {
        value rows[BATCH_GROUPS][2];
        for (int i = 0; i < batch; i++) {
            value group = add(top, i * round_rows);
            group = pick(lt(group, tokens), group, top);
            load_many(noted_address(c, add(group, own_row_in_group(c))), IR_I64, 2, rows[i]);
        }
        hold_memory_accesses(c->ir);
        value to = add(stage, mul(top, c->config->swizzle));
        for (int i = 0; i < batch; i++)
            gather_group(c, rows[i], chunk_indices, add(to, i * round_rows * c->config->swizzle),
                         sub(tokens, least(add(top, i * round_rows), tokens)));
    }
    nv_async_arrive(barrier);
}

static int x_rank(const context *c) {
    return mx_traits_of(c->blueprint->problem.op)->is_batched ? 3 : 2;
}

static void copy_by_tma(const x_loader *loader, const tile *t, value chunk_index, value to,
                        value barrier) {
    const context *c = loader->c;
    for (int k_byte = 0; k_byte < MX_X_ROW_BYTES; k_byte += c->config->swizzle) {
        value k = add(mul(chunk_index, c->packing->chunk_k), k_byte / element_bytes(c));
        nv_tensor_copy(add(to, k_byte * c->config->tile_m), loader->map, x_rank(c),
                       (value[]){k, t->x.first_token, t->x.group}, barrier, c->config->cluster_n);
    }
}

static void fill_by_tma(const x_loader *loader, const tile *t, const value chunk_indices[],
                        value stage, value barrier) {
    const context *c = loader->c;
    value tokens = on_device(placement_of(c)->most_tokens(c));
    nv_mbarrier_arrive_expecting(barrier, mul(tokens, c->blueprint->step_chunks * MX_X_ROW_BYTES));
    /* With TMA multicast the blocks take the chunks in turn, and each copy goes to all of them. */
    int blocks = c->config->cluster_n;
    for (int i = 0; i < c->blueprint->step_chunks; i++)
        IF (blocks > 1 ? eq(rem(chunk_indices[i], blocks), c->rank) : VALUE(true))
            copy_by_tma(loader, t, chunk_indices[i], add(stage, i * c->blueprint->x_chunk_bytes),
                        barrier);
}

x_loader x_loader_open(const context *c) {
    if (c->config->loader == MX_LOADER_THREADS)
        return (x_loader){.c = c,
                          .threads = c->blueprint->producers.x_warps * c->isa->lanes,
                          .needs_proxy_fence = true,
                          .begin_tile = is_aligned(c) ? note_rows : NULL,
                          .fill = is_aligned(c) ? gather_rows : fill_unaligned};

    ir_tensor x = {
        .rank = x_rank(c), .element_bytes = element_bytes(c), .swizzle_bytes = c->config->swizzle};
    x.address = launch_input(c->ir, MX_IN_X);
    x.extent[0] = ir_literal(mx_operand_k(c->packing));
    x.extent[1] = launch_input(c->ir, MX_IN_M);
    x.stride[1] = launch_input(c->ir, MX_IN_X_STRIDE);
    x.box[0] = ir_literal(c->config->swizzle / element_bytes(c));
    /* TMA's zero fill of a row that is out of bounds is far slower than reading a row. The rest of
     * the stage is left stale, and spoils only accumulators that nobody stores. */
    x.box[1] = placement_of(c)->most_tokens(c);
    if (x.rank == 3) {
        x.extent[2] = ir_literal(c->blueprint->problem.groups);
        x.stride[2] = launch_input(c->ir, MX_IN_X_GROUP_STRIDE);
        x.box[2] = ir_literal(1);
    }
    value map = tensor_parameter(c->ir, &x);
    IF (eq(c->thread, 0))
        nv_tensor_map_prefetch(map);
    return (x_loader){.c = c, .threads = 1, .map = map, .fill = fill_by_tma};
}
