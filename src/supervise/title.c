#include "supervise/title.h"

#include <fcntl.h>
#include <string.h>
#include <sys/prctl.h>

#include "base/cleanup.h"

void title_set(const char *title)
{
    prctl(PR_SET_NAME, title);
    AUTO_CLOSE int words = open("/proc/self/cmdline", O_RDONLY | O_CLOEXEC);
    char page[4096];
    size_t length = 0;
    for (ssize_t got; (got = read(words, page, sizeof page)) > 0;)
        length += (size_t)got;
    memset(program_invocation_name, 0, length);
    snprintf(program_invocation_name, length, "%s", title);
}

void title_drop(char *const words[])
{
    for (; *words; words++)
        memset(*words, 0, strlen(*words));
}
