/* Which replica takes a request, and when a model needs another. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/*
 * Of `count` replicas with so many requests open. `last_seen` is the one that last saw this
 * conversation, or `count` if none did. Ties go to the first, so that the last ones can fall idle.
 */
size_t route_choose(const size_t *open, size_t count, size_t last_seen);

static inline bool route_is_overloaded(size_t open, size_t replicas, size_t parallel)
{
    return open > replicas * parallel;
}
