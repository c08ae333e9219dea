/* PCRE2 calls these only for an expression that its JIT compiled, and ours never are. With them
 * here, the linker leaves that compiler out, which saves the runtime 200 KB. They are weak, in case
 * another release of PCRE2 pulls it in all the same. */

/* NOLINTBEGIN: the names and the linkage are PCRE2's. */
#define NEVER_CALLED(name)                                                                         \
    __attribute__((weak)) void name(void);                                                         \
    void name(void) {                                                                              \
    }

NEVER_CALLED(_pcre2_jit_check_exec_8)
NEVER_CALLED(_pcre2_jit_free_8)
NEVER_CALLED(pcre2_jit_match_8)
/* NOLINTEND */
