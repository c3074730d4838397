#include "sys/helper.h"

#include <libgen.h>
#include <unistd.h>

#include "sys/program.h"

int helper_find(struct pool *pool, const char *name, const char *library, const char **path,
                struct error *err)
{
    static const char *const places[] = {"", "../libexec/gpuherd/"};

    char *self = program_own_path(pool);
    if (!self)
        return error_set(err, errno, "cannot find %s: cannot read /proc/self/exe", name);
    const char *folder = dirname(self);
    for (size_t i = 0; i < ARRAY_SIZE(places); i++) {
        *path = pool_printf(pool, "%s/%s%s", folder, places[i], name);
        if (access(*path, F_OK) == 0)
            return program_check(*path, err);
    }
    return error_say(err, ENOENT,
                     "%s is neither in %s nor in ../libexec/gpuherd: gpuherd was built without "
                     "%s, or was copied without its helper programs",
                     name, folder, library);
}

int helper_find_gpuherd(struct pool *pool, const char **path, struct error *err)
{
    char *self = program_own_path(pool);
    if (!self)
        return error_set(err, errno, "cannot find gpuherd: cannot read /proc/self/exe");
    const char *folder = dirname(self);
    *path = pool_printf(pool, "%s/gpuherd", folder);
    if (access(*path, F_OK) < 0)
        *path = pool_printf(pool, "%s/../../bin/gpuherd", folder);
    return program_check(*path, err);
}
