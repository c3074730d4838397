#include "jobs/tracker.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "base/cleanup.h"
#include "base/command_line.h"
#include "base/log.h"
#include "claim/claim.h"
#include "claim/settled_peak.h"
#include "gpu/frameworks.h"
#include "gpu/visible.h"
#include "history/history.h"
#include "jobs/attempt.h"
#include "jobs/dispatcher_process.h"
#include "jobs/out_of_memory.h"
#include "jobs/preemption.h"
#include "jobs/process_limits.h"
#include "jobs/task_log.h"
#include "ledger/nesting.h"
#include "supervise/descendants.h"
#include "sys/descriptors.h"
#include "sys/program.h"
#include "sys/title.h"

/* A shorter task is measured by the kernel alone, since starting the driver would cost more. */
#define SAMPLING_DELAY_MS 100

#define LEFTOVER_GRACE_MS 5000
#define KILL_AGAIN_MS 100 /* for what was forked in between */
#define WRITE_AGAIN_MS 1000

/* The descriptors that the tracker keeps of the dispatcher's. */
enum {
    REPORT_FD = 3,
    LEDGER_FD,
    FIRST_OWN_FD
};

struct claim_report {
    int result;
    struct error err;
};

struct tracker {
    struct task_launch launch;
    pid_t dispatcher;
    struct pool pool;
    struct proxy proxy;
    struct record claim; /* with no GPU it is never written, and only has the ID */
    struct event start;
    const char *log_path;
    off_t log_start;
    int signal_fd, wakeup_fd;

    int64_t started_us;
    struct settled_peak peak;
    atomic_bool sees_other_program;
    enum ending ending; /* other than ENDING_EXITED once the command has been told to stop */
    int64_t kill_ms;
    bool was_signalled;
};

/* Static, because the sampler's thread may outlive any function. */
static struct tracker tracker;

/* In the command's process. A session of its own keeps its `kill 0` from the tracker. */
static int exec_command(void *argument)
{
    (void)argument;
    const struct job *job = tracker.launch.job;
    int log = open(tracker.log_path, O_WRONLY | O_APPEND | O_CLOEXEC);
    if (log < 0 || dup2(log, STDOUT_FILENO) < 0 || dup2(log, STDERR_FILENO) < 0)
        return EXIT_WRAPPER_FAILED;
    setsid();
    umask((mode_t)job->umask);
    process_limits_apply(&job->limits);
    if (chdir(job->folder) < 0) {
        log_say("cannot enter %s: %m", job->folder);
        return EXIT_WRAPPER_FAILED;
    }
    if (job->caps_frameworks) {
        string_list changes =
            frameworks_environment(&tracker.pool, &tracker.launch.requester->step.selection.picked,
                                   tracker.claim.demand.claim_bytes, tracker.launch.words.items[0]);
        program_change_environment(&changes);
    }
    struct error err;
    int result = program_exec(strings_to_argv(&tracker.pool, &tracker.launch.words), &err);
    log_say("%s", err.text);
    return program_exit_code(result);
}

static void set_environment(void)
{
    struct pool *pool = &tracker.pool;
    const struct task_launch *launch = &tracker.launch;
    const struct requester *requester = launch->requester;
    string_list changes =
        gpu_environment(pool, &requester->gpus, &requester->step.selection.picked);
    strings_add(pool, &changes, pool_printf(pool, "GPUHERD_JOB=%d", launch->job->number));
    strings_add(pool, &changes, pool_printf(pool, "GPUHERD_TASK=%d", launch->task));
    program_change_environment(&changes);
    if (launch->claim)
        nesting_export(&tracker.claim);
}

static const char *list_indices(const gpu_refs *gpus)
{
    string_list indices = {0};
    FOR_EACH(gpu, *gpus)
        strings_add(&tracker.pool, &indices, pool_printf(&tracker.pool, "%d", (*gpu)->index));
    return indices.count > 0 ? strings_join(&tracker.pool, &indices, ",") : NULL;
}

