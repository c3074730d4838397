#include "run/wait.h"

#include "base/clock.h"
#include "base/log.h"
#include "ledger/bell.h"
#include "policy/queue.h"
#include "run/progress.h"

/* A driver can go on listing a process's memory for a moment after the process has ended. */
#define SECOND_LOOK_MS 50

/* How long the second in a line leaves the CPU to the first, unless it is rung. */
#define GIVE_WAY_MS 10

/* How often, at most, a waiter that is behind another looks whether that one has been stopped. */
#define BEHIND_LOOK_MS 1000

/* In a long queue that is rarer by this much for each waiter, so that the whole costs little. */
#define THRIFT_MS 10

/* What to do after a look at the ledger. */
struct plan {
    bool behind; /* somebody ahead could use all that it could: the driver has no news for it */
    const struct record *predecessor; /* its own user's, whom it cannot pass; or NULL */
    bool alert;
    int64_t glance_ms; /* between looks at the predecessor alone */
    record_refs watched;
    int64_t interval_ms;
};

static bool is_behind(struct pool *pool, const struct records *records, const struct record *self)
{
    record_refs order = queue_order(pool, records, NULL);
    for (size_t i = 0; i < order.count && order.items[i] != self; i++)
        if (queue_covers(order.items[i], self))
            return true;
    return false;
}

static struct plan make_plan(struct seeker *seeker)
{
    struct pool *pool = &seeker->look_pool;
    const struct records *records = &seeker->records;
    const struct record *self = seeker_in_queue(seeker);
    struct plan plan = {.interval_ms = seeker->wish->poll_interval_ms};
    if (!self)
        return plan;
    plan.behind = is_behind(pool, records, self);

    struct watch_duty own = {0};
    watch_duties duties = queue_duties(pool, &records->waiters);
    FOR_EACH(duty, duties) {
        if (duty->waiter == self)
            own = *duty;
        else if (!duty->predecessor)
            *LIST_ADD(pool, plan.watched) = duty->waiter;
    }
    plan.predecessor = own.predecessor;
    plan.alert = duty_is_alert(&own);
    if (plan.alert) {
        FOR_EACH(claim, records->claims)
            *LIST_ADD(pool, plan.watched) = claim;
    } else {
        plan.watched.count = 0;
        *LIST_ADD(pool, plan.watched) = own.predecessor;
    }

    if (seeker->request.settling.count > 0)
        plan.interval_ms = MIN(plan.interval_ms, SETTLE_MS);
    /* A look reads every record, and tells one far back nothing but its place in line. */
    plan.glance_ms = MAX(BEHIND_LOOK_MS, THRIFT_MS * (int64_t)records->waiters.count);
    if (plan.behind)
        plan.interval_ms =
            MAX(BEHIND_LOOK_MS, THRIFT_MS * (int64_t)(own.depth * records->waiters.count));
    return plan;
}

static bool is_over(const struct seeker *seeker)
{
    return seeker->claimed || seeker->selection.outcome == OUTCOME_NEVER;
}

/* Returns whether the lock is worth taking. The driver is asked only if that can help. */
static int look_ahead(struct seeker *seeker, struct plan *plan, struct error *err)
{
    int result = seeker_look(seeker, err);
    if (result < 0)
        return result;
    *plan = make_plan(seeker);
    if (plan->behind) {
        seeker->selection.outcome = OUTCOME_NOT_NOW;
        return false;
    }
    result = seeker_read_gpus(seeker, err);
    if (result == 0)
        result = seeker_decide(seeker, err);
    if (result < 0)
        return result;
    return seeker->selection.outcome == OUTCOME_GRANTED || seeker_needs_ticket(seeker);
}

/* A stuck lock, a slow driver or a full disk is no reason to lose a place in the queue. */
static bool may_pass(int failure)
{
    return failure == -EBUSY || failure == -ETIMEDOUT || failure == -ENOSPC || failure == -EDQUOT;
}

/* `hopeful` saves a look when the turn has probably come, and every millisecond idles a GPU. */
static int attempt(struct seeker *seeker, bool hopeful, struct plan *plan, struct error *err)
{
    bell_drain(seeker->bell);
    int result = hopeful ? seeker_read_gpus(seeker, err) : look_ahead(seeker, plan, err);
    if (result == 0 && !hopeful)
        return 0;
    if (result >= 0)
        result = seeker_try(seeker, err);
    if (may_pass(result)) {
        if (!seeker->warned_of_delay)
            log_warn("%s; still waiting", err->text);
        seeker->warned_of_delay = true;
        result = seeker_look(seeker, err);
        seeker->selection.outcome = OUTCOME_NOT_NOW;
    }
    if (result == 0 && !is_over(seeker))
        *plan = make_plan(seeker);
    return result;
}

/* Returns whether something happened before then. */
static bool sleep_until(const struct seeker *seeker, const struct plan *plan,
                        struct progress *progress, int64_t until_ms)
{
    bool woken = false;
    do {
        progress_show(progress);
        int64_t next_ms = MIN(until_ms, progress_next_ms(progress));
        if (plan->predecessor)
            next_ms = MIN(next_ms, clock_now_ms() + plan->glance_ms);
        woken = bell_wait(seeker->bell, &plan->watched, next_ms) ||
                (plan->predecessor && !ledger_still_waits(plan->predecessor));
    } while (!woken && clock_now_ms() < until_ms);
    if (woken && plan->predecessor && plan->alert)
        bell_wait(seeker->bell, &(record_refs){0}, clock_now_ms() + GIVE_WAY_MS);
    return woken;
}

int wait_in_queue(struct seeker *seeker, struct error *err)
{
    const struct wish *wish = seeker->wish;
    AUTO_PROGRESS struct progress progress = progress_start(wish->quiet);
    int64_t deadline_ms =
        wish->timeout_ms == NO_DEADLINE ? NO_DEADLINE : progress.started_ms + wish->timeout_ms;

    struct plan plan = {.behind = true};
    for (bool woken = true;;) {
        int result = attempt(seeker, woken && !plan.behind, &plan, err);
        if (result < 0 || is_over(seeker))
            return result;
        progress_note(&progress, &seeker->selection);
        if (clock_now_ms() >= deadline_ms)
            return 0;

        int64_t pause_ms = plan.interval_ms;
        if (woken && !plan.behind)
            pause_ms = MIN(pause_ms, SECOND_LOOK_MS);
        woken = sleep_until(seeker, &plan, &progress, MIN(clock_now_ms() + pause_ms, deadline_ms));
    }
}
