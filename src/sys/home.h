#pragma once

#include "base/pool.h"

/* "$VARIABLE/gpuherd/NAME", else "$HOME/FALLBACK/gpuherd/NAME", else NULL. */
const char *home_path(struct pool *pool, const char *variable, const char *fallback,
                      const char *name);
