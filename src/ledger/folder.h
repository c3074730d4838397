/* The ledger's folder, for this module's own files. */
#pragma once

#include "ledger/ledger.h"

/* A record is written under this prefix and then renamed, so that nobody reads half of one. */
#define DRAFT_PREFIX ".draft-"

int folder_open(bool create, struct error *err);

/* With the lock held, any draft is left from a killed writer, and is removed if it can be. */
int folder_scan(struct pool *pool, int dir, bool locked, struct records *out, struct error *err);
