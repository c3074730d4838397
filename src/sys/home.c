#include "sys/home.h"

#include <stdlib.h>

const char *home_path(struct pool *pool, const char *variable, const char *fallback,
                      const char *name)
{
    const char *base = getenv(variable);
    if (base && *base)
        return pool_printf(pool, "%s/gpuherd/%s", base, name);
    const char *home = getenv("HOME");
    return home && *home ? pool_printf(pool, "%s/%s/gpuherd/%s", home, fallback, name) : NULL;
}
