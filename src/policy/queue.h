/* Who is served next. */
#pragma once

#include "types/record.h"

/*
 * The waiters, and the `newcomer` if it is not NULL, in the order in which they are served: first
 * the user who holds the fewest GPUs, then by arrival. For a user's later jobs, arrival counts
 * from that user's last grant, so that users take turns even on a single GPU.
 */
record_refs queue_order(struct pool *pool, const struct records *records,
                        const struct record *newcomer);

/* A waiter keeps nothing from others while it is stopped, or too few of its GPUs can be read. */
static inline bool queue_holds_back(const struct record *waiter)
{
    return !waiter->stopped && waiter->gpus.count >= (size_t)waiter->min_gpus;
}

/* Whether `ahead` could use every GPU that `behind` could, which then has nothing to look for. */
bool queue_covers(const struct record *ahead, const struct record *behind);

/*
 * How closely a waiter follows events. A user's waiters never change order, so one that an
 * earlier one covers can sleep until that leaves: a sweep of a thousand jobs wakes two of them.
 */
struct watch_duty {
    const struct record *waiter;
    const struct record *predecessor; /* the last of those that cover it, or NULL */
    size_t depth;                     /* how many there are */
};

typedef LIST_OF(struct watch_duty) watch_duties;

/* The duty of each waiter that is not stopped. */
watch_duties queue_duties(struct pool *pool, const record_list *waiters);

/* The second in a line stays alert too, and steps in at once if the first has been stopped. */
static inline bool duty_is_alert(const struct watch_duty *duty)
{
    return duty->depth <= 1;
}
