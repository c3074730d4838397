/* floor_run COMMAND...
 *
 * The least that any launcher must do: read each GPU's memory, use and processes, name the
 * emptiest, and exec. It has no config, no ledger, no deadline and no message. */

#include <dlfcn.h>
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    MAX_PROCESSES = 64,
    MEMORY_V2 = 0x02000028
};

struct memory {
    unsigned version;
    unsigned long long total, reserved, free, used;
};

struct utilization {
    unsigned gpu, memory;
};

struct process {
    unsigned pid;
    unsigned long long used;
    unsigned gpu_instance, compute_instance;
};

static void *symbol(void *library, const char *name)
{
    void *address = dlsym(library, name);
    if (!address)
        errx(1, "%s", dlerror());
    return address;
}

int main(int argc, char **argv)
{
    if (argc < 2)
        errx(2, "usage: floor_run COMMAND...");
    void *nvml = dlopen("libnvidia-ml.so.1", RTLD_LAZY);
    if (!nvml)
        errx(1, "%s", dlerror());
    int (*init)(void) = symbol(nvml, "nvmlInit_v2");
    int (*get_count)(unsigned *) = symbol(nvml, "nvmlDeviceGetCount_v2");
    int (*get_handle)(unsigned, void **) = symbol(nvml, "nvmlDeviceGetHandleByIndex_v2");
    int (*get_memory)(void *, struct memory *) = symbol(nvml, "nvmlDeviceGetMemoryInfo_v2");
    int (*get_use)(void *, struct utilization *) = symbol(nvml, "nvmlDeviceGetUtilizationRates");
    int (*get_processes)(void *, unsigned *, struct process *) =
        symbol(nvml, "nvmlDeviceGetComputeRunningProcesses_v3");

    unsigned count, emptiest = 0;
    unsigned long long most_free = 0;
    if (init() || get_count(&count))
        errx(1, "cannot start NVML");
    for (unsigned i = 0; i < count; i++) {
        void *device;
        struct memory memory = {.version = MEMORY_V2};
        struct utilization use;
        struct process processes[MAX_PROCESSES];
        unsigned process_count = MAX_PROCESSES;
        if (get_handle(i, &device) || get_memory(device, &memory) || get_use(device, &use) ||
            get_processes(device, &process_count, processes))
            errx(1, "cannot read GPU %u", i);
        if (memory.free > most_free) {
            most_free = memory.free;
            emptiest = i;
        }
    }

    char index[16];
    snprintf(index, sizeof index, "%u", emptiest);
    setenv("CUDA_VISIBLE_DEVICES", index, 1);
    execvp(argv[1], argv + 1);
    err(127, "%s", argv[1]);
}
