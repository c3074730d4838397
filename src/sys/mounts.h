/* The mount table, as /proc/PID/mountinfo has it. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

#include "base/list.h"

struct mount_entry {
    int64_t id, parent_id;
    dev_t device;
    const char *root; /* the folder of the filesystem that is mounted here */
    const char *mount_point, *filesystem, *source;
};

typedef LIST_OF(struct mount_entry) mount_table;

/* Cuts up the text, which the entries point into. Lines that make no sense are passed over. */
mount_table mounts_parse(struct pool *pool, char *text);

/* Whether another mount lies on top of this one, so that its path leads elsewhere. */
bool mounts_is_covered(const mount_table *table, const struct mount_entry *mount);

/* Whether anything was mounted or unmounted since the last call on this open mountinfo. */
bool mounts_changed(int fd);
