/* The release's number, which the build supplies. */
#include "mxjit.h"

const char *mxjit_version(void) {
    return MXJIT_VERSION;
}
