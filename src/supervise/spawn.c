#include "supervise/spawn.h"

#include <fcntl.h>
#include <sys/wait.h>

#include "base/cleanup.h"
#include "sys/file.h"
#include "sys/program.h"

struct exec_failure {
    int result;
    struct error err;
};

struct spawn_signals spawn_take_signals(const sigset_t *blocked)
{
    struct spawn_signals inherited;
    pthread_sigmask(SIG_BLOCK, blocked, &inherited.mask);
    sigaction(SIGCHLD, &(struct sigaction){.sa_handler = SIG_DFL}, &inherited.on_child);
    return inherited;
}

static _Noreturn void become(const struct spawn *spawn, int report)
{
    sigaction(SIGCHLD, &spawn->signals->on_child, NULL);
    pthread_sigmask(SIG_SETMASK, &spawn->signals->mask, NULL);
    struct exec_failure failure = {0};
    failure.result = program_exec(spawn->argv, &failure.err);
    file_write_all(report, &failure, sizeof failure);
    _exit(program_exit_code(failure.result));
}

pid_t spawn_program(const struct spawn *spawn, struct error *err)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return error_set(err, errno, "cannot start %s", spawn->argv[0]);
    AUTO_CLOSE int report = ends[0];
    pid_t pid = fork();
    if (pid == 0)
        become(spawn, ends[1]);
    close_fd(&ends[1]);
    if (pid < 0)
        return error_set(err, errno, "cannot start %s", spawn->argv[0]);

    struct exec_failure failure;
    if (TEMP_FAILURE_RETRY(read(report, &failure, sizeof failure)) != sizeof failure)
        return pid;
    waitpid(pid, NULL, 0);
    *err = failure.err;
    return failure.result;
}
