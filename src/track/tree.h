/* A process and all its descendants, from one sample to the next. */
#pragma once

#include "base/error.h"
#include "supervise/proxy.h"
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
    struct proxy *proxy;   /* if the tree is this process's own */
    struct member *reaper; /* then stands for this process */
};

/* The job that the proxy has started. */
void tree_adopt(struct tree *tree, struct proxy *proxy);

/* Somebody else's process, counted from now on. The tree needs closing even if this fails. */
int tree_attach(struct tree *tree, pid_t pid, struct error *err);

void tree_close(struct tree *tree);

/* Fills in children, CPU time, RSS and disk bytes. */
void tree_read(struct tree *tree, struct tree_sample *out);

bool tree_contains(const struct tree *tree, pid_t pid);

/* Whether the member is one of the job's live processes. */
bool tree_counts(const struct tree *tree, const struct member *member);
