#include "track/tally.h"

void tally_note_reading(struct member *member, const struct usage *before)
{
    for (size_t kind = 0; kind < USAGE_KINDS; kind++)
        member->unexplained.of[kind] = MAX(0, member->inherited.of[kind] - before->of[kind]);
}

static int64_t total_of(const struct member *member, size_t kind)
{
    return member->own.of[kind] + member->inherited.of[kind] + member->owed.of[kind];
}

/* Pays from what the heir has inherited, or its ancestors, who adopt orphans. Gives the rest. */
static int64_t pay(struct member *heir, size_t kind, int64_t debt)
{
    for (; heir && debt > 0; heir = heir->parent) {
        int64_t paid = MIN(debt, heir->unexplained.of[kind]);
        heir->unexplained.of[kind] -= paid;
        debt -= paid;
    }
    return debt;
}

/* How much may stay owed to a member that has had a whole sample in which to inherit it. */
static int64_t credit_of(const struct member *member, size_t kind)
{
    if (kind == USAGE_CPU_NS || kind == USAGE_SYSTEM_NS)
        return 2 * member_tick_ns(); /* procfs rounds user and system time down */
    return member->io_readable ? 0 : INT64_MAX;
}

static void settle_old_debt(struct tally *tally, struct member *member, size_t kind)
{
    int64_t debt = pay(member, kind, member->owed.of[kind]);
    member->owed.of[kind] = MIN(debt, credit_of(member, kind));
    tally->uninherited.of[kind] += debt - member->owed.of[kind];
}

static void bequeath(struct tally *tally, struct member *gone, size_t kind)
{
    int64_t debt = pay(gone->parent, kind, total_of(gone, kind));
    struct member *heir = gone->parent;
    while (heir && heir->gone)
        heir = heir->parent;
    *(heir ? &heir->owed.of[kind] : &tally->uninherited.of[kind]) += debt;
    for (; heir && debt > 0; heir = heir->parent)
        heir->stale = true;
}

static int64_t settle(struct tally *tally, struct member *members, size_t kind)
{
    for (struct member *member = members; member; member = member->next)
        if (!member->gone && member->owed.of[kind] > 0)
            settle_old_debt(tally, member, kind);
    for (struct member *member = members; member; member = member->next)
        if (member->gone)
            bequeath(tally, member, kind);

    int64_t total = tally->uninherited.of[kind];
    for (struct member *member = members; member; member = member->next) {
        total += member->gone ? 0 : total_of(member, kind);
        member->unexplained.of[kind] = 0;
    }
    return total;
}

struct usage tally_settle(struct tally *tally, struct member *members)
{
    struct usage growth;
    for (size_t kind = 0; kind < USAGE_KINDS; kind++) {
        int64_t total = settle(tally, members, kind);
        growth.of[kind] = MAX(0, total - tally->reported.of[kind]);
        /* System time comes in whole ticks, and must leave user time no negative share. */
        if (kind == USAGE_SYSTEM_NS)
            growth.of[kind] = MIN(growth.of[kind], growth.of[USAGE_CPU_NS]);
        tally->reported.of[kind] += growth.of[kind];
    }
    return growth;
}
