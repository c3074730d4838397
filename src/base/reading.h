/* A measurement that may have failed. A zeroed reading is unknown, and unknown is never zero. */
#pragma once

#include <stdbool.h>

struct reading {
    double value; /* exact for byte counts up to 8 PiB */
    bool known;
};

#define UNKNOWN ((struct reading){0})

static inline struct reading reading_of(double value)
{
    return (struct reading){.value = value, .known = true};
}

static inline struct reading reading_scaled(struct reading reading, double factor)
{
    return reading.known ? reading_of(reading.value * factor) : UNKNOWN;
}

/* The sum of those that are known. */
static inline struct reading reading_sum(struct reading a, struct reading b)
{
    return a.known && b.known ? reading_of(a.value + b.value) : a.known ? a : b;
}

/* A sum with one unknown term is unknown. */
static inline void reading_add(struct reading *sum, struct reading term)
{
    *sum = sum->known && term.known ? reading_of(sum->value + term.value) : UNKNOWN;
}

/* The greater of those that are known. */
static inline struct reading reading_max(struct reading a, struct reading b)
{
    return a.known && (!b.known || a.value >= b.value) ? a : b;
}
