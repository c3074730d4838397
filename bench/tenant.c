/* tenant FIFO LOCK STUBBORN-PROCESSES
 *
 * A service for owner.c to evict. It writes the time to the FIFO when it is ready, and again when
 * SIGTERM arrives. With 0 it then ends; otherwise it is a tree of that many, which ignore it. */

#include "clock.h"

#include <err.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/file.h>
#include <unistd.h>

static void stamp(int fifo)
{
    long long time_ns = now_ns();
    if (write(fifo, &time_ns, sizeof time_ns) < 0)
        err(1, "write");
}

int main(int argc, char **argv)
{
    if (argc != 4)
        errx(2, "usage: tenant FIFO LOCK STUBBORN-PROCESSES");
    long stubborn = strtol(argv[3], NULL, 10);
    int fifo = open(argv[1], O_WRONLY | O_CLOEXEC);
    int lock = open(argv[2], O_RDONLY | O_CLOEXEC);
    if (fifo < 0 || lock < 0 || flock(lock, LOCK_SH) < 0)
        err(1, "open %s and %s", argv[1], argv[2]);

    sigset_t term;
    sigemptyset(&term);
    sigaddset(&term, SIGTERM);
    sigprocmask(SIG_BLOCK, &term, NULL);
    for (long i = 1; i < stubborn; i++)
        if (fork() == 0)
            return pause();

    stamp(fifo);
    sigwaitinfo(&term, NULL);
    stamp(fifo);
    return stubborn ? pause() : 0;
}
