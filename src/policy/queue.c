#include "policy/queue.h"

#include <string.h>

struct standing {
    uid_t uid;
    size_t gpus_held;
    int64_t last_grant_us;
};

typedef LIST_OF(struct standing) standings;

struct place {
    const struct record *waiter;
    struct standing user;
};

/*
 * Whether a job of the user's for several GPUs has seen a later job come and go on one of them.
 * Without this, any user who held nothing for a moment would scatter the GPUs that it had gathered.
 */
static bool was_overtaken(const struct records *records, const struct standing *user)
{
    FOR_EACH(waiter, records->waiters) {
        if (waiter->uid != user->uid || waiter->min_gpus < 2 || waiter->parent ||
            !queue_holds_back(waiter))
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

static struct standing standing_of(struct pool *pool, standings *known,
                                   const struct records *records, uid_t uid)
{
    FOR_EACH(user, *known)
        if (user->uid == uid)
            return *user;
    struct standing user = measure_standing(pool, records, uid);
    *LIST_ADD(pool, *known) = user;
    return user;
}

static int compare_arrivals(const struct record *a, const struct record *b)
{
    if (a->since_us != b->since_us)
        return COMPARE(a->since_us, b->since_us);
    return a->id && b->id ? strcmp(a->id, b->id) : COMPARE(!a->id, !b->id);
}

static int64_t turn_of(const struct place *place)
{
    return MAX(place->waiter->since_us, place->user.last_grant_us);
}

static int compare_places(const void *left, const void *right)
{
    const struct place *a = left, *b = right;
    if (a->user.gpus_held != b->user.gpus_held)
        return COMPARE(a->user.gpus_held, b->user.gpus_held);
    if (turn_of(a) != turn_of(b))
        return COMPARE(turn_of(a), turn_of(b));
    return compare_arrivals(a->waiter, b->waiter);
}

record_refs queue_order(struct pool *pool, const struct records *records,
                        const struct record *newcomer)
{
    LIST_OF(struct place) places = {0};
    FOR_EACH(waiter, records->waiters)
        LIST_ADD(pool, places)->waiter = waiter;
    if (newcomer)
        LIST_ADD(pool, places)->waiter = newcomer;

    standings known = {0};
    FOR_EACH(place, places)
        place->user = standing_of(pool, &known, records, place->waiter->uid);
    LIST_SORT(places, compare_places);

    record_refs order = {0};
    FOR_EACH(place, places)
        *LIST_ADD(pool, order) = place->waiter;
    return order;
}

static bool includes(const string_list *outer, const string_list *inner)
{
    for (size_t i = 0; i < inner->count && inner->items != outer->items; i++) {
        /* The lists are mostly the same, so look at the same place first. */
        bool in_step = i < outer->count && strcmp(outer->items[i], inner->items[i]) == 0;
        if (!in_step && !strings_contain(outer, inner->items[i]))
            return false;
    }
    return true;
}

bool queue_covers(const struct record *ahead, const struct record *behind)
{
    return queue_holds_back(ahead) && ahead->parent == behind->parent &&
           ahead->demand.available_bytes <= behind->demand.available_bytes &&
           ahead->demand.max_util_pct >= behind->demand.max_util_pct &&
           ahead->demand.require_idle <= behind->demand.require_idle &&
           includes(&ahead->gpus, &behind->gpus);
}

static int compare_duties(const void *left, const void *right)
{
    const struct watch_duty *a = left, *b = right;
    return compare_arrivals(a->waiter, b->waiter);
}

watch_duties queue_duties(struct pool *pool, const record_list *waiters)
{
    watch_duties duties = {0};
    FOR_EACH(waiter, *waiters)
        if (!waiter->stopped)
            LIST_ADD(pool, duties)->waiter = waiter;
    LIST_SORT(duties, compare_duties);

    for (size_t i = 0; i < duties.count; i++) {
        struct watch_duty *duty = &duties.items[i];
        for (size_t j = i; j-- > 0 && !duty->predecessor;) {
            const struct watch_duty *earlier = &duties.items[j];
            if (earlier->waiter->uid == duty->waiter->uid &&
                queue_covers(earlier->waiter, duty->waiter)) {
                duty->predecessor = earlier->waiter;
                duty->depth = earlier->depth + 1;
            }
        }
    }
    return duties;
}
