/* A walk from a process up through its ancestors. */
#pragma once

#include "sys/proc.h"

/* PIDs can be reused during a walk, which could then go round in a circle. */
#define ANCESTRY_LIMIT 1024

/* Start it as {.root = PROCFS, .next = PID}. */
struct ancestry {
    int root;
    pid_t next;
    int steps;
    struct proc_stat stat; /* of the process that it has reached */
};

static inline bool ancestry_step(struct ancestry *walk)
{
    if (walk->next <= 0 || walk->steps++ == ANCESTRY_LIMIT ||
        proc_read_stat(walk->root, walk->next, &walk->stat) < 0)
        return false;
    walk->next = walk->stat.parent;
    return true;
}
