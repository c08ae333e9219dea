/* Neighbouring elements of a row of plain floats, moved together and held as f32. */
#ifndef MX_TEMPLATES_COMMON_VECTORS_H
#define MX_TEMPLATES_COMMON_VECTORS_H

#include "templates/common/context.h"

enum { VECTOR_ELEMENTS = 8 };

/* `column` is a multiple of VECTOR_ELEMENTS. An aligned row starts on 16 bytes. */
void vector_load(value row, value column, mxjit_type type, bool is_aligned, value elements[]);
void vector_store(value row, value column, mxjit_type type, bool is_aligned,
                  const value elements[]);

#endif
