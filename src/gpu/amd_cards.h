/* AMD's GPUs, as the compute driver (KFD) and amdgpu describe them in sysfs. */
#pragma once

#include <stdint.h>

#include "types/gpu.h"

#define KFD_FOLDER "/sys/class/kfd/kfd"

/* What never changes about a GPU. */
struct amd_card {
    const char *folder; /* its PCI device's */
    const char *hwmon;  /* NULL if it has no sensors */
    const char *pci_address, *uuid, *name;
    const char *obstacle; /* why no job may ever be given it, or NULL */
    uint64_t kfd_id;
    int ordinal;
};

typedef LIST_OF(struct amd_card) amd_cards;

/* Those that are fit for compute, in KFD's order. */
amd_cards amd_find_cards(struct pool *pool);

/* A file that holds one decimal number. The folder may be NULL. */
struct reading amd_read_number(const char *folder, const char *name);
