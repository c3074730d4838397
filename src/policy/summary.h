/* Folding samples into a summary, in constant memory. `track` and `report` share it. */
#pragma once

#include "types/sample.h"
#include "types/summary.h"

/* Start from a zeroed one. */
struct summary_fold {
    struct summary so_far;
};

void summary_add(struct summary_fold *fold, double interval_secs, const struct tree_sample *tree);

/* Without the name, the exit code and the GPUs given, which no sample holds. */
struct summary summary_finish(const struct summary_fold *fold);
