#include "sys/tally.h"

void tally_note_reading(struct member *member, const struct usage *before)
{
    for (size_t kind = 0; kind < USAGE_KINDS; kind++)
        member->unexplained.of[kind] = MAX(0, member->inherited.of[kind] - before->of[kind]);
}

static int64_t total_of(const struct member *member, size_t kind)
{
    return member->own.of[kind] + member->inherited.of[kind] + member->owed.of[kind];
}

/* Pays as much of the debt as the member has newly inherited, and returns that much. */
static int64_t pay_from(struct member *member, size_t kind, int64_t debt)
{
    int64_t paid = MIN(debt, member->unexplained.of[kind]);
    member->unexplained.of[kind] -= paid;
    return paid;
}

/* How much may stay owed to a member that has had a whole sample in which to inherit it. */
static int64_t credit_of(const struct member *member, size_t kind)
{
    if (kind == USAGE_CPU_NS || kind == USAGE_SYSTEM_NS)
        return 2 * member_tick_ns(); /* procfs rounds user and system time down */
    return member->io_readable ? 0 : INT64_MAX;
}

static void bequeath(struct tally *tally, const struct member *gone, size_t kind)
{
    int64_t debt = total_of(gone, kind);
    struct member *heir = gone->parent;
    while (heir && heir->gone)
        heir = heir->parent;
    if (!heir) {
        tally->uninherited.of[kind] += debt;
        return;
    }
    heir->owed.of[kind] += debt;
    heir->newly_owed += debt;
    if (heir != gone->parent)
        heir->owed_for_orphans.of[kind] += debt;
}

/* Any ancestor may have adopted an orphan. Its own debts come first, so this comes last. */
static void settle_rest(struct tally *tally, struct member *member, size_t kind)
{
    int64_t *owed = &member->owed.of[kind], *for_orphans = &member->owed_for_orphans.of[kind];
    *for_orphans = proc_has_ended(&member->stat) ? *owed : MIN(*for_orphans, *owed);
    member->stale |= *owed > 0 && member->newly_owed > 0;
    for (struct member *above = member->parent; above && *for_orphans > 0; above = above->parent) {
        int64_t paid = pay_from(above, kind, *for_orphans);
        *for_orphans -= paid;
        *owed -= paid;
        above->stale |= member->newly_owed > 0;
    }
    int64_t overdue = *owed - member->newly_owed;
    int64_t credit = credit_of(member, kind);
    if (overdue > credit) {
        tally->uninherited.of[kind] += overdue - credit;
        *owed -= overdue - credit;
    }
    member->newly_owed = 0;
}

static int64_t settle(struct tally *tally, struct member *members, size_t kind)
{
    for (struct member *member = members; member; member = member->next)
        if (member->gone)
            bequeath(tally, member, kind);
    for (struct member *member = members; member; member = member->next)
        member->owed.of[kind] -= pay_from(member, kind, member->owed.of[kind]);
    for (struct member *member = members; member; member = member->next)
        if (!member->gone && (member->owed.of[kind] > 0 || member->newly_owed > 0))
            settle_rest(tally, member, kind);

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
