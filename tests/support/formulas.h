/* Activations as formulas that share no code with the library's. */
#ifndef MX_TEST_FORMULAS_H
#define MX_TEST_FORMULAS_H

#include "tests/support/dice.h"

typedef long double real;

/* Every function of the language, and the named activations. */
extern const char *const formula_texts[];
extern const int formula_count;

/* `allowed` gets the error that the manual allows a kernel. */
real formula_value(int function, real g, real u, real *allowed);

/* Where activations bend, or of any ordinary size. */
float draw_operand(dice *d);

typedef struct {
    const char *text;
    int binds; /* 1 for a sum, 2 for a product, 3 for the rest */
    real value;
} term;

/* A random expression; the same dice give the same text. A tame one has no poles and no NaN. */
term draw_term(dice *d, int depth, bool is_tame, real g, real u);

#endif