/* Under the ledger's lock, so it touches no other file. The command waits to be released. */
static int fork_command_and_claim(struct error *err)
{
    const struct task_launch *launch = &tracker.launch;
    tracker.claim =
        launch->claim ? *launch->claim : (struct record){.id = ledger_new_id(&tracker.pool)};
    tracker.claim.command = command_text(&tracker.pool, &launch->words);
    tracker.log_path = task_log_path(&tracker.pool, launch->job, launch->task);
    set_environment();
    int result = proxy_prepare_detached(&tracker.proxy, exec_command, NULL, err);
    if (result < 0)
        return result;
    struct proc_stat command;
    if ((result = proc_read_stat(proc_own_root(), tracker.proxy.job.pid, &command)) < 0)
        return error_set(err, -result, "cannot read the task's process in /proc");
    if ((tracker.wakeup_fd = wakeup_open(tracker.claim.id)) < 0)
        return error_set(err, -tracker.wakeup_fd, "cannot open a socket to be woken by");
    tracker.start = (struct event){
        .kind = EVENT_START,
        .task = launch->task,
        .attempt = (int)state_task(launch->state, launch->task)->attempts + 1,
        .processes = attempt_describe(&command),
        .id = tracker.claim.id,
        .gpus = list_indices(&launch->requester->step.selection.picked),
    };
    if (!launch->claim)
        return 0;
    ledger_bind_to_self(&tracker.claim);
    ledger_bind_job(&tracker.claim, &command);
    result = ledger_add(launch->lock, &tracker.claim, err); /* its descriptor stays open */
    return MIN(result, 0);
}

/* gpuherd's own messages go to the log too. */
static int open_log(struct error *err)
{
    AUTO_CLOSE int log = open(tracker.log_path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600);
    if (log < 0 || dup2(log, STDERR_FILENO) < 0)
        return error_set(err, errno, "cannot write %s", tracker.log_path);
    return 0;
}

/* NULL if another tracker, or a `cancel`, came first in the journal. */
static const struct attempt *own_attempt(void)
{
    const struct attempt *attempt = state_attempt(tracker.launch.state, tracker.launch.task);
    return attempt && strcmp(attempt->id, tracker.claim.id) == 0 ? attempt : NULL;
}

static int record_start(struct error *err)
{
    const struct task_launch *launch = &tracker.launch;
    const struct record *borrower = launch->claim ? claim_evict_borrowers(launch->requester) : NULL;
    if (borrower)
        return error_say(err, ETIMEDOUT, "the borrower with PID %d has not left its GPU",
                         borrower->pid);
    int result = open_log(err);
    return result < 0 ? result : journal_append(launch->job, launch->state, tracker.start, err);
}

static size_t signal_tree(int signal)
{
    AUTO_POOL struct pool pool = {0};
    stat_list tree = descendants_with_zombies(&pool, getpid());
    descendants_signal(&tree, signal);
    return tree.count;
}

/* The first reason stands, and the shortest grace. */
static void stop_command(enum ending ending, int64_t grace_ms)
{
    tracker.kill_ms = MIN(tracker.kill_ms, clock_now_ms() + grace_ms);
    if (tracker.ending != ENDING_EXITED)
        return;
    tracker.ending = ending;
    signal_tree(SIGTERM);
}

static void on_gpu_reading(void *owner, gpu_list *gpus, const struct summary *so_far,
                           bool has_computed)
{
    (void)owner;
    if (tracker.claim.sibling_key)
        settled_peak_note(&tracker.peak, gpus, so_far, has_computed);
    if (!tracker.claim.yields)
        return;
    tracker.sees_other_program = preemption_by_program(&tracker.claim, gpus);
    wakeup_send(tracker.claim.id); /* not all who make a claim wake every task that must yield */
}

static void look_for_orders(void)
{
    struct error ignored;
    const struct job *job = tracker.launch.job;
    journal_read(job, tracker.launch.state, &ignored);
    const struct attempt *attempt = own_attempt();
    if (attempt && attempt->cancelled)
        stop_command(ENDING_CANCELLED, CANCEL_GRACE_MS);
    const gpu_list *gpus = &tracker.launch.requester->gpus;
    if (tracker.claim.yields &&
        (tracker.sees_other_program || preemption_by_ledger(&tracker.claim, gpus)))
        stop_command(ENDING_PREEMPTED, job->grace_ms);
}

static void sleep_until(int64_t time_ms)
{
    struct pollfd fds[] = {{.fd = tracker.signal_fd, .events = POLLIN},
                           {.fd = tracker.wakeup_fd, .events = POLLIN}};
    poll(fds, ARRAY_SIZE(fds), clock_ms_until(time_ms));
    for (struct signalfd_siginfo info; read(tracker.signal_fd, &info, sizeof info) > 0;)
        tracker.was_signalled |= info.ssi_signo != SIGCHLD;
    if (tracker.was_signalled) /* as when the machine shuts down */
        stop_command(ENDING_LOST, CANCEL_GRACE_MS);
    if (fds[1].revents) {
        wakeup_drain(tracker.wakeup_fd);
        look_for_orders();
    }
}

