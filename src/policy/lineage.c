#include "policy/lineage.h"

#include <string.h>

#include "base/text.h"

const struct record *record_find(const record_list *list, const char *id)
{
    FOR_EACH(record, *list)
        if (text_equal(record->id, id))
            return record;
    return NULL;
}

void lineage_link(const record_list *claims, struct record *record)
{
    record->parent = NULL;
    for (size_t i = record->ancestors.count; i-- > 0 && !record->parent;) {
        const struct record *ancestor = record_find(claims, record->ancestors.items[i]);
        /* A parent has fewer ancestors than its child, so forged records cannot make a loop. */
        if (ancestor && ancestor->ancestors.count < record->ancestors.count)
            record->parent = ancestor;
    }
}

static int compare_ages(const void *left, const void *right)
{
    const struct record *a = left, *b = right;
    return a->since_us != b->since_us ? COMPARE(a->since_us, b->since_us) : strcmp(a->id, b->id);
}

void lineage_link_all(struct records *records)
{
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
