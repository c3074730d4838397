/*
 * The tree's PSS (proportional set size), which counts a shared page once. The kernel walks every
 * page to find it and holds up the job's mmap calls meanwhile, so a token bucket limits how often
 * it is read. Samples in between repeat the last reading, with its age.
 */
#pragma once

#include "base/deadline.h"
#include "proctree/tree.h"

enum pss_kind {
    PSS_ALL,
    PSS_ANON,
    PSS_SHMEM,
    PSS_FILE,
    PSS_KINDS
};

struct pss_meter {
    struct deadline_thread *worker;
    int64_t updated_us, read_us;
    double tokens_us;
    double us_per_gib;
    struct reading bytes, kinds[PSS_KINDS];
    uint64_t pages_hash; /* of the tree when it was read */
    unsigned unchanged_samples;
};

struct pss_meter pss_start(int64_t now_us);
void pss_stop(struct pss_meter *meter);

/* Fills in the PSS and its age. The sample must hold the tree's RSS. */
void pss_read(struct pss_meter *meter, const struct tree *tree, int64_t now_us,
              struct tree_sample *sample);