/* Returns the command's wait status. */
static int supervise_command(void)
{
    int64_t limit_ms = tracker.launch.requester->waiter_record.time_limit_ms;
    int64_t since_us = tracker.launch.claim ? tracker.claim.since_us : tracker.started_us;
    int64_t deadline_ms = limit_ms ? since_us / 1000 + limit_ms : NO_DEADLINE;
    int64_t sampling_ms = tracker.started_us / 1000 + SAMPLING_DELAY_MS;
    for (int status = 0;;) {
        sleep_until(MIN(MIN(deadline_ms, sampling_ms), tracker.kill_ms));
        if (proxy_reap(&tracker.proxy, &status))
            return status;
        int64_t now_ms = clock_now_ms();
        if (now_ms >= sampling_ms) {
            sampling_ms = NO_DEADLINE;
            tracker.launch.meter->start(
                &tracker.proxy, tracker.started_us, (struct gpu_listener){on_gpu_reading, NULL},
                (enum enforcement)MAX(0, MIN(tracker.launch.job->enforcement, ENFORCE_KILL)),
                tracker.claim.demand.claim_bytes);
        }
        if (now_ms >= deadline_ms) {
            deadline_ms = NO_DEADLINE;
            stop_command(ENDING_TIMED_OUT, TIME_LIMIT_GRACE_MS);
        }
        if (now_ms >= tracker.kill_ms) {
            tracker.kill_ms = now_ms + KILL_AGAIN_MS;
            signal_tree(SIGKILL);
        }
    }
}

/* As a subreaper it is the parent of whatever is left. A wait does not see the driver's process. */
static bool has_leftovers(void)
{
    siginfo_t info;
    proxy_reap(&tracker.proxy, &(int){0});
    return waitid(P_ALL, 0, &info, WEXITED | WNOHANG | WNOWAIT) == 0 &&
           !descendants_all_serve_other_jobs();
}

static void end_leftovers(void)
{
    enum ending ending = tracker.ending;
    if (ending == ENDING_EXITED && has_leftovers()) {
        log_say("the command has exited, so the processes that it left running are ended");
        stop_command(ENDING_CANCELLED, LEFTOVER_GRACE_MS);
    }
    while (has_leftovers()) {
        if (clock_now_ms() >= tracker.kill_ms) {
            tracker.kill_ms = clock_now_ms() + KILL_AGAIN_MS;
            signal_tree(SIGKILL);
        }
        sleep_until(tracker.kill_ms);
    }
    tracker.ending = ending;
}

/* Only the claim is given up meanwhile: a task that has run must not look lost. */
static void record_end(struct event end)
{
    struct error err;
    const struct task_launch *launch = &tracker.launch;
    for (int result; (result = journal_append(launch->job, launch->state, end, &err)) < 0;) {
        if (result == -ENOENT)
            return;
        if (launch->claim)
            ledger_remove(&tracker.claim, &err);
        clock_sleep_until(clock_now_ms() + WRITE_AGAIN_MS);
    }
}

/* A task that redirects its output leaves its log empty. */
static bool ran_out_of_memory(const struct summary *summary, int64_t share_bytes)
{
    if (*task_log_end(&tracker.pool, tracker.log_path, tracker.log_start))
        return out_of_memory_by_log(tracker.log_path, tracker.log_start);
    return out_of_memory_by_use(&tracker.claim, share_bytes,
                                (int64_t)summary->peak_fullest_gpu_bytes.value);
}

static struct event describe_end(int wait_status, const struct summary *summary,
                                 int64_t share_bytes)
{
    struct event end = {
        .kind = EVENT_END,
        .task = tracker.start.task,
        .attempt = tracker.start.attempt,
        .ending = tracker.ending,
        .exit_code = program_status_code(wait_status),
        .wall_ms = (int64_t)(summary->wall_secs * 1000),
        .peak_mib = (int64_t)(summary->peak_gpu_bytes.value / MIB),
        .share_mib = share_bytes / MIB,
    };
    if (end.ending == ENDING_TIMED_OUT) {
        end.exit_code = EXIT_TIMED_OUT;
        log_say("the task's %s was over", requester_time_limit_name(tracker.launch.requester));
    }
    if (end.ending == ENDING_PREEMPTED)
        log_say("the task gave way to other work, and will run again");
    /* A "whole" claim beneath another's share is a share too, but one that cannot grow. */
    bool is_learnt =
        tracker.claim.sibling_key &&
        (tracker.peak.shrunk_bytes > 0 || tracker.launch.requester->request.demand.claim_bytes > 0);
    if (end.ending == ENDING_EXITED && end.exit_code != 0 && is_learnt &&
        (summary->overrun == ENFORCE_KILL || ran_out_of_memory(summary, share_bytes))) {
        end.ending = ENDING_OUT_OF_MEMORY;
        log_say("the task ran out of GPU memory in a learnt share of %s, and will get more",
                size_text(share_bytes).text);
    }
    if (end.ending == ENDING_EXITED && end.exit_code != 0 && summary->overrun == ENFORCE_KILL)
        end.ending = ENDING_OVERRAN;
    return end;
}

