#include "agent/counters.h"

#include <stdio.h>

#include "base/text.h"

/* A record that is being replaced can be missing from one reading. */
#define REMEMBERED_MS 60000

static struct counted_borrower *find_or_add(struct counters *counters, const struct record *record)
{
    FOR_EACH(known, counters->borrowers)
        if (text_equal(known->id, record->id))
            return known;
    struct counted_borrower *added = LIST_ADD(&counters->pool, counters->borrowers);
    *added = (struct counted_borrower){0};
    snprintf(added->id, sizeof added->id, "%s", record->id);
    if (!counters->read_ms)
        added->progress = record->progress;
    return added;
}

static void count_borrowers(struct counters *counters, const record_list *records, int64_t now_ms)
{
    struct totals *totals = &counters->totals;
    FOR_EACH(record, *records) {
        struct counted_borrower *known = find_or_add(counters, record);
        totals->starts += MAX(0, record->progress.starts - known->progress.starts);
        totals->yields += MAX(0, record->progress.yields - known->progress.yields);
        totals->failures += MAX(0, record->progress.failures - known->progress.failures);
        known->progress = record->progress;
        known->seen_ms = now_ms;
    }
    size_t kept = 0;
    FOR_EACH(known, counters->borrowers)
        if (known->seen_ms >= counters->read_ms - REMEMBERED_MS)
            counters->borrowers.items[kept++] = *known;
    counters->borrowers.count = kept;
}

static bool is_borrowed(const struct gpu_view *view)
{
    FOR_EACH(claim, view->claims)
        if (claim->purpose == CLAIM_FOR_BORROWER)
            return true;
    return false;
}

void counters_add_reading(struct counters *counters, const struct snapshot *snapshot,
                          const struct records *records, int64_t now_ms)
{
    pthread_mutex_lock(&counters->lock);
    count_borrowers(counters, &records->borrowers, now_ms);
    counters->totals.borrowed_gpu_secs +=
        (double)counters->borrowed_gpus * (double)(now_ms - counters->read_ms) / 1000;
    counters->read_ms = now_ms;
    counters->borrowed_gpus = 0;
    FOR_EACH(view, snapshot->gpus)
        counters->borrowed_gpus += is_borrowed(view);
    pthread_mutex_unlock(&counters->lock);
}

void counters_skip_reading(struct counters *counters)
{
    pthread_mutex_lock(&counters->lock);
    counters->borrowed_gpus = 0;
    pthread_mutex_unlock(&counters->lock);
}

void counters_add_answer(struct counters *counters, const struct placement *answer)
{
    pthread_mutex_lock(&counters->lock);
    counters->totals.answers[answer->action]++;
    counters->totals.leases[answer->action] += answer->lease != NULL;
    pthread_mutex_unlock(&counters->lock);
}

struct totals counters_totals(struct counters *counters)
{
    pthread_mutex_lock(&counters->lock);
    struct totals totals = counters->totals;
    pthread_mutex_unlock(&counters->lock);
    return totals;
}
