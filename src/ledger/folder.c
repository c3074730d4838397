#include "ledger/folder.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#include "base/cleanup.h"
#include "sys/file.h"

#define ADVICE "; set GPUHERD_STATE_DIR to a local folder that all users can write"

const char *ledger_path(void)
{
    const char *chosen = getenv("GPUHERD_STATE_DIR");
    if (chosen && *chosen)
        return chosen;
    return access(LEDGER_IN_RUN, F_OK) == 0 ? LEDGER_IN_RUN : LEDGER_IN_TMP;
}

static int make_folder(const char *path)
{
    /* The mode is right from the first moment: a chmod could come too late for another user. */
    mode_t users_mask = umask(0);
    int result = file_make_parents(path, 0755);
    if (result == 0 && mkdir(path, 01777) < 0 && errno != EEXIST)
        result = -errno;
    umask(users_mask);
    return result;
}

int folder_open(bool create, struct error *err)
{
    const char *path = ledger_path();
    int dir = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (dir < 0 && errno == ENOENT && create) {
        int result = make_folder(path);
        if (result < 0)
            return error_say(err, -result, "cannot make the ledger %s: %s" ADVICE, path,
                             strerror(-result));
        dir = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    }
    if (dir < 0)
        return error_say(err, errno, "cannot open the ledger %s: %m" ADVICE, path);
    return dir;
}
