#include "templates/gemm/copy.h"

void copy_start(const context *c, register_staging *staged, const piece *p) {
    if (c->isa->async_copy && !p->is_unaligned) {
        IF (p->is_wanted)
            c->isa->async_copy(p->to, p->from, p->is_real);
        return;
    }
    value *words = staged->words[staged->count];
    staged->pieces[staged->count++] = *p;
    if (p->is_unaligned)
        for (int i = 0; i < MX_PIECE_WORDS; i++)
            words[i] = load_unaligned_pair(add(p->from, 4 * i));
    else
        load_many(p->from, IR_I32, MX_PIECE_WORDS, words);
}

void copy_deliver(register_staging *staged) {
    for (int i = 0; i < staged->count; i++) {
        const piece *p = &staged->pieces[i];
        value *words = staged->words[i];
        for (int j = 0; j < MX_PIECE_WORDS; j++)
            words[j] = pick(p->is_real, words[j], 0);
        IF (p->is_wanted)
            store_many(p->to, MX_PIECE_WORDS, words);
    }
    staged->count = 0;
}

void copy_piece(const context *c, const piece *p) {
    register_staging staged = {0};
    copy_start(c, &staged, p);
    copy_deliver(&staged);
}

void copies_commit(const context *c) {
    if (c->isa->async_copy)
        c->isa->async_commit(c->ir);
}

void copies_await(const context *c, int pending) {
    if (c->isa->async_copy)
        c->isa->async_wait(c->ir, pending);
}
