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
