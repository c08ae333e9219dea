#include "compiler/planning/bit_moves.h"

#include <limits.h>

/* Both halves of a word follow one pattern, so the search works modulo 16 bits. */
enum { HALF = 16, MAX_WORDS = 3 };

static uint16_t rotate_left(uint16_t bits, int by) {
    return (uint16_t)((uint32_t)bits << by | bits >> (HALF - by));
}

/* The move that fills most of `wanted` from bits still free. Among equals it takes no
 * rotation, or else the first from `preferred` on. */
static mx_bit_move widest_move(const uint16_t free_bits[], int words, uint16_t wanted,
                               int preferred) {
    mx_bit_move best = {0};
    for (int i = -1; i < HALF; i++) {
        int rotation = i < 0 ? 0 : (preferred + i) % HALF;
        for (int word = 0; word < words; word++) {
            uint32_t mask = rotate_left(free_bits[word], rotation) & wanted;
            if (__builtin_popcount(mask) > __builtin_popcount(best.mask))
                best = (mx_bit_move){.word = word, .rotation = rotation, .mask = mask};
        }
    }
    return best;
}

/* Fills the pairs greedily, and returns the instructions that it takes. */
static int fill_pairs(mx_bit_moves *found, uint16_t field, int preferred) {
    uint16_t free_bits[MAX_WORDS] = {UINT16_MAX, UINT16_MAX, UINT16_MAX};
    int cost = 0;
    for (int pair = 0; pair < found->pairs; pair++) {
        for (uint16_t wanted = field; wanted;) {
            mx_bit_move move = widest_move(free_bits, found->words, wanted, preferred);
            wanted ^= (uint16_t)move.mask;
            free_bits[move.word] ^= rotate_left((uint16_t)move.mask, HALF - move.rotation);
            move.pair = pair;
            move.mask |= move.mask << HALF;
            found->moves[found->count++] = move;
            cost += move.rotation ? 2 : 1;
        }
    }
    return cost;
}

/* As cheap as what the search finds, and it also suits templates/weights/decoder_narrow_fp4.c. */
static const mx_bit_moves fp4_in_bf16 = {
    .words = 1,
    .pairs = 4,
    .count = 5,
    .moves = {{.pair = 0, .rotation = 4, .mask = 0x81C081C0},
              {.pair = 1, .rotation = 6, .mask = 0x80C080C0},
              {.pair = 1, .rotation = 30, .mask = 0x01000100},
              {.pair = 2, .rotation = 0, .mask = 0x81C081C0},
              {.pair = 3, .rotation = 26, .mask = 0x81C081C0}},
};

mx_bit_moves mx_bit_moves_find(uint16_t field) {
    if (field == (uint16_t)fp4_in_bf16.moves[0].mask)
        return fp4_in_bf16;
    int bits = __builtin_popcount(field);
    int common = bits & -bits;
    mx_bit_moves best = {0};
    int best_cost = INT_MAX;
    for (int preferred = 1; preferred < HALF; preferred++) {
        mx_bit_moves tried = {.words = bits / common, .pairs = HALF / common};
        int cost = fill_pairs(&tried, field, preferred);
        if (cost < best_cost) {
            best = tried;
            best_cost = cost;
        }
    }
    return best;
}
