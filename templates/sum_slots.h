/* A slot in memory for a warp's sums, through which it hands them to another warp. They lie vector
 * by vector, with the lanes' vectors side by side. */
#ifndef MX_SUM_SLOTS_H
#define MX_SUM_SLOTS_H

#include "templates/context.h"

enum { MX_SUM_VECTOR = 4 };

int slot_bytes(const context *c);

/* The lane's place in the slot at this address. The functions below take such a place. */
value own_place(const context *c, value slot);

value vector_address(const context *c, value place, int first_sum);
void get_vector(const variable sums[], value vector[MX_SUM_VECTOR]);

void leave_sums(const context *c, value place, const variable sums[]);
void add_left_sums(const context *c, value place, value counts, const variable sums[]);

#endif
