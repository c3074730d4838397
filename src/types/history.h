/* What a job's past runs say of its next one. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/list.h"

/* What `run` gave a tracked command. */
struct allowance {
    bool claimed;
    bool is_auto;        /* the history chose the size */
    int64_t claim_bytes; /* of each GPU, or 0 for all of it */
};

struct past_run {
    int64_t started_ms, ended_ms; /* since the epoch */
    int exit_code;
    int64_t peak_bytes; /* on its fullest GPU, or 0 if no sample saw any */
    struct allowance allowance;
};

typedef LIST_OF(struct past_run) past_runs;

enum estimate_basis {
    ESTIMATE_NO_RUNS,
    ESTIMATE_FAILED,
    ESTIMATE_UNMEASURED,
    ESTIMATE_PEAK, /* only this one has a size to claim */
};

struct estimate {
    enum estimate_basis basis;
    int64_t peak_bytes, claim_bytes;
    size_t runs;   /* that the peak is the highest of */
    int exit_code; /* of the failure */
};
