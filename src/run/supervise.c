#include "run/supervise.h"

#include <fcntl.h>
#include <sys/wait.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/units.h"
#include "ledger/ledger.h"
#include "supervise/descendants.h"
#include "supervise/proxy.h"
#include "sys/descriptors.h"
#include "sys/program.h"
#include "sys/title.h"

/* SIGKILL is repeated, for what was forked in between. */
#define KILL_AGAIN_MS 100

/* Only a child's end is signalled, and the last of a tree need not be one. */
#define LOOK_AGAIN_MS 1000

struct supervisor {
    const struct supervision *terms;
    pid_t claim_holder;
    int report; /* where to write the wait status for the process in the foreground, or -1 */
    struct proxy proxy;
    int64_t due_ms; /* of the next signal to the tree */
    bool timed_out, has_claim;
};

/* A zombie counts, since its children may be on their way here. */
static stat_list list_tree(struct pool *pool, struct proxy *proxy)
{
    stat_list all = descendants_with_zombies(pool, getpid()), tree = {0};
    FOR_EACH(process, all) {
        bool belongs = process->parent == getpid() && !proxy_is_outside_job(proxy, process->pid);
        for (size_t i = 0; i < tree.count && !belongs; i++)
            belongs = tree.items[i].pid == process->parent;
        if (belongs)
            *LIST_ADD(pool, tree) = *process;
    }
    return tree;
}

static size_t signal_tree(struct supervisor *supervisor, int signal)
{
    AUTO_POOL struct pool pool = {0};
    stat_list tree = list_tree(&pool, &supervisor->proxy);
    if (signal)
        descendants_signal(&tree, signal);
    return tree.count;
}

static void enforce_time(struct supervisor *supervisor)
{
    int64_t now_ms = clock_now_ms();
    if (now_ms < supervisor->due_ms)
        return;
    bool is_first = !supervisor->timed_out;
    supervisor->timed_out = true;
    supervisor->due_ms = now_ms + (is_first ? TIME_LIMIT_GRACE_MS : KILL_AGAIN_MS);
    signal_tree(supervisor, is_first ? SIGTERM : SIGKILL);
    if (is_first)
        log_say("the job's %s is over: it has been sent SIGTERM, and has %s to end",
                supervisor->terms->time_limit_name, duration_text(TIME_LIMIT_GRACE_MS).text);
}

/* Ctrl-Z stops the supervisor with its job, and must not put off the end that it has promised. */
static void wake_at(int64_t time_ms)
{
    timer_t timer;
    struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGCONT};
    struct itimerspec when = {.it_value = clock_timespec(time_ms),
                              .it_interval = clock_timespec(TIME_LIMIT_GRACE_MS)};
    if (time_ms != NO_DEADLINE && timer_create(CLOCK_BOOTTIME, &event, &timer) == 0)
        timer_settime(timer, TIMER_ABSTIME, &when, NULL);
}

static int start_job(struct supervisor *supervisor, struct error *err)
{
    const struct supervision *terms = supervisor->terms;
    int result = terms->call
                     ? proxy_prepare_call(&supervisor->proxy, terms->call, terms->argument, err)
                     : proxy_prepare(&supervisor->proxy, terms->argv, err);
    if (result < 0)
        return result;
    log_drop_when_blocked(true);
    supervisor->has_claim =
        !terms->claim_id || ledger_name_job(terms->claim_id, supervisor->claim_holder,
                                            supervisor->proxy.job.pid, err) == 0;
    if (!supervisor->has_claim)
        log_warn("the claim will end if gpuherd is killed: %s", err->text);
    wake_at(terms->deadline_ms);
    return proxy_release(&supervisor->proxy, terms->argv, err);
}

static void report(struct supervisor *supervisor, int wait_status)
{
    if (supervisor->report < 0)
        return;
    (void)!write(supervisor->report, &wait_status, sizeof wait_status);
    close_fd(&supervisor->report);
    if (getppid() == supervisor->claim_holder)
        kill(supervisor->claim_holder, SIGCHLD);
}

/* Waits for what the command has left behind. Whoever ends the supervisor means to end that. */
static void wait_for_tree(struct supervisor *supervisor)
{
    sigset_t signals = program_stop_signals();
    sigaddset(&signals, SIGCHLD);
    for (;;) {
        while (waitpid(-1, NULL, WNOHANG | __WALL) > 0)
            continue;
        if (signal_tree(supervisor, 0) == 0)
            return;
        enforce_time(supervisor);
        struct timespec pause =
            clock_timespec(MIN(clock_ms_until(supervisor->due_ms), LOOK_AGAIN_MS));
        int signal = sigtimedwait(&signals, NULL, &pause);
        if (signal > 0 && signal != SIGCHLD)
            signal_tree(supervisor, signal);
    }
}

