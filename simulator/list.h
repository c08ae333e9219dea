/* Growing arrays for the models' queues of pending work. */
#ifndef MX_SIM_LIST_H
#define MX_SIM_LIST_H

#include <stdlib.h>
#include <string.h>

#include "simulator/block.h"

/* Starts zeroed. Its owner frees `items`. */
#define MX_SIM_LIST(type)                                                                          \
    struct {                                                                                       \
        type *items; /* NOLINT(bugprone-macro-parentheses) */                                      \
        int count;                                                                                 \
        int capacity;                                                                              \
    }

static inline void *mx_sim_make_room(mx_sim_thread *thread, void *items, size_t item_bytes,
                                     int count, int *capacity) {
    enum { MAX_ITEMS = 1 << 16 };
    if (count < *capacity)
        return items;
    void *grown = count < MAX_ITEMS ? realloc(items, item_bytes * (2 * count + 8)) : NULL;
    if (!grown)
        mx_sim_fault(thread, "there is no room for more than %d operations in flight", count);
    *capacity = 2 * count + 8;
    return grown;
}

/* Points to a new last item. */
#define MX_SIM_APPEND(thread, list)                                                                \
    ((list).items = mx_sim_make_room(thread, (list).items, sizeof *(list).items, (list).count,     \
                                     &(list).capacity),                                            \
     &(list).items[(list).count++])

#define MX_SIM_REMOVE(list, first, removed)                                                        \
    do {                                                                                           \
        (list).count -= (removed);                                                                 \
        if ((list).count > (first))                                                                \
            memmove((list).items + (first), (list).items + (first) + (removed),                    \
                    ((list).count - (first)) * sizeof *(list).items);                              \
    } while (0)

#endif
