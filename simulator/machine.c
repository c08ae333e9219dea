/* Finding an instruction's model, and the models that every target shares. */
#include "simulator/machine.h"

#include <ctype.h>
#include <llvm-c/Core.h>
#include <math.h>
#include <string.h>

#include "simulator/access.h"

static void trap(mx_sim_thread *thread) {
    mx_sim_fault(thread, "it trapped");
}

static void set_bytes(mx_sim_thread *thread) {
    uint64_t bytes = thread->in[2].bits;
    if (bytes > 0)
        memset(mx_sim_generic(thread, thread->in[0].bits, bytes, 1, MX_SIM_WRITE),
               (uint8_t)thread->in[1].bits, bytes);
}

static void move_bytes(mx_sim_thread *thread) {
    uint64_t bytes = thread->in[2].bits;
    if (bytes == 0)
        return;
    const void *from = mx_sim_generic(thread, thread->in[1].bits, bytes, 1, MX_SIM_READ);
    memmove(mx_sim_generic(thread, thread->in[0].bits, bytes, 1, MX_SIM_WRITE), from, bytes);
}

static void pass_through(mx_sim_thread *thread) {
    for (int i = 0; i < thread->site->result_count; i++)
        thread->out[i] = thread->in[i];
}

static bool has_operand_for_each_result(const char *text, const mx_sim_site *site) {
    (void)text;
    return site->result_count <= site->operand_count;
}

/* A machine's own tables go first. */
static const mx_sim_model common_models[] = {
    {.pattern = "", .run = pass_through, .accepts = has_operand_for_each_result},
    {.pattern = "llvm.trap", .run = trap},
    {.pattern = "llvm.memset.*", .run = set_bytes},
    {.pattern = "llvm.memcpy.*", .run = move_bytes},
    {.pattern = "llvm.memmove.*", .run = move_bytes},
    {0},
};

static float flush_subnormal(float v) {
    return fpclassify(v) == FP_SUBNORMAL ? copysignf(0, v) : v;
}

/* The hardware's results may be a unit or two in the last place from these. */
void mx_sim_approximate(mx_sim_thread *thread) {
    float v = flush_subnormal(thread->in[0].real);
    int variant = thread->site->model->variant;
    float result = variant == MX_SIM_RECIPROCAL    ? 1 / v
                   : variant == MX_SIM_SQUARE_ROOT ? sqrtf(v)
                                                   : exp2f(v);
    thread->out[0].real = flush_subnormal(result);
}

void mx_sim_read_thread_index(mx_sim_thread *thread) {
    thread->out[0].bits = (uint64_t)thread->index;
}

void mx_sim_read_block_index(mx_sim_thread *thread) {
    thread->out[0].bits = (uint64_t)thread->block->index;
}

const char *mx_sim_attribute(LLVMValueRef kernel, const char *name) {
    LLVMAttributeRef attribute =
        LLVMGetStringAttributeAtIndex(kernel, LLVMAttributeFunctionIndex, name, strlen(name));
    unsigned length = 0;
    return attribute ? LLVMGetStringAttributeValue(attribute, &length) : "";
}

static const char *skip_spaces(const char *text) {
    while (isspace((unsigned char)*text))
        text++;
    return text;
}

bool mx_sim_matches(const char *pattern, const char *text) {
    for (;; pattern++, text++) {
        pattern = skip_spaces(pattern);
        text = skip_spaces(text);
        if (*pattern == '*')
            return true;
        if (*pattern != *text)
            return false;
        if (*pattern == '\0')
            return true;
    }
}

static const mx_sim_model *search(const mx_sim_model *table, const char *text,
                                  const mx_sim_site *site) {
    for (const mx_sim_model *model = table; model->pattern; model++)
        if (mx_sim_matches(model->pattern, text) && (!model->accepts || model->accepts(text, site)))
            return model;
    return NULL;
}

const mx_sim_model *mx_sim_find_model(const mx_sim_machine *machine, const char *text,
                                      const mx_sim_site *site) {
    const mx_sim_model *model = NULL;
    for (const mx_sim_model *const *table = machine->tables; *table && !model; table++)
        model = search(*table, text, site);
    return model ? model : search(common_models, text, site);
}
