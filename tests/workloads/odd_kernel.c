/*
 * Preloaded, this shows a program another kernel than the one it runs on.
 *
 *   KERNEL_LACKS        has the words "pidfd" or "children"
 *   KERNEL_CLOCK_LINK   a symbolic link to the seconds by which the wall clock is off just now
 */
#undef _FILE_OFFSET_BITS
#undef _FORTIFY_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define PIDFD_SEND_SIGNAL 424
#define PIDFD_OPEN 434
#define NEXT(function) (__extension__(__typeof__(&(function))) dlsym(RTLD_NEXT, #function))

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): glibc's names are reserved */

static bool lacks(const char *feature)
{
    const char *list = getenv("KERNEL_LACKS");
    return list && strstr(list, feature);
}

static int fail(int code)
{
    errno = code;
    return -1;
}

long syscall(long number, ...)
{
    if ((number == PIDFD_OPEN || number == PIDFD_SEND_SIGNAL) && lacks("pidfd"))
        return fail(ENOSYS);
    long words[6];
    va_list args;
    va_start(args, number);
    for (int i = 0; i < 6; i++)
        words[i] = va_arg(args, long);
    va_end(args);
    return NEXT(syscall)(number, words[0], words[1], words[2], words[3], words[4], words[5]);
}

static bool is_hidden(const char *path)
{
    return strstr(path, "/children") && lacks("children");
}

int faccessat(int dir, const char *path, int mode, int flags)
{
    return is_hidden(path) ? fail(ENOENT) : NEXT(faccessat)(dir, path, mode, flags);
}

int openat(int dir, const char *path, int flags, ...)
{
    va_list args;
    va_start(args, flags);
    mode_t mode = flags & O_CREAT ? va_arg(args, mode_t) : 0;
    va_end(args);
    return is_hidden(path) ? fail(ENOENT) : NEXT(openat)(dir, path, flags, mode);
}

int openat64(int dir, const char *path, int flags, ...) __attribute__((alias("openat")));

static time_t shift_secs(void)
{
    char text[32] = "";
    const char *link = getenv("KERNEL_CLOCK_LINK");
    return link && readlink(link, text, sizeof text - 1) > 0 ? strtol(text, NULL, 10) : 0;
}

int clock_gettime(clockid_t clock, struct timespec *now)
{
    int result = NEXT(clock_gettime)(clock, now);
    if (clock == CLOCK_REALTIME)
        now->tv_sec += shift_secs();
    return result;
}

time_t time(time_t *out)
{
    time_t now = NEXT(time)(NULL) + shift_secs();
    return out ? *out = now : now;
}

int pthread_timedjoin_np(pthread_t thread, void **result, const struct timespec *deadline)
{
    struct timespec real = {deadline->tv_sec - shift_secs(), deadline->tv_nsec};
    return NEXT(pthread_timedjoin_np)(thread, result, &real);
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
