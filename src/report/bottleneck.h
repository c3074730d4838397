/* What a job's GPUs most likely wait for. Start from a zeroed one. */
#pragma once

#include "report/read_row.h"

struct bottleneck {
    double gpu_secs; /* in which the job was on a GPU, and its use there is known */
    double cpu_secs,
        read_secs; /* the parts of that in which the GPUs had little to do beside each */
    double read_bytes;
    bool has_computed;
};

/* The row's traffic must be in bytes a second. */
void bottleneck_add(struct bottleneck *sum, const struct row *row, double secs);

/* A sentence, or NULL if the samples show none. */
const char *bottleneck_describe(struct pool *pool, const struct bottleneck *sum);
