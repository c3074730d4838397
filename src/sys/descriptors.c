#include "sys/descriptors.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <sys/syscall.h>

#include "base/cleanup.h"
#include "sys/proc.h"

#ifndef SYS_close_range
#define SYS_close_range 436 /* the same on every architecture */
#endif

void descriptors_close_from(int first)
{
    proc_forget_roots();
    if (syscall(SYS_close_range, first, ~0U, 0) == 0)
        return;
    AUTO_CLOSEDIR DIR *listing = opendir("/proc/self/fd"); /* Linux before 5.9 */
    for (const struct dirent *entry; listing && (entry = readdir(listing));) {
        int fd = (int)strtol(entry->d_name, NULL, 10);
        if (fd >= first && fd != dirfd(listing))
            close(fd);
    }
}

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
    for (int stream = STDIN_FILENO; stream <= STDERR_FILENO; stream++)
        if (fcntl(stream, F_GETFD) < 0)
            open("/", O_PATH | O_CLOEXEC); /* it gets the lowest number that is free */
}

void descriptors_silence(int stream)
{
    int nothing = open("/dev/null", O_RDWR);
    if (nothing >= 0 && nothing != stream) {
        dup2(nothing, stream);
        close(nothing);
    }
}

static atomic_bool has_run_out;

int descriptors_check(int fd)
{
    if (fd < 0 && (errno == EMFILE || errno == ENFILE))
        has_run_out = true;
    return fd < 0 ? -errno : fd;
}

bool descriptors_have_run_out(void)
{
    return has_run_out;
}
