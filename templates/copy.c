#include "templates/copy.h"

static void load_unaligned(value from, value words[]) {
    for (int i = 0; i < MX_PIECE_WORDS; i++) {
        value low = convert(load(add(from, 4 * i), IR_I16), IR_I32);
        value high = convert(load(add(from, 4 * i + 2), IR_I16), IR_I32);
        words[i] = bor(low, shl(high, 16));
    }
}

void copy_start(const context *c, courier *carrier, const piece *p) {
    if (c->isa->async_copy && !p->is_unaligned) {
        IF (p->is_wanted)
            c->isa->async_copy(p->to, p->from, p->is_real);
        return;
    }
    value *words = carrier->words[carrier->count];
    carrier->pieces[carrier->count++] = *p;
    if (p->is_unaligned)
        load_unaligned(p->from, words);
    else
        load_many(p->from, IR_I32, MX_PIECE_WORDS, words);
}

void copy_deliver(courier *carrier) {
    for (int i = 0; i < carrier->count; i++) {
        const piece *p = &carrier->pieces[i];
        value *words = carrier->words[i];
        for (int j = 0; j < MX_PIECE_WORDS; j++)
            words[j] = pick(p->is_real, words[j], 0);
        IF (p->is_wanted)
            store_many(p->to, MX_PIECE_WORDS, words);
    }
    carrier->count = 0;
}

void copy_piece(const context *c, const piece *p) {
    courier carrier = {0};
    copy_start(c, &carrier, p);
    copy_deliver(&carrier);
}

void copies_commit(const context *c) {
    if (c->isa->async_copy)
        c->isa->async_commit(c->ir);
}

void copies_await(const context *c, int pending) {
    if (c->isa->async_copy)
        c->isa->async_wait(c->ir, pending);
}
