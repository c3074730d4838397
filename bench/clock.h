#pragma once

#include <time.h>

/* Comparable between processes, and with Python's time.monotonic_ns(). */
static inline long long now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000LL + now.tv_nsec;
}
