/* The MoE layer's row in the table of ops. */
#ifndef MX_COMPILER_DRIVER_MOE_H
#define MX_COMPILER_DRIVER_MOE_H

#include "compiler/driver/chain.h"

void mx_add_moe_repack(mx_chain *chain);
void mx_add_moe_unpack(mx_chain *chain);
void mx_add_moe_layer(mx_chain *chain, const mx_config configs[]);

#endif
