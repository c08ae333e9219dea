/* Its numbers and layouts are HIP's own, and do not come from runtime/drivers/hip_api.h. */
#include "tests/mock_hip/mock_hip.h"

#include <elf.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#pragma GCC diagnostic ignored "-Wmissing-prototypes"
#pragma GCC diagnostic ignored "-Wunused-parameter"
#pragma GCC visibility push(default)

enum { SUCCESS = 0, INVALID_VALUE = 1, NO_DEVICE = 100, NO_BINARY = 209, NOT_FOUND = 500 };
enum { RELAXED = 2 };

mock_hip mock;
static unsigned capture_mode;

#define MAY_FAIL()                                                                                 \
    if (mock.failing && strcmp(mock.failing, __func__) == 0)                                       \
    return mock.last_error = mock.failure

static void note_slow_call(void) {
    mock.capture_spoilt |= mock.capturing && capture_mode != RELAXED;
}

static unsigned create(void **handle, size_t bytes) {
    *handle = calloc(1, bytes);
    mock.live_objects++;
    return SUCCESS;
}

static unsigned destroy(void *handle) {
    free(handle);
    mock.live_objects--;
    return SUCCESS;
}

const char *hipGetErrorString(unsigned error) {
    return error == NO_DEVICE ? "no ROCm-capable device is detected" : "mock error";
}

unsigned hipGetLastError(void) {
    unsigned error = mock.last_error;
    mock.last_error = SUCCESS;
    return error;
}

unsigned hipInit(unsigned flags) {
    return mock.architecture ? SUCCESS : NO_DEVICE;
}

unsigned hipGetDeviceCount(int *count) {
    *count = MOCK_HIP_GPUS;
    return SUCCESS;
}

unsigned hipGetDevice(int *gpu) {
    *gpu = mock.current_gpu;
    return SUCCESS;
}

unsigned hipSetDevice(int gpu) {
    mock.current_gpu = gpu;
    return SUCCESS;
}

unsigned hipGetDevicePropertiesR0600(char *properties, int gpu) {
    memset(properties, 0x55, 1472);
    (void)snprintf(properties, 256, "Mock Instinct");
    (void)snprintf(properties + 1160, 256, "%s", mock.architecture);
    return SUCCESS;
}

unsigned hipDeviceGetAttribute(int *value, unsigned attribute, int gpu) {
    *value = attribute == 63 ? MOCK_HIP_UNITS : MOCK_HIP_SHARED_BYTES;
    return attribute == 63 || attribute == 74 ? SUCCESS : INVALID_VALUE;
}

/* A module is a copy of its code object, which ends with the section headers. */
static size_t size_of(const Elf64_Ehdr *image) {
    return image->e_shoff + (size_t)image->e_shnum * image->e_shentsize;
}

unsigned hipModuleLoadData(void **module, const Elf64_Ehdr *image) {
    MAY_FAIL();
    note_slow_call();
    unsigned machine = strncmp(mock.architecture, "gfx942", 6) == 0 ? 0x4C : 0x4F;
    if (memcmp(image, ELFMAG, SELFMAG) != 0 || image->e_type != ET_DYN ||
        image->e_machine != EM_AMDGPU || (image->e_flags & 0xFF) != machine)
        return NO_BINARY;
    create(module, size_of(image));
    memcpy(*module, image, size_of(image));
    return SUCCESS;
}

/* A function is the name of its descriptor, within the module. */
unsigned hipModuleGetFunction(void **function, void *module, const char *name) {
    MAY_FAIL();
    char symbol[160];
    int length = snprintf(symbol, sizeof symbol, "%s.kd", name);
    *function = memmem(module, size_of(module), symbol, (size_t)length + 1);
    return *function ? SUCCESS : NOT_FOUND;
}

unsigned hipModuleUnload(void *module) {
    note_slow_call();
    return destroy(module);
}

unsigned hipModuleLaunchKernel(const char *function, unsigned grid_x, unsigned grid_y,
                               unsigned grid_z, unsigned block_x, unsigned block_y,
                               unsigned block_z, unsigned shared_bytes, void *stream,
                               void **parameters, void **extra) {
    MAY_FAIL();
    if (grid_y * grid_z * block_y * block_z != 1 || shared_bytes > MOCK_HIP_SHARED_BYTES || extra)
        return INVALID_VALUE;
    mock.launch_count++;
    (void)snprintf(mock.last_launch.name, sizeof mock.last_launch.name, "%s", function);
    mock.last_launch.gpu = mock.current_gpu;
    mock.last_launch.blocks = grid_x;
    mock.last_launch.threads = block_x;
    mock.last_launch.shared_bytes = shared_bytes;
    mock.last_launch.stream = stream;
    memcpy(&mock.last_launch.first_parameter, parameters[0], sizeof(int64_t));
    return SUCCESS;
}

unsigned hipMalloc(void **memory, size_t bytes) {
    MAY_FAIL();
    note_slow_call();
    *memory = aligned_alloc(256, (bytes + 255) / 256 * 256);
    mock.live_objects++;
    return SUCCESS;
}

unsigned hipMemcpy(void *to, const void *from, size_t bytes, unsigned kind) {
    memcpy(to, from, bytes);
    return kind == 1 || kind == 2 ? SUCCESS : INVALID_VALUE;
}

unsigned hipMemcpyAsync(void *to, const void *from, size_t bytes, unsigned kind, void *stream) {
    memcpy(to, from, bytes);
    return kind == 3 ? SUCCESS : INVALID_VALUE;
}

unsigned hipMemsetAsync(void *to, int byte, size_t bytes, void *stream) {
    memset(to, byte, bytes);
    return SUCCESS;
}

unsigned hipDeviceSynchronize(void) {
    note_slow_call();
    return SUCCESS;
}

unsigned hipStreamBeginCapture(void *stream, unsigned mode) {
    mock.capturing = true;
    return SUCCESS;
}

unsigned hipStreamEndCapture(void *stream, void **graph) {
    mock.capturing = false;
    return create(graph, 1);
}

unsigned hipStreamIsCapturing(void *stream, unsigned *state) {
    MAY_FAIL();
    *state = stream && mock.capturing;
    return SUCCESS;
}

unsigned hipThreadExchangeStreamCaptureMode(unsigned *mode) {
    unsigned before = capture_mode;
    capture_mode = *mode;
    *mode = before;
    return SUCCESS;
}

unsigned hipEventElapsedTime(float *milliseconds, void *start, void *stop) {
    MAY_FAIL();
    *milliseconds = 0.25F;
    return SUCCESS;
}

// clang-format off
unsigned hipStreamCreateWithFlags(void **stream, unsigned flags) { return create(stream, 1); }
unsigned hipEventCreate(void **event) { return create(event, 1); }
unsigned hipGraphInstantiateWithFlags(void **made, void *graph, unsigned long long flags) { return create(made, 1); }
unsigned hipFree(void *memory) { return destroy(memory); }
unsigned hipStreamDestroy(void *stream) { return destroy(stream); }
unsigned hipEventDestroy(void *event) { return destroy(event); }
unsigned hipGraphDestroy(void *graph) { return destroy(graph); }
unsigned hipGraphExecDestroy(void *graph) { return destroy(graph); }
unsigned hipStreamSynchronize(void *stream) { return hipDeviceSynchronize(); }
unsigned hipEventSynchronize(void *event) { return hipDeviceSynchronize(); }
unsigned hipEventRecord(void *event, void *stream) { return SUCCESS; }
unsigned hipGraphLaunch(void *graph, void *stream) { return SUCCESS; }
// clang-format on
