/* What a call holds, and making it on a device. */
#include "cli/run/call.h"

#include <stdlib.h>
#include <string.h>

#include "cli/common/device.h"
#include "runtime/base/arithmetic.h"

mxjit_operand *cli_find_operand(mxjit_operand *operands, const char *name) {
    while (operands->name && strcmp(operands->name, name) != 0)
        operands++;
    return operands->name ? operands : NULL;
}

void *cli_call_allocate(cli_call *call, mxjit_operand *operand) {
    return operand->data = call->owned[call->owned_count++] = cli_allocate(operand->bytes, 1);
}

void cli_call_generate(cli_call *call, int64_t seed) {
    cli_must(mxjit_problem_operands(&call->problem, call->m, call->operands));
    for (mxjit_operand *operand = call->operands; operand->name; operand++)
        cli_call_allocate(call, operand);
    cli_must(mxjit_host_random(&call->problem, call->operands, (uint64_t)seed));
}

/* Returns the device memory that holds the weights, and with a checkpoint their terms. */
static void *load_weights(const cli_call *call, mxjit_device *device, const mxjit_plan *plan,
                          mxjit_operand *there, mxjit_weights *weights) {
    if (!call->checkpoint) {
        void *packed;
        size_t bytes = mxjit_packed_bytes(plan);
        cli_must(mxjit_alloc(device, bytes, &packed));
        cli_must(mxjit_repack_operands(plan, there, NULL, packed, bytes, weights));
        return packed;
    }
    mxjit_layer layer = {.size = sizeof layer};
    cli_must(mxjit_checkpoint_load(call->checkpoint, call->layer, plan, &layer));
    const struct {
        const char *name;
        const void *data;
    } terms[] = {{"global_scale", layer.terms.global_scale},
                 {"bias", layer.terms.bias},
                 {"x_global_scale", layer.terms.x_global_scale},
                 {"w2_global_scale", layer.w2_terms.global_scale},
                 {"w2_bias", layer.w2_terms.bias},
                 {"w2_x_global_scale", layer.w2_terms.x_global_scale}};
    for (int i = 0; i < MX_COUNT(terms); i++)
        if (terms[i].data)
            cli_find_operand(there, terms[i].name)->data = (void *)terms[i].data;
    *weights = layer.weights;
    return layer.memory;
}

void cli_call_compute(cli_call *call, mxjit_device *device, const mxjit_plan *plan) {
    mxjit_operand *y = cli_find_operand(call->operands, "y");
    /* NaN, so that no check passes what was never written. */
    memset(y->data ? y->data : cli_call_allocate(call, y), 0xFF, y->bytes);

    mxjit_operand there[MXJIT_MAX_OPERANDS] = {0};
    for (int i = 0; call->operands[i].name; i++) {
        there[i] = call->operands[i];
        there[i].data = cli_upload(device, there[i].data, there[i].bytes);
    }
    mxjit_launch_args args = {.size = sizeof args,
                              .workspace_bytes = mxjit_workspace_bytes(plan, call->m)};
    void *weights = load_weights(call, device, plan, there, &args.weights);
    if (args.workspace_bytes > 0)
        cli_must(mxjit_alloc(device, args.workspace_bytes, &args.workspace));
    cli_must(mxjit_launch(plan, there, &args));
    cli_must(mxjit_synchronize(device, NULL));
    if (y->bytes > 0)
        cli_must(mxjit_download(device, y->data, there[y - call->operands].data, y->bytes));

    for (int i = 0; call->operands[i].name; i++)
        if (call->operands[i].data)
            mxjit_free(device, there[i].data);
    mxjit_free(device, args.workspace);
    mxjit_free(device, weights);
}

void cli_call_free(cli_call *call) {
    for (int i = 0; i < call->owned_count; i++)
        free(call->owned[i]);
    mxjit_checkpoint_close(call->checkpoint);
    mxjit_safetensors_close(call->input.file);
}
