/* The Lua host: runs a schedule, which picks a configuration for each range of M. */
#ifndef MX_SCHEDULE_H
#define MX_SCHEDULE_H

#include "compiler/config.h"
#include "runtime/jit.h"

typedef struct {
    int64_t min_m;
    int64_t max_m;
    mx_config config;
} mx_choice;

typedef struct {
    int count;
    mx_choice choices[MX_MAX_ROUTES];
} mx_selection;

/* The choices are legal, rise in M, and cover exactly the problem's range. Neighbours differ. */
mxjit_status mx_schedule_select(const mx_device_facts *device, const mx_request *request,
                                mx_selection *selection);

#endif
