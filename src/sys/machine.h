#pragma once

#include <sys/utsname.h>

#include "base/pool.h"

static inline const char *machine_name(struct pool *pool)
{
    struct utsname machine = {0};
    uname(&machine);
    return pool_strdup(pool, machine.nodename);
}
