#pragma once

#include <stdio.h>

#include "types/snapshot.h"
#include "types/worker.h"

/* Prometheus's text format. */
void metrics_print(const struct snapshot *snapshot, const worker_list *workers, FILE *out);
