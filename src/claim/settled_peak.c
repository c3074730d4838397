#include "claim/settled_peak.h"

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/text.h"
#include "ledger/ledger.h"
#include "ledger/wakeup.h"
#include "sched/lineage.h"

struct settled_peak settled_peak_for(const char *claim_id, const struct estimate *past)
{
    struct settled_peak peak = {.started_ms = clock_now_ms(),
                                .claim_fd = -1,
                                .may_shrink = past != NULL,
                                .past = past ? *past : (struct estimate){0}};
    snprintf(peak.claim_id, sizeof peak.claim_id, "%s", claim_id);
    return peak;
}

static const struct record *find_waiting_sibling(const struct records *records,
                                                 const struct record *claim)
{
    FOR_EACH(waiter, records->waiters)
        if (waiter->uid == claim->uid && text_equal(waiter->sibling_key, claim->sibling_key))
            return waiter;
    return NULL;
}

/* Whether the claim can become this share, and so make room for another like it. */
static bool can_shrink(const struct records *records, const struct record *claim,
                       int64_t share_bytes, struct reading gpu_bytes)
{
    FOR_EACH(other, records->claims)
        if (other->parent == claim)
            return false;
    return claim->demand.claim_bytes == WHOLE_GPU ? 2 * (double)share_bytes <= gpu_bytes.value
                                                  : share_bytes < claim->demand.claim_bytes;
}

/* A failure costs the siblings only time, so it is passed over. */
static void publish(struct settled_peak *peak, struct reading gpu_bytes)
{
    AUTO_POOL struct pool pool = {0};
    AUTO_UNLOCK struct ledger_lock lock = {.depth = LEDGER_FIRST_WAITERS};
    struct error ignored;
    if (ledger_lock(&pool, &lock, &ignored) < 0)
        return;
    struct record *claim = (struct record *)record_find(&lock.records.claims, peak->claim_id);
    if (!claim || (claim->pid != getpid() && claim->job_pid != getpid()))
        return;
    claim->settled_bytes = peak->settling.settled_bytes;
    const struct record *sibling = find_waiting_sibling(&lock.records, claim);
    int64_t share_bytes = sizing_learn(&peak->past, &lock.records, claim).claim_bytes;
    bool shrinks =
        peak->may_shrink && sibling && can_shrink(&lock.records, claim, share_bytes, gpu_bytes);
    if (shrinks)
        claim->demand.claim_bytes = share_bytes;
    int claim_fd = ledger_add(&lock, claim, &ignored);
    ledger_unlock(&lock);
    if (claim_fd < 0)
        return;
    close_fd(&peak->claim_fd);
    peak->claim_fd = claim_fd;
    if (shrinks)
        peak->shrunk_bytes = share_bytes;
    if (sibling)
        wakeup_send_fits(sibling->id);
    wakeup_send_to_waiters(&lock.records, NULL);
}

void settled_peak_note(void *owner, gpu_list *gpus, const struct summary *so_far, bool has_computed)
{
    (void)gpus;
    struct settled_peak *peak = owner;
    if (sizing_settle(&peak->settling, clock_now_ms() - peak->started_ms,
                      (int64_t)so_far->gpu_demand_bytes.value, has_computed))
        publish(peak, so_far->gpu_capacity_bytes);
}
