#include "supervise/descriptors.h"

#include <fcntl.h>

#include "base/cleanup.h"

void descriptors_close_inherited(void)
{
    AUTO_CLOSEDIR DIR *listing = opendir("/proc/self/fd");
    for (const struct dirent *entry; listing && (entry = readdir(listing));) {
        int fd = (int)strtol(entry->d_name, NULL, 10);
        if (fd > STDERR_FILENO && !(fcntl(fd, F_GETFD) & FD_CLOEXEC))
            close(fd);
    }
}

void descriptors_reserve_standard(void)
{
    int fd = 0;
    do
        fd = open("/", O_PATH | O_CLOEXEC);
    while (fd >= 0 && fd <= STDERR_FILENO);
    close_fd(&fd);
}

void descriptors_silence(int stream)
{
    int nothing = open("/dev/null", O_RDWR);
    if (nothing >= 0 && nothing != stream) {
        dup2(nothing, stream);
        close(nothing);
    }
}
