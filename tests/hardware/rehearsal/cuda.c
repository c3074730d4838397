/* Enough of libcuda for gpuherd-load to run on simulated GPUs. It runs no kernel. */
#pragma GCC diagnostic ignored "-Wunused-parameter"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "allocate.h"
#include "gpu/cuda_abi.h"

enum {
    OUT_OF_MEMORY = 2,
    NO_DEVICE = 100,
    CONTEXT_MIB = 414, /* a real context takes some hundreds of MiB */
    KERNEL_US = 15000,
};

static const struct sim_device *first_visible;

int cuInit(unsigned flags)
{
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    char *entry = visible ? strndup(visible, strcspn(visible, ",")) : strdup("0");
    first_visible = sim_find_device(entry);
    free(entry);
    return first_visible ? 0 : NO_DEVICE;
}

int cuDeviceGetUuid(unsigned char *uuid, int device)
{
    const char *text = first_visible->uuid + strlen("GPU");
    for (int i = 0; i < CUDA_UUID_BYTES; i++, text += 2) {
        text += *text == '-';
        uuid[i] = (unsigned char)strtoul((char[]){text[0], text[1], '\0'}, NULL, 16);
    }
    return 0;
}

static int allocate(size_t bytes, size_t managed_bytes)
{
    struct sim_process process = {
        .pid = getpid(),
        .memory_mib = CONTEXT_MIB + (long)(bytes >> 20),
        .managed_mib = (long)(managed_bytes >> 20),
        .util_pct = 99,
        .kind = "compute",
    };
    return sim_allocate(first_visible, &process) ? OUT_OF_MEMORY : 0;
}

int cuMemAlloc_v2(unsigned long long *address, size_t bytes)
{
    return allocate(bytes, 0);
}

int cuMemAllocManaged(unsigned long long *address, size_t bytes, unsigned flags)
{
    return allocate(0, bytes);
}

int cuCtxSynchronize(void)
{
    usleep(KERNEL_US);
    return 0;
}

#define SUCCEEDS(name, ...)                                                                        \
    int name(__VA_ARGS__)                                                                          \
    {                                                                                              \
        return 0;                                                                                  \
    }

SUCCEEDS(cuDeviceGet, int *device, int ordinal)
SUCCEEDS(cuDevicePrimaryCtxRetain, void **context, int device)
SUCCEEDS(cuCtxSetCurrent, void *context)
SUCCEEDS(cuMemsetD8_v2, unsigned long long address, unsigned char value, size_t bytes)
SUCCEEDS(cuModuleLoadData, void **module, const void *image)
SUCCEEDS(cuModuleGetFunction, void **function, void *module, const char *name)
SUCCEEDS(cuLaunchKernel, void *function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
         unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes, void *stream,
         void **parameters, void **extra)
