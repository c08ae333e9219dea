/* Preloaded into the command, this spoils mxjit_gemm, to show that its checks can fail.
 *
 * SABOTAGE is "HOW M CALL": from the process's CALLth launch with that M on, launches `skip` their
 * work, `swap` in other activations, `die` or `hang`. */
#include <dlfcn.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "mxjit.h"

mxjit_status mxjit_gemm(const mxjit_plan *plan, const mxjit_gemm_args *args) {
    static long calls;
    mxjit_status (*real)(const mxjit_plan *, const mxjit_gemm_args *) =
        dlsym(RTLD_NEXT, "mxjit_gemm");
    const char *how = getenv("SABOTAGE");
    char *rest;
    if (!how || args->m != strtol(how + strcspn(how, " "), &rest, 10) ||
        ++calls < strtol(rest, NULL, 10))
        return real(plan, args);

    mxjit_gemm_args spoilt = *args;
    if (strstr(how, "die"))
        (void)raise(SIGKILL);
    if (strstr(how, "hang"))
        pause();
    if (strstr(how, "skip"))
        spoilt.m = 0;
    if (strstr(how, "swap"))
        spoilt.x = (const char *)args->x + 16;
    return real(plan, &spoilt);
}
