/* A slot in memory for a warp's accumulators, through which it hands them to another warp. They lie
 * vector by vector, with the lanes' vectors side by side. */
#ifndef MX_TEMPLATES_GEMM_PARTIALS_H
#define MX_TEMPLATES_GEMM_PARTIALS_H

#include "templates/common/context.h"

enum { MX_ACC_VECTOR = 4 };

int slot_bytes(const context *c);

/* The lane's place in the slot at this address. The functions below take such a place. */
value own_place(const context *c, value slot);

value vector_address(const context *c, value place, int first_acc);
void get_vector(const variable acc[], value vector[MX_ACC_VECTOR]);

void store_partials(const context *c, value place, const variable acc[]);
void add_partials(const context *c, value place, value counts, const variable acc[]);

#endif
