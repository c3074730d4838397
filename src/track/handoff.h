/* What `run` tells the tracker that it becomes, across the exec. */
#pragma once

#include "types/history.h"

void handoff_export(struct allowance allowance);

/* Taking it keeps it from the job. */
struct allowance handoff_take(void);
