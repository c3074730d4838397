/* Where a device sits in the machine. An address is as sysfs spells it: "0000:3b:00.0". */
#pragma once

#include <sched.h>
#include <stdbool.h>

#include "base/reading.h"

struct reading pci_numa_node(const char *address);

/* Adds the CPUs that are near it. False if they are not known. */
bool pci_add_local_cpus(const char *address, cpu_set_t *cpus, size_t set_size);
