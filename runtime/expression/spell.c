/* The canonical text of an expression. Packs and records hold it, so it must never change. */
#include <float.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/base/c_locale.h"
#include "runtime/expression/expression.h"

typedef struct {
    const mx_expression_node *nodes;
    char *text;
    size_t length; /* that it would have, if there were room */
} writer;

static void put(writer *w, const char *part) {
    size_t bytes = strlen(part);
    if (w->length + bytes < MXJIT_EXPRESSION_BYTES)
        memcpy(w->text + w->length, part, bytes + 1);
    w->length += bytes;
}

static void put_number(writer *w, float number) {
    char text[32];
    for (int digits = FLT_DIG; digits <= FLT_DECIMAL_DIG; digits++) {
        (void)snprintf(text, sizeof text, "%.*g", digits, number);
        if ((float)strtod(text, NULL) == number)
            break;
    }
    put(w, text);
}

/* In parentheses, if it is an operator that binds less tightly than `least`. */
static void put_node(writer *w, int index, mx_precedence least) {
    const mx_expression_node *node = &w->nodes[index];
    const mx_operation_traits *op = &mx_operations[node->op];
    if (node->op == MX_OP_NUMBER) {
        put_number(w, (float)node->number);
    } else if (!op->precedence) {
        put(w, op->name);
        for (int i = 0; i < op->operands; i++) {
            put(w, i ? "," : "(");
            put_node(w, node->operands[i], MX_SUM);
        }
        put(w, op->operands ? ")" : "");
    } else {
        put(w, op->precedence < least ? "(" : "");
        if (op->operands == 2)
            put_node(w, node->operands[0], op->precedence + (node->op == MX_OP_POWER));
        put(w, op->name);
        put_node(w, node->operands[op->operands - 1], op->precedence + (op->operands == 2));
        put(w, op->precedence < least ? ")" : "");
    }
}

bool mx_expression_spell(const mx_expression *e, char text[MXJIT_EXPRESSION_BYTES]) {
    writer w = {.nodes = e->nodes, .text = memset(text, 0, MXJIT_EXPRESSION_BYTES)};
    locale_t host = mx_enter_c_locale();
    put_node(&w, e->root, MX_SUM);
    mx_leave_c_locale(host);
    return w.length < MXJIT_EXPRESSION_BYTES;
}
