/* How many GPUs a user holds, a share counting as its fraction. */
#pragma once

#include "types/gpu.h"
#include "types/record.h"

/* Sums of fractions are compared with this much tolerance. */
#define HOLDING_SLACK 1e-6

double holding_fraction(const struct gpu *gpu, int64_t claim_bytes);

/* What yields does not count, nor what divides another claim, nor `except`, which may be NULL. */
double holding_of_user(const gpu_list *gpus, const record_list *claims, uid_t uid,
                       const struct record *except);

/* Whether its user's max-gpus has a say in this request. */
static inline bool holding_is_limited(const struct record *waiter)
{
    return waiter->max_gpus.known && !waiter->yields && !waiter->parent;
}
