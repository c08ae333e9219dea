#include "templates/sum_slots.h"

enum { SUM_BYTES = 4 };

int slot_bytes(const context *c) {
    return c->blueprint->thread_sums * c->isa->lanes * SUM_BYTES;
}

value own_place(const context *c, value slot) {
    return add(slot, mul(c->lane, MX_SUM_VECTOR * SUM_BYTES));
}

value vector_address(const context *c, value place, int first_sum) {
    return add(place, first_sum * c->isa->lanes * SUM_BYTES);
}

void get_vector(const variable sums[], value vector[MX_SUM_VECTOR]) {
    for (int i = 0; i < MX_SUM_VECTOR; i++)
        vector[i] = get(sums[i]);
}

void leave_sums(const context *c, value place, const variable sums[]) {
    for (int i = 0; i < c->blueprint->thread_sums; i += MX_SUM_VECTOR) {
        value vector[MX_SUM_VECTOR];
        get_vector(&sums[i], vector);
        store_many(vector_address(c, place, i), MX_SUM_VECTOR, vector);
    }
}

void add_left_sums(const context *c, value place, value counts, const variable sums[]) {
    for (int i = 0; i < c->blueprint->thread_sums; i += MX_SUM_VECTOR) {
        value theirs[MX_SUM_VECTOR];
        load_many(vector_address(c, place, i), IR_F32, MX_SUM_VECTOR, theirs);
        for (int j = 0; j < MX_SUM_VECTOR; j++) {
            value sum = get(sums[i + j]);
            set(sums[i + j], pick(counts, add(sum, theirs[j]), sum));
        }
    }
}
