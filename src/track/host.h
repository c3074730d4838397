/* The machine's CPUs, memory, disks and network, from one sample to the next. */
#pragma once

#include "types/sample.h"

struct host_meter;

/* Takes the first reading. What cannot be read, now or later, is unknown in the samples. */
NEVER_NULL struct host_meter *host_open(void);
void host_close(struct host_meter *meter);

/* What has happened since the last reading. */
void host_read(struct host_meter *meter, struct pool *pool, struct host_sample *out);
