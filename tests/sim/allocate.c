#include "allocate.h"

#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "script.h"

const struct sim_device *sim_find_device(const char *entry)
{
    const struct sim_machine *machine = sim_machine();
    char *end = NULL;
    long index = strtol(entry, &end, 10);

    if (!*entry)
        return NULL;
    if (!*end)
        return sim_device(machine, index, SIM_NONE);
    for (long gpu = 0; gpu < (long)machine->gpu_count; gpu++) {
        for (long slice = SIM_NONE; slice < machine->gpus[gpu].slice_count; slice++) {
            const struct sim_device *device = sim_device(machine, gpu, slice);
            if (strncmp(device->uuid, entry, strlen(entry)) == 0)
                return device;
        }
    }
    return NULL;
}

static const char *find_obstacle(const struct sim_device *device, long memory_mib)
{
    struct sim_usage usage = sim_usage(device);
    if (device->error || device->mig || strcmp(device->mode, "prohibited") == 0)
        return "device unavailable";
    if (strcmp(device->mode, "exclusive") == 0 && usage.compute_count > 0)
        return "device busy";
    if (usage.used_mib + memory_mib > device->total_mib - device->reserved_mib)
        return "out of memory";
    return NULL;
}

const char *sim_allocate(const struct sim_device *device, const struct sim_process *process)
{
    int lock = script_open_log("processes");
    flock(lock, LOCK_EX);
    const char *obstacle = find_obstacle(device, process->memory_mib);
    if (obstacle)
        script_append("oom", "pid %ld on GPU %ld: %s\n", process->pid, device->gpu, obstacle);
    else
        script_append("processes", "pid=%ld gpu=%ld slice=%ld memory=%ld util=%ld kind=%s\n",
                      process->pid, device->gpu, device->slice, process->memory_mib,
                      process->util_pct, process->kind);
    close(lock);
    return obstacle;
}
