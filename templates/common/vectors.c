#include "templates/common/vectors.h"

static int elements_at_once(mxjit_type type, bool is_aligned) {
    return is_aligned ? 16 / type_bytes(type) : 1;
}

void vector_load(value row, value column, mxjit_type type, bool is_aligned, value elements[]) {
    value first = add(row, mul(column, type_bytes(type)));
    int count = elements_at_once(type, is_aligned);
    for (int i = 0; i < VECTOR_ELEMENTS; i += count)
        load_many(add(first, i * type_bytes(type)), float_type(type), count, &elements[i]);
    for (int i = 0; i < VECTOR_ELEMENTS; i++)
        elements[i] = convert(elements[i], IR_F32);
}

void vector_store(value row, value column, mxjit_type type, bool is_aligned,
                  const value elements[]) {
    value rounded[VECTOR_ELEMENTS];
    for (int i = 0; i < VECTOR_ELEMENTS; i++)
        rounded[i] = convert(elements[i], float_type(type));
    value first = add(row, mul(column, type_bytes(type)));
    int count = elements_at_once(type, is_aligned);
    for (int i = 0; i < VECTOR_ELEMENTS; i += count)
        store_many(add(first, i * type_bytes(type)), count, &rounded[i]);
}
