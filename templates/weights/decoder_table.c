/* The decoder from 4-bit codes to 8-bit operands, which no instruction can multiply.
 *
 * A block's scale is added to the exponents in a table of the eight magnitudes, and one byte
 * permutation looks up four codes. A word of codes makes two operands of the same row and block:
 * its low nibbles have the first's magnitudes and its high nibbles the second's, while the top bits
 * of its nibbles have the signs of the second and the first in turn.
 *
 * A block whose scale lies below the window is rounded anew to the lowest scale within it. */
#include "templates/weights/decoder_table.h"

#include <math.h>
#include <string.h>

#include "templates/weights/decoder.h"

enum { MAGNITUDES = 8, SIGN = 8, BYTES = 4, OPERAND_PAIRS = 2 };

static const uint32_t all_magnitudes = 0x77777777, all_signs = 0x80808080;

static double magnitude_of(const mx_encoding *element, int code) {
    int field = code >> element->mantissa_bits;
    int significand = code - ((field ? field - 1 : 0) << element->mantissa_bits);
    return ldexp(significand, mx_smallest_exponent(element) + (field ? field - 1 : 0));
}

/* A nibble for each magnitude: the code nearest to it once it is halved so many times. */
static uint32_t halved_codes(const mx_encoding *element, int halvings) {
    uint32_t nibbles = 0;
    for (int code = 0; code < MAGNITUDES; code++) {
        double wanted = ldexp(magnitude_of(element, code), -halvings);
        int nearest = 0;
        for (int other = 1; other < MAGNITUDES; other++) {
            double gain = fabs(magnitude_of(element, nearest) - wanted) -
                          fabs(magnitude_of(element, other) - wanted);
            if (gain > 0 || (gain == 0 && other % 2 == 0))
                nearest = other;
        }
        nibbles |= (uint32_t)nearest << 4 * code;
    }
    return nibbles;
}

static value replacement_codes(const context *c, value level) {
    int lowest = LEVEL_OF_ONE + c->packing->window.lowest;
    value nibbles = VALUE(0);
    for (int halvings = 0; halved_codes(c->packing->element, halvings); halvings++) {
        value applies = halvings ? eq(level, lowest - halvings) : le(lowest, level);
        nibbles = pick(applies, halved_codes(c->packing->element, halvings), nibbles);
    }
    return nibbles;
}

/* The first or second operand that a word of codes makes. An instruction's operands alternate
 * between the lane's rows. */
static int operand_of(const context *c, int word, int which) {
    int rows = c->packing->lane_rows;
    return word / rows * 2 * rows + word % rows + which * rows;
}

mx_coordinate table_word_offset(const context *c, int word) {
    return mx_pair_offset(c->packing, operand_of(c, word, 0) * OPERAND_PAIRS);
}

value nibble_tops(const context *c, value codes, int half) {
    value selector = ir_constant(c->ir, IR_I32, half ? 0x7362 : 0x5140);
    return c->isa->look_up_bytes(shl(codes, 4), codes, selector);
}

static void round_to_window(const context *c, value level, value words[]) {
    variable rounded[TABLE_BLOCK_WORDS];
    value any = VALUE(0);
    for (int i = 0; i < TABLE_BLOCK_WORDS; i++) {
        rounded[i] = declare(words[i]);
        any = bor(words[i], any);
    }
    value is_low = lt(level, LEVEL_OF_ONE + c->packing->window.lowest);
    IF (band(is_low, ne(band(any, all_magnitudes), 0))) {
        value replacements = replacement_codes(c, level);
        for (int i = 0; i < TABLE_BLOCK_WORDS; i++) {
            value bits = band(words[i], ~all_magnitudes);
            for (int nibble = 0; nibble < 2 * BYTES; nibble++) {
                value code = band(shr(words[i], 4 * nibble), SIGN - 1);
                bits = bor(shl(band(shr(replacements, shl(code, 2)), SIGN - 1), 4 * nibble), bits);
            }
            set(rounded[i], bits);
        }
    }
    for (int i = 0; i < TABLE_BLOCK_WORDS; i++)
        words[i] = get(rounded[i]);
}

/* A lane has four codes of each half of a block. */
value table_encode_block(const context *c, value level, value words[]) {
    round_to_window(c, level, words);
    value lanes[TABLE_BLOCK_WORDS];
    for (int i = 0; i < TABLE_BLOCK_WORDS; i++) {
        value selector = ir_constant(c->ir, IR_I32, i % 2 ? 0x7632 : 0x5410);
        value codes = c->isa->look_up_bytes(words[i / 2], words[2 + i / 2], selector);
        value first = band(nibble_tops(c, codes, 0), all_signs);
        value second = band(nibble_tops(c, codes, 1), all_signs);
        lanes[i] = bor(bor(band(codes, all_magnitudes), first), shr(second, 4));
    }
    memcpy(words, lanes, sizeof lanes);
    value raise = sub(scale_nearest_in_window(c, level), LEVEL_OF_ONE + c->packing->window.lowest);
    return shl(raise, c->packing->compute->mantissa_bits);
}

/* Four entries of the table, from `first` on, for a scale `raise` above the window's lowest. */
static value table_half(const context *c, value raise, int first) {
    const mx_packing *p = c->packing;
    uint32_t entries = 0;
    uint32_t ones = 0;
    for (int code = first ? first : 1; code < first + BYTES; code++) {
        int exponent = 0;
        double fraction = 2 * frexp(magnitude_of(p->element, code), &exponent) - 1;
        int field = exponent - 1 + p->window.lowest + p->compute->bias;
        entries |= (uint32_t)ldexp(field + fraction, p->compute->mantissa_bits) << code % BYTES * 8;
        ones |= 1U << code % BYTES * 8;
    }
    return add(mul(raise, ones), entries);
}

static void decode(const context *c, const chunk *packed, value operands[]) {
    for (int word = 0; word < c->packing->code_words; word++) {
        value raise =
            chunk_scale_byte(c, packed, mx_scale_slot(c->packing, table_word_offset(c, word)));
        value low = table_half(c, raise, 0);
        value high = table_half(c, raise, BYTES);
        value codes = packed->codes[word];
        value magnitudes = band(codes, all_magnitudes);
        for (int which = 0; which < 2; which++) {
            value found = c->isa->look_up_bytes(low, high, shr(magnitudes, 16 * which));
            operands[operand_of(c, word, which)] =
                bor(found, band(shl(codes, 4 * which), all_signs));
        }
    }
}

const decoder decoder_table = {.decode = decode};
