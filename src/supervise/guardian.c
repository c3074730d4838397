#include "supervise/guardian.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/log.h"
#include "supervise/descendants.h"
#include "supervise/descriptors.h"
#include "supervise/title.h"
#include "sys/program.h"

/* Killing is repeated, for what was forked meanwhile; ever less often, for what cannot die. */
#define FIRST_REPEAT_MS 2
#define LAST_REPEAT_MS 1000

/* The guardian's own view. */
struct ward {
    int socket;
    pid_t program; /* leads a process group; 0 once reaped, when the number could be reused */
    int64_t grace_ms, kill_at_ms, repeat_ms;
};

static void signal_all(const struct ward *ward, int signal)
{
    /* One call reaches most of them, at once and with no fork slipping through. */
    if (ward->program)
        killpg(ward->program, signal);
    AUTO_POOL struct pool pool = {0};
    stat_list all = descendants_of(&pool, getpid());
    FOR_EACH(process, all) {
        if (!ward->program || getpgid(process->pid) != ward->program)
            descendant_signal(process, signal);
        if (process->state == 'T')
            descendant_signal(process, SIGCONT);
    }
}

static void terminate(struct ward *ward)
{
    if (ward->kill_at_ms != NO_DEADLINE)
        return;
    ward->kill_at_ms = clock_now_ms() + ward->grace_ms;
    signal_all(ward, SIGTERM);
}

static void kill_all(struct ward *ward)
{
    signal_all(ward, SIGKILL);
    ward->kill_at_ms = clock_now_ms() + ward->repeat_ms;
    ward->repeat_ms = MIN(2 * ward->repeat_ms, LAST_REPEAT_MS);
}

static void take_order(struct ward *ward)
{
    int signal = 0;
    if (recv(ward->socket, &signal, sizeof signal, 0) != sizeof signal)
        close_fd(&ward->socket); /* the supervisor is dead */
    if (signal == SIGKILL)
        kill_all(ward);
    else
        terminate(ward);
}

static void report(const struct ward *ward, int wait_status)
{
    send(ward->socket, &wait_status, sizeof wait_status, MSG_NOSIGNAL);
}

/* Returns whether any child is left. */
static bool reap(struct ward *ward)
{
    int status = 0;
    pid_t pid = 0;
    while ((pid = waitpid(-1, &status, WNOHANG | __WALL)) > 0) {
        if (pid == ward->program) {
            ward->program = 0;
            report(ward, status);
        }
    }
    if (pid == 0 && !ward->program)
        terminate(ward);
    return pid == 0;
}

static void watch_over(struct ward *ward, int child_exits)
{
    while (reap(ward)) {
        struct pollfd events[] = {{ward->socket, POLLIN, 0}, {child_exits, POLLIN, 0}};
        poll(events, ARRAY_SIZE(events), clock_ms_until(ward->kill_at_ms));
        struct signalfd_siginfo info;
        if (events[0].revents)
            take_order(ward);
        if (events[1].revents)
            (void)!read(child_exits, &info, sizeof info);
        if (clock_now_ms() >= ward->kill_at_ms)
            kill_all(ward);
    }
}

static _Noreturn void guard(int socket, const struct spawn *spawn, int64_t grace_ms, int kept_fd)
{
    sigset_t signals;
    sigfillset(&signals);
    pthread_sigmask(SIG_SETMASK, &signals, NULL);
    setsid();
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    fcntl(kept_fd, F_SETFD, 0);
    descriptors_close_own(socket);
    fcntl(kept_fd, F_SETFD, FD_CLOEXEC);
    proc_forget_roots();
    descriptors_silence(STDIN_FILENO);
    sigemptyset(&signals);
    sigaddset(&signals, SIGCHLD);
    int child_exits = signalfd(-1, &signals, SFD_CLOEXEC);

    struct ward ward = {socket, 0, grace_ms, NO_DEADLINE, FIRST_REPEAT_MS};
    struct spawn apart = *spawn;
    apart.apart = true;
    struct spawned program;
    struct error err;
    int result = child_exits < 0 ? error_set(&err, errno, "cannot guard %s", spawn->argv[0])
                                 : spawn_prepare(&apart, &program, &err);
    if (result == 0) {
        title_set("guardian"); /* out of the way of `pkill gpuherd` */
        result = spawn_release(&program, &err);
    }
    if (result == 0) {
        ward.program = program.pid;
        watch_over(&ward, child_exits);
    } else {
        log_say("%s", err.text);
        report(&ward, W_EXITCODE(program_exit_code(result), 0));
    }
    _exit(0);
}

int guardian_start(struct guardian *guardian, const struct spawn *spawn, int64_t grace_ms,
                   int kept_fd, struct error *err)
{
    *guardian =
        (struct guardian){.program_ended = true, .wait_status = W_EXITCODE(EXIT_CANNOT_RUN, 0)};
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
        return error_set(err, errno, "cannot start %s", spawn->argv[0]);
    AUTO_CLOSE int own_end = ends[0];
    AUTO_CLOSE int guardians_end = ends[1];
    pid_t pid = fork();
    if (pid < 0)
        return error_set(err, errno, "cannot start %s", spawn->argv[0]);
    if (pid == 0)
        guard(guardians_end, spawn, grace_ms, kept_fd);
    *guardian = (struct guardian){.pid = pid, .socket = take_fd(&own_end)};
    return 0;
}

void guardian_order(const struct guardian *guardian, int signal)
{
    if (!guardian->pid)
        return;
    send(guardian->socket, &signal, sizeof signal, MSG_NOSIGNAL | MSG_DONTWAIT);
    kill(guardian->pid, SIGCONT); /* in case somebody has stopped it */
}

void guardian_update(struct guardian *guardian)
{
    if (!guardian->pid)
        return;
    int own_status = 0, status = 0;
    bool exited = waitpid(guardian->pid, &own_status, WNOHANG) != 0;
    ssize_t length = recv(guardian->socket, &status, sizeof status, MSG_DONTWAIT);
    if (length < 0 && errno == ECONNRESET) /* it left an order unread; its report comes next */
        length = recv(guardian->socket, &status, sizeof status, MSG_DONTWAIT);
    if (!guardian->program_ended && (length >= 0 || exited)) {
        guardian->program_ended = true;
        guardian->wait_status = length == sizeof status ? status : W_EXITCODE(0, SIGKILL);
    }
    if (exited) {
        guardian->pid = 0;
        guardian->was_killed = own_status != 0;
        close_fd(&guardian->socket);
    }
}
