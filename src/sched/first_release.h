/*
 * The order of the queue in release 0.1. While one of its waiters is in the queue, everybody goes
 * by this. With two orders, each of two waiters could leave a free GPU to the other.
 */
#pragma once

#include "sched/queue.h"

bool first_release_waits(const struct records *records);

queue_places first_release_order(struct pool *pool, const struct records *records,
                                 const record_refs *waiters);
