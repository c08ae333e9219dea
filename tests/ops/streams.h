/* Streams and graphs for a product. The public API has none, since users bring their own. */
#ifndef MX_TEST_STREAMS_H
#define MX_TEST_STREAMS_H

#include "runtime/device/device.h"
#include "tests/ops/product.h"

static inline void *stream_create(mxjit_device *device) {
    void *stream;
    ASSERT_OK(device->driver->create_stream(device->self, &stream));
    return stream;
}

static inline void stream_destroy(mxjit_device *device, void *stream) {
    device->driver->destroy_stream(device->self, stream);
}

static inline void capture_begin(const product *p) {
    ASSERT_OK(p->device->driver->begin_capture(p->device->self, p->stream));
}

static inline void *capture_end(const product *p) {
    void *graph;
    ASSERT_OK(p->device->driver->end_capture(p->device->self, p->stream, &graph));
    return graph;
}

static inline void *capture_launch(const product *p, int64_t m) {
    capture_begin(p);
    product_launch(p, m);
    return capture_end(p);
}

static inline void graph_replay(const product *p, void *graph) {
    ASSERT_OK(p->device->driver->replay(p->device->self, p->stream, graph, NULL));
}

static inline void graph_destroy(const product *p, void *graph) {
    p->device->driver->destroy_graph(p->device->self, graph);
}

#endif
