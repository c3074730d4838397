/* What `track` measures. Counts of seconds and bytes cover one interval unless they say "total". */
#pragma once

#include <stdint.h>
#include <sys/types.h>

#include "types/gpu.h"

struct host_cpu {
    struct reading cores_used;
    LIST_OF(struct reading) per_core_pct; /* by CPU number; unknown for one that is offline */
    struct reading user_secs, system_secs;
    struct reading runnable;
};

struct host_memory {
    struct reading total_bytes, free_bytes, available_bytes, used_bytes;
    struct reading buffers_bytes, cached_bytes, active_bytes, inactive_bytes;
    struct reading swap_total_bytes, swap_used_bytes;
};

/* Through an interface or a disk: "in" is received or read, and "out" is sent or written. */
struct traffic {
    struct reading in_bytes, out_bytes;
    struct reading in_total_bytes, out_total_bytes;
};

struct host_interface {
    const char *name;
    struct traffic traffic;
};

struct host_mount {
    const char *mount_point, *filesystem;
    struct reading total_bytes, used_bytes, available_bytes;
};

struct host_disk {
    const char *name;
    bool stacked; /* it lies on other disks, which count the same traffic again */
    struct traffic traffic;
    LIST_OF(struct host_mount) mounts;
};

typedef LIST_OF(struct host_disk) disk_list;

struct host_sample {
    struct host_cpu cpu;
    struct host_memory memory;
    LIST_OF(struct host_interface) interfaces;
    disk_list disks;
};

/* The tracked process and all its descendants. Everything is unknown if there is no target. */
struct tree_sample {
    struct reading children; /* live, without the root */
    struct reading user_secs, system_secs;
    struct reading rss_bytes;
    struct reading pss_bytes, pss_age_ms; /* the age is 0 if it was read for this sample */
    struct reading disk_read_bytes, disk_write_bytes;

    struct reading gpu_usage; /* in GPUs */
    struct reading gpu_bytes;
    struct reading fullest_gpu_bytes; /* the most on any one GPU */
    struct reading fullest_gpu_capacity_bytes;
    struct reading gpus_touched;
};

struct sample {
    int64_t wall_ms;     /* since the epoch, at the end of the interval */
    int64_t interval_us; /* more than 0 */
    const char *job_name;
    pid_t tracked_pid; /* or 0 */
    struct host_sample host;
    gpu_list gpus;
    struct tree_sample tree;
};
