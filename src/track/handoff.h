/* What `run` tells the tracker that it becomes, across the exec. */
#pragma once

#include "types/history.h"

struct handoff {
    struct allowance allowance;
    int claim_fd; /* or -1 */
};

void handoff_export(struct handoff handoff);

/* Keeps it from the job. The descriptor is a copy that only the tracker has. */
struct handoff handoff_take(void);
