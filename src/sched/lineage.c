#include "sched/lineage.h"

#include <string.h>

#include "base/text.h"

const struct record *record_find(const record_list *list, const char *id)
{
    FOR_EACH(record, *list)
        if (text_equal(record->id, id))
            return record;
    return NULL;
}

const struct record *record_find_given_way(const struct records *records, const char *id, uid_t uid)
{
    FOR_EACH(ended, records->ended)
        if (ended->gave_way && ended->uid == uid &&
            (text_equal(ended->id, id) || text_equal(ended->name, id)))
            return ended;
    return NULL;
}

void lineage_link(const record_list *claims, struct record *record)
{
    record->parent = NULL;
    for (size_t i = record->ancestors.count; i-- > 0 && !record->parent;) {
        const struct record *ancestor = record_find(claims, record->ancestors.items[i]);
        /* A parent has fewer ancestors than its child, so forged records cannot make a loop. */
        if (ancestor && ancestor->uid == record->uid &&
            ancestor->ancestors.count < record->ancestors.count)
            record->parent = ancestor;
    }
    const struct record *named = record->replaces ? record_find(claims, record->replaces) : NULL;
    bool renews = named && named->purpose == CLAIM_FOR_RESERVATION && named->uid == record->uid;
    record->renews = renews && record->kind == RECORD_WAITER ? named : NULL;
}

static int compare_ages(const void *left, const void *right)
{
    const struct record *a = left, *b = right;
    return a->since_us != b->since_us ? COMPARE(a->since_us, b->since_us) : strcmp(a->id, b->id);
}

/* Only its owner can remove a lease, so the claim that took it over says that it is void. */
static bool is_taken_over(struct records *records, const struct record *lease)
{
    FOR_EACH(claim, records->claims)
        if (text_equal(claim->replaces, lease->id))
            return true;
    FOR_EACH(ended, records->ended) {
        if (ended->kind == RECORD_CLAIM && text_equal(ended->replaces, lease->id)) {
            ended->surely_ended = false; /* or the lease would come back */
            return true;
        }
    }
    return false;
}

/* The same for a reservation that has given way. The note ends once the owner has removed it. */
static void apply_idle_notes(struct pool *pool, struct records *records)
{
    record_list *claims = &records->claims;
    FOR_EACH(note, records->idle_notes) {
        if (!note->ends_reservation)
            continue;
        struct record *claim = (struct record *)record_find(claims, note->replaces);
        if (claim && claim->purpose == CLAIM_FOR_RESERVATION) {
            claim->gave_way = note->note ? note->note : "idle-reserve";
            claim->surely_ended = true;
            *LIST_ADD(pool, records->ended) = *claim;
            *claim = claims->items[--claims->count];
        } else if (!record_find(&records->ended, note->replaces)) {
            note->surely_ended = true;
            *LIST_ADD(pool, records->ended) = *note;
        }
    }
}

void lineage_link_all(struct pool *pool, struct records *records)
{
    record_list *claims = &records->claims;
    apply_idle_notes(pool, records);
    for (size_t i = claims->count; i-- > 0;)
        if (claims->items[i].purpose == CLAIM_FOR_LEASE &&
            is_taken_over(records, &claims->items[i]))
            claims->items[i] = claims->items[--claims->count];
    LIST_SORT(records->claims, compare_ages);
    FOR_EACH(claim, records->claims)
        lineage_link(&records->claims, claim);
    FOR_EACH(waiter, records->waiters)
        lineage_link(&records->claims, waiter);
}

string_list lineage_beneath(struct pool *pool, const record_list *claims, const char *id,
                            const char *outer)
{
    string_list ancestors = {0};
    const struct record *claim = record_find(claims, id);
    if (!claim)
        return id && outer ? strings_split(pool, outer, ",") : ancestors;
    FOR_EACH(ancestor, claim->ancestors)
        strings_add(pool, &ancestors, pool_strdup(pool, *ancestor));
    strings_add(pool, &ancestors, pool_strdup(pool, claim->id));
    return ancestors;
}
