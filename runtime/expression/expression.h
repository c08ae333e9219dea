/* Expressions in `gate` and `up`, as graphs. docs/activations.md has the language. */
#ifndef MX_RUNTIME_EXPRESSION_EXPRESSION_H
#define MX_RUNTIME_EXPRESSION_EXPRESSION_H

#include <stdbool.h>

#include "mxjit.h"

enum { MX_MAX_EXPRESSION_NODES = 256, MX_MAX_NESTING = 32, MX_MAX_POWER = 16, MX_MAX_ARITY = 3 };

/* Packs hold spelt expressions, whose operands are in this order. So add only at the end of each
 * part. */
typedef enum {
    /* What kernels and the reference evaluate. */
    MX_OP_GATE,
    MX_OP_UP,
    MX_OP_NUMBER,
    MX_OP_ADD,
    MX_OP_SUBTRACT,
    MX_OP_MULTIPLY,
    MX_OP_MULTIPLY_ADD,
    MX_OP_DIVIDE,
    MX_OP_MIN,
    MX_OP_MAX,
    MX_OP_ABS,
    MX_OP_SQRT,
    MX_OP_EXP,
    MX_OP_SIGMOID,
    MX_OP_TANH,
    MX_OP_ERF,
    MX_OP_NORMAL_CDF,
    MX_OP_SOFTPLUS,
    /* What expanding replaces with those. */
    MX_OP_NEGATE,
    MX_OP_POWER,
    MX_OP_CLAMP,
    MX_OP_RELU,
    MX_OP_RELU2,
    MX_OP_SILU,
    MX_OP_GELU,
    MX_OP_GELU_TANH,
    MX_OP_SQUARE,
    MX_OPERATION_COUNT,
} mx_operation;

typedef enum { MX_SUM = 1, MX_PRODUCT, MX_SIGNED, MX_RAISED } mx_precedence;

typedef struct {
    const char *name;
    int operands;
    mx_precedence precedence; /* of an operator; 0 for a function */
    bool commutes;
    const char *definition; /* in its operands, which are a, b and c */
} mx_operation_traits;

extern const mx_operation_traits mx_operations[MX_OPERATION_COUNT];

/* In fp64. The operation has no definition, and at least one operand. */
double mx_operate(mx_operation op, const double operands[MX_MAX_ARITY]);

typedef struct {
    mx_operation op;
    int operands[MX_MAX_ARITY]; /* earlier nodes */
    double number;
    int height;
    bool reads_up;
} mx_expression_node;

/* No two nodes are equal, so two expressions in one graph are equal if their roots are. */
typedef struct mx_expression {
    bool expands; /* keeps to the operations that kernels evaluate */
    int count;
    int root;
    mx_expression_node nodes[MX_MAX_EXPRESSION_NODES];
} mx_expression;

/* These return a node, or -1 if the graph is full or an operand is -1. Operations on numbers give a
 * number, and operands that commute are put in order. */
int mx_expression_number(mx_expression *e, double number);
int mx_expression_apply(mx_expression *e, mx_operation op, const int operands[MX_MAX_ARITY]);

/* Adds the text's nodes to the graph, and makes the last one its root. `arguments` may be NULL, or
 * else they are what the text calls a and b. A mistake is reported with its position. */
mxjit_status mx_expression_parse(mx_expression *e, const char *text, const double arguments[2]);

/* Of a graph that does not expand: no spaces, no needless parentheses, and numbers as the shortest
 * texts of their f32 values. False if that does not fit. */
bool mx_expression_spell(const mx_expression *e, char text[MXJIT_EXPRESSION_BYTES]);

#endif
