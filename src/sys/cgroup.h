/* A cgroup's processes and counters. A plain folder with the same files does as well. */
#pragma once

#include "base/reading.h"
#include "sys/children.h"

/* Each is unknown where the cgroup lacks its file. */
struct cgroup_counters {
    struct reading cpu_secs, memory_bytes, read_bytes, written_bytes;
};

/* Gives a descriptor, or a negative errno. */
int cgroup_open(int dir, const char *path);

/* The names of the cgroups directly beneath it, sorted. */
string_list cgroup_list_children(struct pool *pool, int cgroup);

/* Sorted, and with those of every cgroup beneath it. */
pid_list cgroup_list_processes(struct pool *pool, int cgroup);

struct cgroup_counters cgroup_read_counters(int cgroup);
