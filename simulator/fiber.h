/* Fibers: each simulated thread has a stack of its own, and gives up the CPU by choice. */
#ifndef MX_SIM_FIBER_H
#define MX_SIM_FIBER_H

#include <stdbool.h>
#include <stddef.h>

#if (defined(__x86_64__) || defined(__aarch64__)) && !defined(MX_SIM_PORTABLE_FIBERS)
#define MX_SIM_OWN_SWITCH
typedef void *mx_fiber_context; /* the stack pointer; the registers lie beneath it */
#else
#include <ucontext.h>
typedef ucontext_t mx_fiber_context;
#endif

/* Starts zeroed, and keeps its stack from one use to the next. */
typedef struct {
    mx_fiber_context own;
    mx_fiber_context caller;
    char *stack;
    size_t stack_bytes;
    void (*body)(void *argument);
    void *argument;

    /* AddressSanitizer's view of the two stacks. */
    void *fake_stack;
    const void *caller_stack;
    size_t caller_stack_bytes;
} mx_fiber;

/* Forgets whatever the fiber was doing: it will next run `body`. False if memory ran out. */
bool mx_fiber_prepare(mx_fiber *fiber, size_t stack_bytes, void (*body)(void *), void *argument);

/* Runs the fiber until it suspends itself or its body returns. */
void mx_fiber_resume(mx_fiber *fiber);
void mx_fiber_suspend(mx_fiber *fiber);

#endif
