/* The gateway's counters, by model and key, and its /metrics. */
#pragma once

#include <stdio.h>

#include "gateway/request_log.h"
#include "gateway/routes.h"

/* Start from a zeroed one. */
struct request_counters {
    struct pool pool;
    struct name_index series;
};

void request_counters_add(struct request_counters *counters, const struct request_record *record);

/* `fleet_connected` is unknown if there is no fleet. */
void gateway_metrics_print(const struct request_counters *counters, const struct route_table *table,
                           struct reading fleet_connected, FILE *out);
