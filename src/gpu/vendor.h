/* What each vendor's back end provides. Every call runs on the driver's one thread. */
#pragma once

#include "gpu/gpu.h"

struct gpu_vendor {
    /* Gives -ENODEV if the machine has no such driver. What it puts in the pool outlives `close`.
     */
    int (*open)(struct pool *pool, void **session, const char **version, struct error *err);

    /* Appends its GPUs, with all but their indices. */
    void (*read)(void *session, unsigned details, struct pool *pool, gpu_list *gpus);

    void (*close)(void *session);
};

extern const struct gpu_vendor nvml_vendor;
