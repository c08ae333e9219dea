/* The decoder from 4-bit codes to 8-bit operands, which no instruction can multiply.
 *
 * A block's scale is added to the exponents in a table of the eight magnitudes, and one byte
 * permutation looks up four codes. A word of codes makes two operands of the same row and block:
 * its low nibbles have the first's magnitudes and its high nibbles the second's, while the top bits
 * of its nibbles have the signs of the second and the first in turn.
 *
 * A block whose scale lies below the window is rounded anew to the lowest scale within it. */
#include <math.h>

#include "templates/weights/decoder.h"

enum { MAGNITUDES = 8, SIGN = 8, BYTES = 4, OPERAND_PAIRS = 2 };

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

static int slot_of(const context *c, int word) {
    int pair = operand_of(c, word, 0) * OPERAND_PAIRS;
    return mx_scale_slot(c->packing, mx_pair_offset(c->packing, pair));
}

static void encode(const context *c, const plain_chunk *plain, chunk *packed, value scale_bytes[]) {
    const mx_packing *p = c->packing;
    for (int word = 0; word < p->code_words; word++) {
        value replacements = replacement_codes(c, plain->scales[slot_of(c, word)].level);
        value bits = VALUE(0);
        for (int nibble = 0; nibble < 2 * BYTES; nibble++) {
            int which = nibble / BYTES;
            int byte = nibble % BYTES;
            value pair = plain->pairs[operand_of(c, word, which) * OPERAND_PAIRS + byte / 2];
            value code = shr(pair, byte % 2 * 16);
            value magnitude = band(shr(replacements, shl(band(code, SIGN - 1), 2)), SIGN - 1);
            bits = bor(shl(magnitude, 4 * nibble), bits);
            bits = bor(shl(band(code, SIGN), 8 * byte + (which ? 0 : 4)), bits);
        }
        packed->codes[word] = bits;
    }
    for (int slot = 0; slot < p->scale_slots; slot++) {
        value level = scale_nearest_in_window(c, plain->scales[slot].level);
        scale_bytes[slot] =
            shl(sub(level, LEVEL_OF_ONE + p->window.lowest), p->compute->mantissa_bits);
    }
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
    const uint32_t signs = 0x80808080;
    for (int word = 0; word < c->packing->code_words; word++) {
        value raise = chunk_scale_byte(c, packed, slot_of(c, word));
        value low = table_half(c, raise, 0);
        value high = table_half(c, raise, BYTES);
        value codes = packed->codes[word];
        value magnitudes = band(codes, 0x77777777);
        for (int which = 0; which < 2; which++) {
            value found = c->isa->look_up_bytes(low, high, shr(magnitudes, 16 * which));
            operands[operand_of(c, word, which)] = bor(found, band(shl(codes, 4 * which), signs));
        }
    }
}

const decoder decoder_table = {.encode = encode, .decode = decode};
