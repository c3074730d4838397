#include "jobs/dispatcher.h"

#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "base/cleanup.h"
#include "base/text.h"
#include "jobs/active_job.h"
#include "jobs/dispatcher_process.h"
#include "sys/descriptors.h"

/* Every waiter slows every decision on the machine, and those further back could hardly start. */
#define QUEUED_JOB_LIMIT 64
#define LIKE_JOB_LIMIT 32

#define RUNNING_TASK_LIMIT 512

/* A job starts so many tasks in a row before the dispatcher sees to anything else. */
#define BURST_LIMIT 64

#define RESCAN_MS 1000 /* after the spool could not be read */
#define EXPIRE_EVERY_MS (24 * 3600 * 1000)

struct dispatcher {
    struct pool pool;
    struct task_launch pattern;
    struct stat program;
    struct dispatcher_lock lock;
    int signal_fd;
    LIST_OF(struct active_job *) jobs; /* by priority, and then by number */
    int64_t scan_ms;                   /* when every job is next looked at */
    bool has_unread_jobs;
};

static struct active_job *find_job(const struct dispatcher *dispatcher, int number)
{
    FOR_EACH(active, dispatcher->jobs)
        if ((*active)->spooled.job.number == number)
            return *active;
    return NULL;
}

static int compare_jobs(const void *left, const void *right)
{
    const struct job *a = &(*(struct active_job *const *)left)->spooled.job;
    const struct job *b = &(*(struct active_job *const *)right)->spooled.job;
    return a->spec.priority != b->spec.priority ? COMPARE(b->spec.priority, a->spec.priority)
                                                : COMPARE(a->number, b->number);
}

static void free_job(struct active_job *active)
{
    active_job_close(active);
    free(active);
}

static void update_job(struct dispatcher *dispatcher, struct active_job *active)
{
    int64_t check_ms = active_job_update(active);
    if (check_ms != NO_DEADLINE)
        dispatcher->scan_ms = MIN(dispatcher->scan_ms, clock_now_ms() + check_ms);
}

/* A job that is damaged, or of a later release, is left as it is: `jobs` reports it. */
static void add_job(struct dispatcher *dispatcher, int number)
{
    struct error ignored;
    struct active_job *active = must_have(malloc(sizeof *active));
    int result = active_job_open(active, number, dispatcher->pattern, &ignored);
    if (result == 0) {
        *LIST_ADD(&dispatcher->pool, dispatcher->jobs) = active;
        return;
    }
    free_job(active);
    if (result == -ENOENT)
        spool_deactivate(dispatcher->pattern.spool, number);
    else if (result != -EINVAL && result != -ENOTSUP)
        dispatcher->has_unread_jobs = true;
}

/* The caller has the spool's lock, so that no job is seen half added. */
static void add_new_jobs(struct dispatcher *dispatcher)
{
    AUTO_POOL struct pool pool = {0};
    struct error ignored;
    job_numbers numbers;
    dispatcher->has_unread_jobs =
        spool_list_active(&pool, dispatcher->pattern.spool, &numbers, &ignored) < 0;
    FOR_EACH(number, numbers)
        if (!find_job(dispatcher, *number))
            add_job(dispatcher, *number);
    LIST_SORT(dispatcher->jobs, compare_jobs);
}

static bool is_deleted(const char *path)
{
    return access(path, F_OK) < 0 && errno == ENOENT;
}

static void scan(struct dispatcher *dispatcher)
{
    AUTO_SPOOL_UNLOCK struct spool_lock lock = {0};
    struct error ignored;
    dispatcher->has_unread_jobs = spool_lock(dispatcher->pattern.spool, &lock, &ignored) < 0;
    if (lock.held)
        add_new_jobs(dispatcher);
    spool_unlock(&lock);
    dispatcher->scan_ms = dispatcher->has_unread_jobs ? clock_now_ms() + RESCAN_MS : NO_DEADLINE;
    FOR_EACH(active, dispatcher->jobs)
        update_job(dispatcher, *active);
}

