#include "supervise/title.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>

#include "base/units.h"
#include "sys/file.h"
#include "sys/proc.h"

void title_set(const char *title)
{
    AUTO_POOL struct pool pool = {0};
    size_t length = 0;
    prctl(PR_SET_NAME, title);
    if (file_load(&pool, proc_own_root(), "self/cmdline", MIB, &length) && length > 0) {
        memset(program_invocation_name, 0, length);
        snprintf(program_invocation_name, length, "%s", title);
    }
}

void title_drop(char *const words[])
{
    for (; *words; words++)
        memset(*words, 0, strlen(*words));
}
