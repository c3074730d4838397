#include "net/health.h"

#include <string.h>
#include <sys/mman.h>

#include "base/cleanup.h"
#include "base/text.h"
#include "net/http_helper.h"
#include "sys/file.h"

/* Anyone can read a command line, but only its owner this process's descriptors. It stays open. */
static int keep_private(struct pool *pool, const char **url, struct error *err)
{
    AUTO_CLOSE int fd = memfd_create("health-url", MFD_CLOEXEC);
    int result = fd < 0 ? -errno : file_write_all(fd, *url, strlen(*url));
    if (result < 0)
        return error_set(err, -result, "cannot keep the health URL");
    *url = pool_printf(pool, "@/proc/%d/fd/%d", getpid(), take_fd(&fd));
    return 0;
}

int health_command(struct pool *pool, const char *url, string_list *argv, struct error *err)
{
    struct url parts;
    int result = url_parse(pool, url, &parts, err);
    if (result < 0)
        return error_wrap(err, result, "health check");
    const char *helper = NULL;
    result = http_helper_find(pool, &helper, err);
    if (result == 0 && !text_equal(url, parts.shown))
        result = keep_private(pool, &url, err);
    if (result < 0)
        return result;
    *argv = (string_list){0};
    strings_add(pool, argv, helper);
    strings_add(pool, argv, "health");
    strings_add(pool, argv, url);
    return 0;
}
