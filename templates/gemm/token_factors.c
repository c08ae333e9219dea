#include "templates/gemm/token_factors.h"

void apply_token_factors(const context *c, const tile *t, const variable acc[]) {
    if (!(c->blueprint->problem.flags & MXJIT_PROBLEM_FP8))
        return;
    const mx_fragment *fragment = &c->mma->acc;
    int lane_tokens = fragment->elements / mx_fragment_rows(fragment);
    value first = token_factor_address(c, &t->x, mx_fragment_column(fragment, c->lane));
    for (int group = 0; group < c->blueprint->token_groups; group++) {
        /* The array has room to spare, so tokens past M read something, which is never stored. */
        value factors[MX_MAX_FRAGMENT];
        for (int i = 0; i < lane_tokens; i++)
            factors[i] = load(add(first, (group * c->mma->tokens + i) * 4), IR_F32);
        for (int strip = 0; strip < c->blueprint->warp_strips; strip++) {
            const variable *own =
                &acc[strip * c->blueprint->strip_accs + group * fragment->elements];
            for (int i = 0; i < fragment->elements; i++)
                set(own[i], mul(get(own[i]), factors[mx_fragment_offset(fragment, i).column]));
        }
    }
}
