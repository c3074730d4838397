#include "supervise/foreground.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/stat.h>
#include <unistd.h>

int foreground_open(void)
{
    /* The rest of a pipeline, perhaps a pager, is in this group and needs the terminal too. */
    struct stat output;
    if (getpgrp() != getpid() || (fstat(STDOUT_FILENO, &output) == 0 && S_ISFIFO(output.st_mode)))
        return -1;
    return open("/dev/tty", O_RDONLY | O_NOCTTY | O_CLOEXEC);
}

void foreground_follow(int terminal, pid_t job)
{
    /* Whatever touched the terminal in the meantime has been stopped for it. */
    if (getpgid(job) == job && tcgetpgrp(terminal) == getpgrp() && tcsetpgrp(terminal, job) == 0)
        killpg(job, SIGCONT);
}

void foreground_recover(int terminal, pid_t job)
{
    if (tcgetpgrp(terminal) == job)
        tcsetpgrp(terminal, getpgrp());
}