/* Those of the processes that still live, with their descendants as they are now. */
static stat_list follow_leftovers(struct pool *pool, const stat_list *known)
{
    stat_list found = {0};
    FOR_EACH(process, *known) {
        struct proc_stat now;
        bool is_listed = false;
        FOR_EACH(other, found)
            is_listed |= other->pid == process->pid;
        if (is_listed || proc_read_stat(proc_own_root(), process->pid, &now) < 0 ||
            now.start_ticks != process->start_ticks || proc_has_ended(&now))
            continue;
        *LIST_ADD(pool, found) = now;
        stat_list below = descendants_of(pool, now.pid);
        FOR_EACH(descendant, below)
            *LIST_ADD(pool, found) = *descendant;
    }
    return found;
}

/* Without --tree the claim ends with the command, but what that left behind must end in time. */
static void leave_timer_behind(struct supervisor *supervisor)
{
    AUTO_POOL struct pool pool = {0};
    stat_list left = list_tree(&pool, &supervisor->proxy);
    if (left.count == 0 || fork() != 0)
        return;
    setsid();
    descriptors_silence(STDERR_FILENO);
    descriptors_close_inherited();
    title_set("time limit");
    for (int signal = SIGTERM; left.count > 0;) {
        clock_sleep_until(MIN(supervisor->due_ms, clock_now_ms() + LOOK_AGAIN_MS));
        struct pool next = {0};
        left = follow_leftovers(&next, &left);
        pool_clear(&pool);
        pool = next;
        if (clock_now_ms() < supervisor->due_ms)
            continue;
        FOR_EACH(process, left)
            descendant_signal(process, signal);
        supervisor->due_ms =
            clock_now_ms() + (signal == SIGTERM ? TIME_LIMIT_GRACE_MS : KILL_AGAIN_MS);
        signal = SIGKILL;
    }
    _exit(0);
}

/* Returns a wait status. */
static int supervise(struct supervisor *supervisor)
{
    struct error err;
    int result = start_job(supervisor, &err), status = 0;
    if (result < 0) {
        log_say("%s", err.text);
        return W_EXITCODE(program_exit_code(result), 0);
    }
    while (!proxy_step(&supervisor->proxy, supervisor->due_ms, &status))
        enforce_time(supervisor);
    signal_probe_stop(&supervisor->proxy.probe);

    bool whole_tree = supervisor->terms->whole_tree;
    if (whole_tree && supervisor->has_claim && !supervisor->timed_out &&
        signal_tree(supervisor, 0) > 0) {
        setsid();
        descriptors_silence(STDERR_FILENO);
        report(supervisor, status);
    }
    if (whole_tree || supervisor->timed_out)
        wait_for_tree(supervisor);
    else
        leave_timer_behind(supervisor);
    proxy_close(&supervisor->proxy);
    return supervisor->timed_out ? W_EXITCODE(EXIT_TIMED_OUT, 0) : status;
}

static int supervise_in_child(void *argument)
{
    struct supervisor *supervisor = argument;
    return proxy_end_like(supervise(supervisor));
}

/* The shell gets its prompt back when the command ends, so the supervisor is a process apart. */
static int run_in_foreground(struct supervisor *supervisor)
{
    struct error err;
    int ends[2] = {-1, -1};
    int result =
        pipe2(ends, O_CLOEXEC | O_NONBLOCK) < 0 ? error_set(&err, errno, "cannot make a pipe") : 0;
    AUTO_CLOSE int reports = ends[0];
    supervisor->report = ends[1];
    struct proxy proxy;
    if (result == 0)
        result = proxy_prepare_call(&proxy, supervise_in_child, supervisor, &err);
    close_fd(&supervisor->report);
    if (result == 0)
        result = proxy_release(&proxy, supervisor->terms->argv, &err);
    if (result < 0) {
        log_say("%s", err.text);
        return W_EXITCODE(EXIT_WRAPPER_FAILED, 0);
    }
    int status = 0;
    while (!proxy_step(&proxy, NO_DEADLINE, &status) &&
           read(reports, &status, sizeof status) != sizeof status)
        continue;
    proxy_close(&proxy);
    return status;
}

int supervise_job(const struct supervision *supervision)
{
    struct supervisor supervisor = {.terms = supervision,
                                    .claim_holder = getpid(),
                                    .report = -1,
                                    .due_ms = supervision->deadline_ms};
    return proxy_end_like(supervision->whole_tree ? run_in_foreground(&supervisor)
                                                  : supervise(&supervisor));
}
