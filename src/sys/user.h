#pragma once

#include <sys/types.h>

#include "base/pool.h"

/* The user's name, or the number of one who has none. It may ask a directory server. */
NEVER_NULL const char *user_name(struct pool *pool, uid_t uid);