/* The next task of this job, and of those behind it, arrives now: whoever has waited goes first. */
static void renew_turns(struct dispatcher *dispatcher, struct active_job **ended)
{
    const struct job *job = &(*ended)->spooled.job;
    for (struct active_job **other = dispatcher->jobs.items;
         other < dispatcher->jobs.items + dispatcher->jobs.count; other++) {
        if ((*other)->is_queued && (other >= ended || (*other)->spooled.job.number > job->number) &&
            (*other)->spooled.job.spec.series.yields == job->spec.series.yields)
            (*other)->turn_us = clock_now_us();
    }
}

static void reap(struct dispatcher *dispatcher)
{
    for (struct signalfd_siginfo info; read(dispatcher->signal_fd, &info, sizeof info) > 0;)
        continue;
    int status = 0;
    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
        FOR_EACH(active, dispatcher->jobs) {
            if (active_job_reap(*active, pid, status)) {
                update_job(dispatcher, *active);
                renew_turns(dispatcher, active);
                break;
            }
        }
    }
}

/* One that has expired holds nothing up, which only a `retry` long after can meet. */
static enum task_state state_of(const struct dispatcher *dispatcher, const char *name)
{
    struct error ignored;
    struct job_ref ref = {0};
    job_ref_parse(name, &ref, &ignored);
    if (find_job(dispatcher, ref.job))
        return TASK_RUNNING;
    AUTO_SPOOLED struct spooled_job earlier = {0};
    int result = spooled_open(dispatcher->pattern.spool, ref.job, false, &earlier, &ignored);
    return result == 0         ? state_overall(&earlier.state)
           : result == -ENOENT ? TASK_SUCCEEDED
                               : TASK_QUEUED;
}

static void check_earlier_jobs(const struct dispatcher *dispatcher, struct active_job *active)
{
    AUTO_POOL struct pool pool = {0};
    struct error ignored;
    struct spooled_job *spooled = &active->spooled;
    active->is_released = true;
    FOR_EACH(name, spooled->job.after) {
        enum task_state state = state_of(dispatcher, *name);
        active->is_released &= state == TASK_SUCCEEDED;
        if (state > TASK_SUCCEEDED && spooled->state.counts[TASK_QUEUED] > 0) {
            const char *why = pool_printf(&pool, "job %s did not succeed", *name);
            journal_append(&spooled->job, &spooled->state,
                           (struct event){.kind = EVENT_SKIP, .text = why}, &ignored);
        }
    }
}

/* Under the lock, so that a `retry` either comes before this or makes the job active again. */
static bool finish_job(const struct dispatcher *dispatcher, struct active_job *active)
{
    AUTO_SPOOL_UNLOCK struct spool_lock lock = {0};
    struct error ignored;
    struct spooled_job *spooled = &active->spooled;
    bool is_gone = active->pause_ms && is_deleted(spooled->job.path);
    if (active->children.count > 0 || (state_unfinished(&spooled->state) > 0 && !is_gone))
        return false;
    journal_sync(&spooled->job, &ignored);
    spool_lock(dispatcher->pattern.spool, &lock, &ignored);
    journal_read(&spooled->job, &spooled->state, &ignored);
    if (state_unfinished(&spooled->state) > 0 && !is_gone)
        return false;
    if (!is_gone)
        active_job_notify(active);
    spool_deactivate(dispatcher->pattern.spool, spooled->job.number);
    return true;
}

/* A job's end may release or skip others, which may end in their turn. */
static void settle_jobs(struct dispatcher *dispatcher, bool has_news)
{
    do {
        FOR_EACH(active, dispatcher->jobs)
            if (has_news && !(*active)->is_released)
                check_earlier_jobs(dispatcher, *active);
        size_t kept = 0;
        FOR_EACH(active, dispatcher->jobs) {
            if (finish_job(dispatcher, *active))
                free_job(*active);
            else
                dispatcher->jobs.items[kept++] = *active;
        }
        has_news = kept < dispatcher->jobs.count;
        dispatcher->jobs.count = kept;
    } while (has_news);
}

