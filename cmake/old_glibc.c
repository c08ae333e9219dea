/* What Debian's archives use of glibc 2.36 that 2.28 lacks. See aarch64.cmake. */
#include <malloc.h>
#include <stdint.h>
#include <sys/random.h>

#include "runtime/base/clock.h"

/* NOLINTBEGIN: the names are glibc's, and the dependencies' objects refer to them. */

/* libstdc++ skips its atomics while this is set, so zero is always safe. */
char __libc_single_threaded;

/* It seeds hash tables and names temporary files. Neither is a secret, so the time will do where
 * the kernel gives nothing. */
uint32_t arc4random(void);
uint32_t arc4random(void) {
    uint32_t bits;
    if (getrandom(&bits, sizeof bits, GRND_NONBLOCK) != sizeof bits)
        bits = (uint32_t)(uint64_t)(mx_seconds() * 1e9);
    return bits;
}

#if !__GLIBC_PREREQ(2, 33)
/* The fields of struct mallinfo, widened. LLVM's timers ask for them. */
struct mallinfo2 {
    size_t fields[sizeof(struct mallinfo) / sizeof(int)];
};

struct mallinfo2 mallinfo2(void);
struct mallinfo2 mallinfo2(void) {
    union {
        struct mallinfo named;
        unsigned fields[sizeof(struct mallinfo) / sizeof(int)];
    } narrow = {mallinfo()};
    struct mallinfo2 wide;
    for (size_t i = 0; i < sizeof narrow.fields / sizeof *narrow.fields; i++)
        wide.fields[i] = narrow.fields[i];
    return wide;
}
#endif

/* NOLINTEND */
