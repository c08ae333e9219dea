/* The table of a problem's fields, and the two texts that follow from it.
 *
 * A description is for cache keys and messages: gemm weights=mxfp4 block=32 x=bf16 ...
 * A line is for manifests, packs and records: gemm { weights = "mxfp4", n = 4096, k = 4096 }
 * Packs are indexed by lines, so a problem's must never change. It names only the fields that make
 * a difference, and so stays the same when problems gain a field. */
#ifndef MX_RUNTIME_PROBLEM_FIELDS_H
#define MX_RUNTIME_PROBLEM_FIELDS_H

#include <stdbool.h>

#include "mxjit.h"

enum { MX_PROBLEM_TEXT_BYTES = 512, MX_PROBLEM_LINE_BYTES = 640, MX_MOST_CHOICES = 256 };

typedef enum {
    MX_FIELD_INT32,
    MX_FIELD_INT64,
    MX_FIELD_FLOAT,
    MX_FIELD_CHOICE,
    MX_FIELD_FLAG,
} mx_field_kind;

typedef struct {
    const char *name;
    mx_field_kind kind;
    size_t offset;
    const char *(*choice)(int value); /* NULL for a value that is none */
    uint32_t flag;
} mx_problem_field;

/* Every field but `size` and `op`, and every flag. Ends with a NULL name. */
extern const mx_problem_field mx_problem_fields[];

/* A double holds every value that resolves. Setting takes one that the field can hold. */
double mx_field_get(const mx_problem_field *field, const mxjit_problem *problem);
void mx_field_set(const mx_problem_field *field, mxjit_problem *problem, double value);

/* The bits that have a row, in the word of flags at this offset. */
uint32_t mx_known_flags(size_t offset);

/* Names every field that is not zero, but for the range of M. Choices must be valid. */
void mx_problem_describe(const mxjit_problem *problem, char text[MX_PROBLEM_TEXT_BYTES]);

/* Spells out a resolved problem. Fails only if the table of fields is incomplete. */
mxjit_status mx_problem_line(const mxjit_problem *problem, char line[MX_PROBLEM_LINE_BYTES]);

/* The same, without the range of M. */
mxjit_status mx_problem_identity(const mxjit_problem *problem, char line[MX_PROBLEM_LINE_BYTES]);

#endif
