/* What the agent counts from one reading to the next, for /metrics. */
#pragma once

#include <pthread.h>

#include "types/placement.h"
#include "types/snapshot.h"

/* Each only rises, for as long as the agent runs. */
struct totals {
    int64_t starts, yields, failures; /* of borrowers' services */
    double borrowed_gpu_secs;
    int64_t answers[PLACE_WAIT + 1], leases[PLACE_WAIT + 1]; /* to the fleet, by action */
};

struct counted_borrower {
    char id[RECORD_ID_LIMIT + 1];
    struct borrower_progress progress;
    int64_t seen_ms;
};

/* Start from a zeroed one. Any thread may call the functions below. */
struct counters {
    pthread_mutex_t lock;
    struct totals totals;
    struct pool pool;
    LIST_OF(struct counted_borrower) borrowers;
    int64_t read_ms;
    size_t borrowed_gpus; /* at that reading */
};

/* What a borrower did before the first reading is not counted. */
void counters_add_reading(struct counters *counters, const struct snapshot *snapshot,
                          const struct records *records, int64_t now_ms);

/* After a reading that failed, so that the time until the next is not counted. */
void counters_skip_reading(struct counters *counters);

void counters_add_answer(struct counters *counters, const struct placement *answer);

struct totals counters_totals(struct counters *counters);
