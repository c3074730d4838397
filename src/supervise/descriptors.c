#include "supervise/descriptors.h"

#include <fcntl.h>
#include <stdbool.h>

#include "base/cleanup.h"

static void close_where(bool closes_on_exec, int kept)
{
    AUTO_CLOSEDIR DIR *listing = opendir("/proc/self/fd");
    for (const struct dirent *entry; listing && (entry = readdir(listing));) {
        int fd = (int)strtol(entry->d_name, NULL, 10);
        if (fd > STDERR_FILENO && fd != kept && fd != dirfd(listing) &&
            (fcntl(fd, F_GETFD) & FD_CLOEXEC) == closes_on_exec)
            close(fd);
    }
}

void descriptors_close_inherited(void)
{
    close_where(false, -1);
}

void descriptors_close_own(int kept)
{
    close_where(true, kept);
}

void descriptors_silence(int stream)
{
    int nothing = open("/dev/null", O_RDWR);
    if (nothing >= 0 && nothing != stream) {
        dup2(nothing, stream);
        close(nothing);
    }
}
