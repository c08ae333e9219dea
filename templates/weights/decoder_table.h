/* The inverse of the table decoder, which works on whole blocks and not on a lane's chunk. */
#ifndef MX_TEMPLATES_WEIGHTS_DECODER_TABLE_H
#define MX_TEMPLATES_WEIGHTS_DECODER_TABLE_H

#include "templates/common/context.h"

enum { TABLE_BLOCK_WORDS = 4 };

/* Turns 32 codes, under a scale of that shifted level, into a word for each of the lanes that share
 * their row. Returns their scale byte. */
value table_encode_block(const context *c, value level, value words[]);

/* Where a word of a lane's chunk starts, as mx_pair_offset counts. */
mx_coordinate table_word_offset(const context *c, int word);

/* The four nibbles of one half of a word, each at the top of a byte. */
value nibble_tops(const context *c, value codes, int half);

#endif
