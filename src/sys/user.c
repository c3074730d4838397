#include "sys/user.h"

#include <pwd.h>

const char *user_name(struct pool *pool, uid_t uid)
{
    const struct passwd *entry = getpwuid(uid);
    return entry ? pool_strdup(pool, entry->pw_name) : pool_printf(pool, "%u", uid);
}
