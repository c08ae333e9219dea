/* A thread's own copies from global to shared memory, a piece at a time.
 *
 * They are asynchronous (cp.async) where the hardware allows. The rest are staged in registers
 * while they load, so that other work can come between. */
#ifndef MX_TEMPLATES_GEMM_COPY_H
#define MX_TEMPLATES_GEMM_COPY_H

#include "templates/common/context.h"

typedef struct {
    value to;
    value from;        /* readable, whatever the flags say */
    value is_real;     /* or else zeros arrive */
    value is_wanted;   /* or else nothing does */
    bool is_unaligned; /* `from` is a multiple of 2, and no more */
} piece;

typedef struct {
    int count;
    piece pieces[MX_MAX_THREAD_PIECES];
    value words[MX_MAX_THREAD_PIECES][MX_PIECE_WORDS];
} register_staging;

/* Start and delivery belong to one scope. What is asynchronous is still under way after both. */
void copy_start(const context *c, register_staging *staged, const piece *p);
void copy_deliver(register_staging *staged);

/* Both at once. */
void copy_piece(const context *c, const piece *p);

/* Closes the thread's group of copies; waits until at most `pending` groups are under way. */
void copies_commit(const context *c);
void copies_await(const context *c, int pending);

#endif