static bool are_alike(const struct claim_spec *a, const struct claim_spec *b)
{
    const char *a_gpu = a->gpu_names.count ? a->gpu_names.items[0] : NULL;
    const char *b_gpu = b->gpu_names.count ? b->gpu_names.items[0] : NULL;
    return a->request.min_gpus == b->request.min_gpus && text_equal(a_gpu, b_gpu) &&
           a->request.demand.claim_bytes == b->request.demand.claim_bytes &&
           text_equal(a->request.gpu_type, b->request.gpu_type) &&
           a->series.yields == b->series.yields;
}

static bool has_place(const struct claim_spec *const queued[], size_t count,
                      const struct claim_spec *spec)
{
    size_t alike = 0;
    for (size_t i = 0; i < count && count < QUEUED_JOB_LIMIT; i++)
        alike += are_alike(queued[i], spec);
    return count < QUEUED_JOB_LIMIT && alike < LIKE_JOB_LIMIT;
}

/* Returns whether a job has more to start at once. */
static bool start_tasks(struct dispatcher *dispatcher)
{
    size_t running = 0, queued_count = 0;
    const struct claim_spec *queued[QUEUED_JOB_LIMIT];
    FOR_EACH(active, dispatcher->jobs)
        running += active_job_running(*active);
    FOR_EACH(ref, dispatcher->jobs) {
        struct active_job *active = *ref;
        const struct claim_spec *spec = &active->spooled.job.spec;
        bool waits = false;
        for (int started = 0;
             !waits && running < RUNNING_TASK_LIMIT && active_job_wants_start(active) &&
             has_place(queued, queued_count, spec);
             started++) {
            if (started == BURST_LIMIT)
                return true;
            /* An open driver blocks the reset of a GPU, but so does a running task. */
            bool has_started = active_job_advance(active, running > 0 && queued_count == 0);
            waits = !has_started && active->series.sleeps;
            running += has_started;
        }
        if (waits)
            queued[queued_count++] = spec;
        else if (active->is_queued)
            active_job_leave_queue(active);
    }
    return false;
}

/* Returns whether a command or a tracker has asked it to look at the spool. */
static bool sleep_until_needed(struct dispatcher *dispatcher, int64_t until_ms)
{
    AUTO_POOL struct pool pool = {0};
    LIST_OF(struct pollfd) fds = {0};
    *LIST_ADD(&pool, fds) = (struct pollfd){.fd = dispatcher->lock.wakeup_fd, .events = POLLIN};
    *LIST_ADD(&pool, fds) = (struct pollfd){.fd = dispatcher->signal_fd, .events = POLLIN};
    FOR_EACH(ref, dispatcher->jobs) {
        struct active_job *active = *ref;
        until_ms = MIN(until_ms, series_due_ms(&active->series));
        if (active->resume_ms)
            until_ms = MIN(until_ms, active->resume_ms);
        if (active->resume_ms <= clock_now_ms())
            active->resume_ms = 0;
        for (size_t i = 0; active->series.sleeps && i < active->series.watch.fds.count; i++)
            *LIST_ADD(&pool, fds) = active->series.watch.fds.items[i];
    }
    poll(fds.items, fds.count, clock_ms_until(until_ms));
    if (fds.items[0].revents)
        wakeup_drain(dispatcher->lock.wakeup_fd);
    return fds.items[0].revents != 0;
}

static bool is_upgraded(const struct dispatcher *dispatcher)
{
    struct stat now;
    return stat(dispatcher->pattern.program, &now) == 0 &&
           access(dispatcher->pattern.program, X_OK) == 0 &&
           (now.st_ino != dispatcher->program.st_ino || now.st_dev != dispatcher->program.st_dev);
}

