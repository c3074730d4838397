#include "sched/route.h"

#include "base/macros.h"

/* A cached prefix is worth this many more requests in the batch, or half as many again. */
#define AFFINITY_SLACK 2

size_t route_choose(const size_t *open, size_t count, size_t last_seen)
{
    size_t least = 0;
    for (size_t i = 1; i < count; i++)
        least = open[i] < open[least] ? i : least;
    size_t slack = MAX(AFFINITY_SLACK, open[least] / 2);
    return last_seen < count && open[last_seen] <= open[least] + slack ? last_seen : least;
}
