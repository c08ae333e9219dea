#include "templates/gemm/partials.h"

enum { ACC_BYTES = 4 };

int slot_bytes(const context *c) {
    return c->blueprint->thread_accs * c->isa->lanes * ACC_BYTES;
}

value own_place(const context *c, value slot) {
    return add(slot, mul(c->lane, MX_ACC_VECTOR * ACC_BYTES));
}

value vector_address(const context *c, value place, int first_acc) {
    return add(place, first_acc * c->isa->lanes * ACC_BYTES);
}

void get_vector(const variable acc[], value vector[MX_ACC_VECTOR]) {
    for (int i = 0; i < MX_ACC_VECTOR; i++)
        vector[i] = get(acc[i]);
}

void store_partials(const context *c, value place, const variable acc[]) {
    for (int i = 0; i < c->blueprint->thread_accs; i += MX_ACC_VECTOR) {
        value vector[MX_ACC_VECTOR];
        get_vector(&acc[i], vector);
        store_many(vector_address(c, place, i), MX_ACC_VECTOR, vector);
    }
}

void add_partials(const context *c, value place, value counts, const variable acc[]) {
    for (int i = 0; i < c->blueprint->thread_accs; i += MX_ACC_VECTOR) {
        value theirs[MX_ACC_VECTOR];
        load_many(vector_address(c, place, i), IR_F32, MX_ACC_VECTOR, theirs);
        for (int j = 0; j < MX_ACC_VECTOR; j++) {
            value sum = get(acc[i + j]);
            set(acc[i + j], pick(counts, add(sum, theirs[j]), sum));
        }
    }
}
