/* A stand-in for libamdhip64.so.7. It runs nothing, but keeps HIP's rules and a record. */
#ifndef MX_MOCK_HIP_H
#define MX_MOCK_HIP_H

#include <stdbool.h>
#include <stdint.h>

enum { MOCK_HIP_GPUS = 2, MOCK_HIP_UNITS = 304, MOCK_HIP_SHARED_BYTES = 65536 };

typedef struct {
    /* Set by tests. */
    const char *architecture; /* NULL if there is no GPU */
    const char *failing;      /* the function that returns `failure` */
    unsigned failure;
    int current_gpu;

    /* Its record. */
    int live_objects;    /* modules, memory, streams, graphs and events */
    unsigned last_error; /* as in HIP 7, a later success leaves it there */
    bool capturing;
    bool capture_spoilt;
    int launch_count;
    struct {
        char name[128];
        int gpu;
        unsigned blocks, threads, shared_bytes;
        void *stream;
        int64_t first_parameter;
    } last_launch;
} mock_hip;

#endif
