/* The folder in which all users of a machine keep their claims and their places in the queue. */
#pragma once

#include <signal.h>

#include "base/error.h"
#include "types/record.h"

/* $GPUHERD_STATE_DIR, else /run/gpuherd if it exists, else /tmp/gpuherd. */
const char *ledger_path(void);

/* Reads without locking or writing. A ledger that does not exist is an empty one. */
int ledger_read(struct pool *pool, struct records *out, struct error *err);

/* Warns of what was passed over, in a few lines however much there is. */
void ledger_warn(const struct records *records);
