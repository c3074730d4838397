#include "run/pin.h"

#include "sys/pci.h"

#define CPU_LIMIT 8192 /* the most that Linux can be built for */

int pin_near(const gpu_refs *gpus, struct error *err)
{
    AUTO_POOL struct pool pool = {0};
    size_t size = CPU_ALLOC_SIZE(CPU_LIMIT);
    cpu_set_t *allowed = pool_alloc(&pool, 1, size), *near = pool_alloc(&pool, 1, size);
    FOR_EACH(gpu, *gpus)
        if (!(*gpu)->pci_address || !pci_add_local_cpus((*gpu)->pci_address, near, size))
            return error_say(err, ENOENT, "the kernel does not say which CPUs are near GPU %d",
                             (*gpu)->index);
    if (sched_getaffinity(0, size, allowed) < 0)
        return error_set(err, errno, "cannot tell which CPUs are allowed");
    CPU_AND_S(size, near, near, allowed);
    if (CPU_COUNT_S(size, near) == 0)
        return error_say(err, EINVAL, "none of the CPUs that the job is allowed is near its GPUs");
    return sched_setaffinity(0, size, near) < 0 ? error_set(err, errno, "cannot bind to CPUs") : 0;
}
