/* Fiber stacks and the switch between them. */
#include "simulator/fiber.h"

#include <stdint.h>
#include <sys/mman.h>

#ifdef __has_feature
#if __has_feature(address_sanitizer)
#define ADDRESS_SANITIZER
#endif
#endif

#if defined(ADDRESS_SANITIZER) || defined(__SANITIZE_ADDRESS__)
#include <sanitizer/asan_interface.h>
#define START_SWITCH __sanitizer_start_switch_fiber
#define FINISH_SWITCH __sanitizer_finish_switch_fiber
#define FORGET_FRAMES __asan_unpoison_memory_region
#else
#define START_SWITCH(fake_stack, stack, bytes) ((void)(fake_stack))
#define FINISH_SWITCH(fake_stack, stack, bytes) ((void)(fake_stack))
#define FORGET_FRAMES(stack, bytes) ((void)0)
#endif

enum { GUARD_BYTES = 1 << 16 };

static _Thread_local mx_fiber *entering;

static void run_body(void) {
    mx_fiber *fiber = entering;
    FINISH_SWITCH(fiber->fake_stack, &fiber->caller_stack, &fiber->caller_stack_bytes);
    fiber->body(fiber->argument);
    for (;;)
        mx_fiber_suspend(fiber);
}

#ifdef MX_SIM_OWN_SWITCH

/* SWITCH saves the registers that a call preserves, changes stacks, and restores them. On a new
 * stack it finds FIRST_FRAME words, and returns to the one at RETURN_ADDRESS. */
#ifdef __x86_64__
enum { FIRST_FRAME = 8, RETURN_ADDRESS = 6 }; /* the last is where run_body would return to */
#define SWITCH                                                                                     \
    "push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15\n"                           \
    "mov %rsp, (%rdi); mov (%rsi), %rsp\n"                                                         \
    "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp\n"                                 \
    "ret\n"
#else
enum { FIRST_FRAME = 20, RETURN_ADDRESS = 1 };
#define SWITCH                                                                                     \
    "stp x29, x30, [sp, -160]!; stp x19, x20, [sp, 16]; stp x21, x22, [sp, 32]\n"                  \
    "stp x23, x24, [sp, 48]; stp x25, x26, [sp, 64]; stp x27, x28, [sp, 80]\n"                     \
    "stp d8, d9, [sp, 96]; stp d10, d11, [sp, 112]; stp d12, d13, [sp, 128]\n"                     \
    "stp d14, d15, [sp, 144]\n"                                                                    \
    "mov x2, sp; str x2, [x0]; ldr x2, [x1]; mov sp, x2\n"                                         \
    "ldp d14, d15, [sp, 144]\n"                                                                    \
    "ldp d12, d13, [sp, 128]; ldp d10, d11, [sp, 112]; ldp d8, d9, [sp, 96]\n"                     \
    "ldp x27, x28, [sp, 80]; ldp x25, x26, [sp, 64]; ldp x23, x24, [sp, 48]\n"                     \
    "ldp x21, x22, [sp, 32]; ldp x19, x20, [sp, 16]; ldp x29, x30, [sp], 160\n"                    \
    "ret\n"
#endif

/* swapcontext makes a system call, and a matrix instruction switches twice for every lane. */
void mx_fiber_switch(mx_fiber_context *from, mx_fiber_context *to);
__asm__(".pushsection .text\n"
        ".globl mx_fiber_switch\n"
        ".hidden mx_fiber_switch\n"
        ".balign 16\n"
        "mx_fiber_switch:\n" SWITCH ".popsection");

static void make_context(mx_fiber *fiber) {
    enum { CACHE_LINE = 64, CACHE_SETS = 61 };
    /* Stacks that all began at the same offset in a page would evict one another. */
    size_t stagger = (uintptr_t)fiber / sizeof *fiber % CACHE_SETS * CACHE_LINE;
    uintptr_t *frame = (uintptr_t *)(fiber->stack + fiber->stack_bytes - stagger) - FIRST_FRAME;
    for (int i = 0; i < FIRST_FRAME; i++)
        frame[i] = i == RETURN_ADDRESS ? (uintptr_t)run_body : 0;
    fiber->own = frame;
}

#else

#define mx_fiber_switch swapcontext

static void make_context(mx_fiber *fiber) {
    getcontext(&fiber->own);
    fiber->own.uc_stack = (stack_t){.ss_sp = fiber->stack, .ss_size = fiber->stack_bytes};
    fiber->own.uc_link = NULL;
    makecontext(&fiber->own, run_body, 0);
}

#endif

static bool grow_stack(mx_fiber *fiber, size_t wanted) {
    size_t bytes = GUARD_BYTES;
    while (bytes < wanted)
        bytes *= 2;
    char *mapping = mmap(NULL, GUARD_BYTES + bytes, PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
    if (mapping == MAP_FAILED)
        return false;
    (void)mprotect(mapping, GUARD_BYTES, PROT_NONE);
    if (fiber->stack)
        munmap(fiber->stack - GUARD_BYTES, GUARD_BYTES + fiber->stack_bytes);
    fiber->stack = mapping + GUARD_BYTES;
    fiber->stack_bytes = bytes;
    return true;
}

bool mx_fiber_prepare(mx_fiber *fiber, size_t stack_bytes, void (*body)(void *), void *argument) {
    FORGET_FRAMES(fiber->stack, fiber->stack_bytes);
    if (fiber->stack_bytes < stack_bytes && !grow_stack(fiber, stack_bytes))
        return false;
    fiber->body = body;
    fiber->argument = argument;
    make_context(fiber);
    return true;
}

void mx_fiber_resume(mx_fiber *fiber) {
    void *fake_stack = NULL;
    entering = fiber;
    START_SWITCH(&fake_stack, fiber->stack, fiber->stack_bytes);
    mx_fiber_switch(&fiber->caller, &fiber->own);
    FINISH_SWITCH(fake_stack, NULL, NULL);
}

void mx_fiber_suspend(mx_fiber *fiber) {
    START_SWITCH(&fiber->fake_stack, fiber->caller_stack, fiber->caller_stack_bytes);
    mx_fiber_switch(&fiber->own, &fiber->caller);
    FINISH_SWITCH(fiber->fake_stack, &fiber->caller_stack, &fiber->caller_stack_bytes);
}
