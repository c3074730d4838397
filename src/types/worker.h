/* A model server, or anything else that holds a GPU, with all its processes taken together. */
#pragma once

#include <stdint.h>

#include "types/gpu.h"

struct gpu_name {
    int index;
    const char *uuid;
};

typedef LIST_OF(struct gpu_name) gpu_names;

struct worker {
    pid_t pid; /* of its root, or of a cgroup's oldest process */
    uint64_t start_ticks;
    const char *user;
    const char *group, *instance; /* NULL unless it is a cgroup */
    const char *model;            /* or NULL */
    string_list aliases;
    int port; /* or 0 */
    gpu_names gpus;
    bool busy;
    bool preemptible; /* it runs under `borrow` */

    struct reading cpu_pct; /* 100 is one core */
    struct reading rss_bytes, read_bytes_per_sec, written_bytes_per_sec;
    struct reading gpu_util_pct, vram_bytes, total_vram_bytes;
    struct reading uptime_secs;
    const char *claim_id; /* of the innermost claim that it runs under, or NULL */
};

typedef LIST_OF(struct worker) worker_list;