static void add_to_history(const struct event *end, struct summary *summary)
{
    const struct job *job = tracker.launch.job;
    struct history_job described = {
        .name = job->name, .folder = job->folder, .command = tracker.claim.command};
    snprintf(described.id.text, sizeof described.id.text, "%s", job->history_id);
    struct allowance allowance = {.claimed = tracker.launch.claim != NULL,
                                  .is_auto = job->memory_is_auto,
                                  .claim_bytes = end->share_mib * MIB,
                                  .gpu_count = (int)tracker.claim.gpus.count};
    /* One that was stopped is no measure of the job, however it has exited. */
    bool stopped_quietly = end->ending != ENDING_EXITED && end->exit_code == 0;
    summary->exit_code = reading_of(stopped_quietly ? 128 + SIGTERM : end->exit_code);
    history_record(&described, allowance, summary, end->ending == ENDING_OUT_OF_MEMORY);
}

static void run_attempt(void)
{
    struct error err;
    sigset_t signals = program_stop_signals();
    sigaddset(&signals, SIGCHLD);
    tracker.signal_fd = signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK);
    tracker.peak = settled_peak_for(tracker.claim.id, &tracker.launch.requester->estimate);
    if (tracker.start.attempt > 1)
        log_say("attempt %d", tracker.start.attempt);
    tracker.log_start = lseek(STDERR_FILENO, 0, SEEK_END);
    tracker.started_us = clock_now_us();
    proxy_release(&tracker.proxy, (char *[]){NULL}, &err);
    if (own_attempt()->cancelled || tracker.claim.yields)
        look_for_orders();

    int status = supervise_command();
    struct summary summary;
    tracker.launch.meter->finish(&tracker.proxy, tracker.started_us, &summary);
    end_leftovers();
    int64_t shrunk_bytes = tracker.peak.shrunk_bytes;
    struct event end = describe_end(status, &summary,
                                    shrunk_bytes ? shrunk_bytes : tracker.claim.demand.claim_bytes);
    add_to_history(&end, &summary); /* first, so that whoever sees the end finds it there */
    record_end(end);
}

static void keep_only(int report_fd, struct ledger_lock *lock)
{
    int report = fcntl(report_fd, F_DUPFD, FIRST_OWN_FD);
    int ledger = fcntl(lock ? lock->dir : report_fd, F_DUPFD, FIRST_OWN_FD);
    dup3(report, REPORT_FD, O_CLOEXEC);
    dup3(ledger, LEDGER_FD, O_CLOEXEC);
    descriptors_close_from(FIRST_OWN_FD);
    if (lock) {
        lock->dir = LEDGER_FD;
        sigfillset(&lock->signal_mask); /* which the unlocking sets, and the proxy needs */
    }
}

static int run_tracker(int report_fd)
{
    const struct task_launch *launch = &tracker.launch;
    keep_only(report_fd, launch->lock);
    setsid();
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    title_set(pool_printf(&tracker.pool, TRACKER_NAME " %d.%d", launch->job->number, launch->task));

    struct claim_report report = {0};
    report.result = fork_command_and_claim(&report.err);
    if (launch->lock)
        ledger_unlock(launch->lock);
    (void)!write(REPORT_FD, &report, sizeof report);
    close(REPORT_FD);
    if (report.result < 0)
        return EXIT_FAILURE;

    struct error err;
    if (record_start(&err) < 0) {
        if (strcmp(launch->state->blocked, err.text) != 0)
            journal_append(launch->job, launch->state,
                           (struct event){.kind = EVENT_BLOCKED, .text = err.text}, &report.err);
        return EXIT_FAILURE;
    }
    if (own_attempt())
        run_attempt();
    /* Its dispatcher learns of the end by SIGCHLD. If that is gone, the job must still go on. */
    if (getppid() != tracker.dispatcher && !tracker.was_signalled)
        dispatcher_ensure(launch->spool, launch->program, &err);
    return 0;
}

pid_t tracker_start(const struct task_launch *launch, struct error *err)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return error_set(err, errno, "cannot make a pipe");
    AUTO_CLOSE int reports = ends[0];
    pid_t dispatcher = getpid(), pid = fork();
    if (pid == 0) {
        tracker =
            (struct tracker){.launch = *launch, .dispatcher = dispatcher, .kill_ms = NO_DEADLINE};
        _exit(run_tracker(ends[1]));
    }
    close_fd(&ends[1]);
    if (pid < 0)
        return error_set(err, errno, "cannot start a process");
    struct claim_report report;
    if (TEMP_FAILURE_RETRY(read(reports, &report, sizeof report)) != sizeof report)
        return error_say(err, ECHILD, "a task's tracker was killed before the task could start");
    *err = report.err;
    return report.result < 0 ? report.result : pid;
}
