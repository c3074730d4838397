#include "sched/first_release.h"

struct standing {
    uid_t uid;
    size_t gpus_held;
    int64_t last_grant_us;
};

struct ranked_waiter {
    const struct record *waiter;
    size_t gpus_held;
    int64_t turn_us;
};

bool first_release_waits(const struct records *records)
{
    FOR_EACH(waiter, records->waiters)
        if (waiter->pid && !waiter->poll_ms && queue_is_active(waiter))
            return true;
    return false;
}

/* Whether a job of the user's for several GPUs has seen a later job come and go on one of them. */
static bool was_overtaken(const struct records *records, const struct standing *user)
{
    FOR_EACH(waiter, records->waiters) {
        if (waiter->uid != user->uid || waiter->min_gpus < 2 || waiter->parent || waiter->stopped ||
            waiter->gpus.count < (size_t)waiter->min_gpus)
            continue;
        FOR_EACH(ended, records->ended)
            if (ended->kind == RECORD_CLAIM && ended->gpus.count > 0 &&
                ended->since_us > MAX(waiter->since_us, user->last_grant_us) &&
                strings_contain(&waiter->gpus, ended->gpus.items[0]))
                return true;
    }
    return false;
}

static struct standing measure_standing(struct pool *pool, const struct records *records, uid_t uid)
{
    struct standing user = {.uid = uid};
    string_list held = {0};
    FOR_EACH(claim, records->claims) {
        if (claim->uid != uid || claim->yields)
            continue;
        user.last_grant_us = MAX(user.last_grant_us, claim->parent ? 0 : claim->since_us);
        FOR_EACH(uuid, claim->gpus)
            if (!strings_contain(&held, *uuid))
                strings_add(pool, &held, *uuid);
    }
    FOR_EACH(ended, records->ended)
        if (ended->uid == uid && ended->kind == RECORD_CLAIM && !ended->yields)
            user.last_grant_us = MAX(user.last_grant_us, ended->since_us);
    user.gpus_held = held.count > 0 && was_overtaken(records, &user) ? 0 : held.count;
    return user;
}

static int compare_ranks(const void *left, const void *right)
{
    const struct ranked_waiter *a = left, *b = right;
    return a->gpus_held != b->gpus_held ? COMPARE(a->gpus_held, b->gpus_held)
           : a->turn_us != b->turn_us   ? COMPARE(a->turn_us, b->turn_us)
                                        : queue_compare_arrivals(a->waiter, b->waiter);
}

queue_places first_release_order(struct pool *pool, const struct records *records,
                                 const record_refs *waiters)
{
    AUTO_POOL struct pool scratch = {0};
    LIST_OF(struct ranked_waiter) ranks = {0};
    struct standing user = {0};
    FOR_EACH(waiter, *waiters) {
        if (ranks.count == 0 || user.uid != (*waiter)->uid)
            user = measure_standing(&scratch, records, (*waiter)->uid);
        *LIST_ADD(&scratch, ranks) = (struct ranked_waiter){
            *waiter, user.gpus_held, MAX((*waiter)->since_us, user.last_grant_us)};
    }
    LIST_SORT(ranks, compare_ranks);
    queue_places order = {0};
    FOR_EACH(rank, ranks)
        *LIST_ADD(pool, order) =
            (struct queue_place){.waiter = rank->waiter, .queued_us = rank->waiter->since_us};
    return order;
}
