/*
 * idle-reserve. A reservation gives way only once it has been seen without a process for all that
 * time. Waiters and agents look now and then, and leave each other idle notes in the ledger.
 */
#pragma once

#include "limits/limits.h"
#include "types/record.h"

/* Start from a zeroed one. */
struct idle_watch {
    int64_t due_us; /* of the next look */
};

/* Whether it is time for a look, which needs a reading of every GPU in full. */
bool idle_watch_is_due(const struct idle_watch *watch, const struct limits *limits,
                       const struct records *records);

/*
 * Notes how long each reservation has been idle, and ends those that are overdue and in the way of
 * `waiter`, which may be NULL. Returns whether it has ended any. The GPUs' processes must have been
 * attributed, and the ledger must not be locked.
 */
bool idle_watch_look(struct idle_watch *watch, const struct limits *limits, const gpu_list *gpus,
                     const struct records *records, const struct record *waiter);
