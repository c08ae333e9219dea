/* Takes the compiler's place in libmxjit_rt. */
#include "runtime/jit.h"

const mx_jit *const mx_linked_jit = NULL;
