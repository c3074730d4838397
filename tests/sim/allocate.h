/* What CUDA does to the simulated machine: it finds devices and takes memory on them. */
#pragma once

#include "state.h"

/* The device that one entry of CUDA_VISIBLE_DEVICES names, or NULL. */
const struct sim_device *sim_find_device(const char *entry);

/* Lists the process on the device. Returns NULL, or why not, which also goes in the `oom` file. */
const char *sim_allocate(const struct sim_device *device, const struct sim_process *process);
