/* The programs that keep heavy libraries out of gpuherd. It finds them relative to itself. */
#pragma once

#include "base/error.h"
#include "base/pool.h"

/* Looks beside the running program, then in ../libexec/gpuherd. `library` is what it links. */
int helper_find(struct pool *pool, const char *name, const char *library, const char **path,
                struct error *err);

/* The other way: for a helper that starts gpuherd. */
int helper_find_gpuherd(struct pool *pool, const char **path, struct error *err);
