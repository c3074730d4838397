/*
 * The job of `doctor --self-test`, which needs only the driver. It takes memory on the first
 * visible GPU, prints that GPU's UUID once a kernel has run, and keeps the GPU busy until its time
 * is up. With CUDA_LOAD_MANAGED set, the memory is managed.
 */
#include <dlfcn.h>
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "gpu/cuda_abi.h"

enum {
    BLOCKS = 128,
    THREADS = 128
};

/* Spins for 20 million cycles, about 15 ms. The driver compiles it for whatever GPU is there. */
static const char KERNEL[] = ".version 6.0\n"
                             ".target sm_50\n"
                             ".address_size 64\n"
                             ".visible .entry spin()\n"
                             "{\n"
                             "    .reg .u64 %now, %end;\n"
                             "    .reg .pred %early;\n"
                             "    mov.u64 %end, %clock64;\n"
                             "    add.u64 %end, %end, 20000000;\n"
                             "again:\n"
                             "    mov.u64 %now, %clock64;\n"
                             "    setp.lt.u64 %early, %now, %end;\n"
                             "    @%early bra again;\n"
                             "    ret;\n"
                             "}\n";

static void *find(const char *name)
{
    static void *library;
    if (!library)
        library = dlopen("libcuda.so.1", RTLD_NOW);
    void *symbol = library ? dlsym(library, name) : NULL;
    if (!symbol)
        errx(1, "%s", dlerror());
    return symbol;
}

static void check(const char *name, int status)
{
    if (status != 0)
        errx(1, "%s: CUDA error %d", name, status);
}

#define CUDA(name, ...) check(#name, ((__typeof__(&(name)))find(#name))(__VA_ARGS__))

static void *load_kernel(int device, size_t bytes)
{
    void *context = NULL;
    void *module = NULL;
    void *kernel = NULL;
    unsigned long long memory = 0;

    CUDA(cuDevicePrimaryCtxRetain, &context, device);
    CUDA(cuCtxSetCurrent, context);
    if (getenv("CUDA_LOAD_MANAGED"))
        CUDA(cuMemAllocManaged, &memory, bytes, CUDA_ATTACH_GLOBAL);
    else
        CUDA(cuMemAlloc_v2, &memory, bytes);
    CUDA(cuMemsetD8_v2, memory, 1, bytes);
    CUDA(cuModuleLoadData, &module, KERNEL);
    CUDA(cuModuleGetFunction, &kernel, module, "spin");
    return kernel;
}

static void run_kernel(void *kernel)
{
    CUDA(cuLaunchKernel, kernel, BLOCKS, 1, 1, THREADS, 1, 1, 0, NULL, NULL, NULL);
    CUDA(cuCtxSynchronize, );
}

static void print_uuid(int device)
{
    unsigned char uuid[CUDA_UUID_BYTES] = {0};
    CUDA(cuDeviceGetUuid, uuid, device);
    printf("GPU");
    for (int i = 0; i < CUDA_UUID_BYTES; i++)
        printf("%s%02x", i % 2 == 0 && i != 2 && i <= 10 ? "-" : "", uuid[i]);
    printf("\n");
    fflush(stdout);
}

int main(int argc, char **argv)
{
    int device = 0;
    if (argc != 3)
        errx(2, "usage: gpuherd-load MIB SECONDS");

    CUDA(cuInit, 0);
    CUDA(cuDeviceGet, &device, 0);
    void *kernel = load_kernel(device, strtoul(argv[1], NULL, 10) << 20);
    run_kernel(kernel);
    print_uuid(device);
    for (time_t end = time(NULL) + strtol(argv[2], NULL, 10); time(NULL) < end;)
        run_kernel(kernel);
    return 0;
}
