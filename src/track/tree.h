/* A process and all its descendants, from one sample to the next. */
#pragma once

#include "base/error.h"
#include "track/tally.h"
#include "types/sample.h"

struct tree {
    struct member_source source;
    struct member *first, **end; /* parents before their children */
    void *by_pid;                /* for tsearch */
    uint64_t serials, samples;
    struct tally tally;
    struct usage unreported;

    pid_t root, left_out;
    bool root_ended, io_readable;
    struct member *reaper; /* stands for this process, if the tree is its own */
    struct usage reaped_before;
};

/* What this process has reaped so far. Take it before the job starts. */
struct usage tree_reaped(void);

/* The job that this process, a subreaper, has started. Its child `left_out` is no part of it. */
void tree_adopt(struct tree *tree, pid_t job, pid_t left_out, struct usage reaped_before);

/* Somebody else's process, counted from now on. The tree needs closing even if this fails. */
int tree_attach(struct tree *tree, pid_t pid, struct error *err);

void tree_close(struct tree *tree);

/* Fills in children, CPU time, RSS and disk bytes. */
void tree_read(struct tree *tree, struct tree_sample *out);

bool tree_contains(const struct tree *tree, pid_t pid);

/* Whether the member is one of the job's live processes. */
bool tree_counts(const struct tree *tree, const struct member *member);
