/* Device memory and copies, for programs that have no allocator of their own. */
#include "runtime/base/status.h"
#include "runtime/device/device.h"

mxjit_status mxjit_alloc(mxjit_device *device, size_t bytes, void **memory) {
    MX_TRY(mx_check_given("the place for the address", memory));
    *memory = NULL;
    MX_TRY(mx_device_check_online(device));
    return bytes == 0 ? MXJIT_OK : device->driver->allocate(device->self, bytes, memory);
}

void mxjit_free(mxjit_device *device, void *memory) {
    if (device && device->driver && memory)
        device->driver->release(device->self, memory);
}

static mxjit_status check_copy(const mxjit_device *device, const void *to, const void *from,
                               size_t bytes) {
    MX_TRY(mx_device_check_online(device));
    if (bytes == 0)
        return MXJIT_OK;
    MX_TRY(mx_check_given("the copy's destination", to));
    return mx_check_given("the copy's source", from);
}

mxjit_status mxjit_upload(mxjit_device *device, void *to, const void *from, size_t bytes) {
    MX_TRY(check_copy(device, to, from, bytes));
    return bytes == 0 ? MXJIT_OK : device->driver->upload(device->self, to, from, bytes);
}

mxjit_status mxjit_download(mxjit_device *device, void *to, const void *from, size_t bytes) {
    MX_TRY(check_copy(device, to, from, bytes));
    return bytes == 0 ? MXJIT_OK : device->driver->download(device->self, to, from, bytes);
}

mxjit_status mxjit_copy(mxjit_device *device, void *stream, void *to, const void *from,
                        size_t bytes) {
    MX_TRY(check_copy(device, to, from, bytes));
    return bytes == 0 ? MXJIT_OK : device->driver->copy(device->self, stream, to, from, bytes);
}

mxjit_status mxjit_synchronize(mxjit_device *device, void *stream) {
    MX_TRY(mx_device_check_online(device));
    return device->driver->synchronize(device->self, stream);
}