/* Somebody who has deleted the spool may have a second dispatcher in the new one. */
static bool has_lost_lock(const struct dispatcher *dispatcher)
{
    struct stat file;
    return fstat(dispatcher->lock.fd, &file) == 0 && file.st_nlink == 0;
}

/* Under the spool's lock, so that a `submit` finds either its job taken or no dispatcher. */
static bool retire_if_idle(struct dispatcher *dispatcher)
{
    AUTO_SPOOL_UNLOCK struct spool_lock lock = {0};
    struct error ignored;
    if (spool_lock(dispatcher->pattern.spool, &lock, &ignored) == 0)
        add_new_jobs(dispatcher);
    if (dispatcher->jobs.count > 0 || dispatcher->has_unread_jobs)
        return false;
    dispatcher_unlock(&dispatcher->lock);
    return true;
}

/* Returns whether a newer program is to take over. */
static bool dispatch_all(struct dispatcher *dispatcher, struct expiry expiry)
{
    int64_t expire_ms = clock_now_ms() + EXPIRE_EVERY_MS;
    for (bool is_woken = true; !has_lost_lock(dispatcher);) {
        reap(dispatcher);
        is_woken |= clock_now_ms() >= dispatcher->scan_ms;
        if (is_woken && is_upgraded(dispatcher))
            return true;
        if (is_woken)
            scan(dispatcher);
        settle_jobs(dispatcher, is_woken);
        if (dispatcher->jobs.count == 0 && !dispatcher->has_unread_jobs) {
            if (retire_if_idle(dispatcher))
                return false;
            is_woken = true;
            continue;
        }
        bool has_more = start_tasks(dispatcher);
        if (clock_now_ms() >= expire_ms) {
            expiry_apply(dispatcher->pattern.spool, expiry);
            expire_ms = clock_now_ms() + EXPIRE_EVERY_MS;
        }
        is_woken = sleep_until_needed(dispatcher, has_more ? 0 : dispatcher->scan_ms);
    }
    return false;
}

/* Tasks inherit all this, and must not get what one shell happened to have. */
static int reset_process(void)
{
    for (int number = 1; number < NSIG; number++)
        signal(number, SIG_DFL);
    sigset_t children;
    sigemptyset(&children);
    sigaddset(&children, SIGCHLD);
    sigprocmask(SIG_SETMASK, &children, NULL);
    umask(077);
    (void)!chdir("/");
    descriptors_silence(STDIN_FILENO);
    return signalfd(-1, &children, SFD_CLOEXEC | SFD_NONBLOCK);
}

int dispatcher_run(const struct spool *spool, const struct meter *meter, struct expiry expiry,
                   struct error *err)
{
    prctl(PR_SET_NAME, DISPATCHER_NAME);
    struct dispatcher dispatcher = {.pattern = {.spool = spool, .meter = meter}};
    AUTO_CLOSE int signal_fd = dispatcher.signal_fd = reset_process();
    if (signal_fd < 0)
        return error_set(err, errno, "cannot watch for the ends of tasks");
    int result = dispatcher_lock(spool, &dispatcher.lock, err);
    if (result < 0)
        return result == -EEXIST || result == -ENOENT ? 0 : result;
    dispatcher.pattern.program = dispatcher_program(&dispatcher.pool);
    stat("/proc/self/exe", &dispatcher.program);
    scan(&dispatcher);
    descriptors_silence(STDOUT_FILENO);
    descriptors_silence(STDERR_FILENO); /* which tells whoever started it that it is ready */

    bool hands_over = dispatch_all(&dispatcher, expiry);
    FOR_EACH(active, dispatcher.jobs)
        free_job(*active);
    dispatcher_unlock(&dispatcher.lock);
    if (hands_over)
        result = dispatcher_ensure(spool, dispatcher.pattern.program, err);
    else
        expiry_apply(spool, expiry);
    pool_clear(&dispatcher.pool);
    return result;
}
