#include "usage/sum.h"

#include <search.h>
#include <time.h>

#include "account/store.h"
#include "base/log.h"
#include "base/text.h"

/* A running agent has this much in memory at most. */
#define UNSAVED_MS 60000

struct adder {
    struct pool *pool;
    const struct usage_query *query;
    struct usage_sum *out;
    void *trees[GROUPINGS]; /* of rows, for tsearch */
    LIST_OF(struct usage_row *) rows[GROUPINGS];
};

static int compare_keys(const void *left, const void *right)
{
    return strverscmp(((const struct usage_row *)left)->key,
                      ((const struct usage_row *)right)->key);
}

static int most_held_first(const void *left, const void *right)
{
    const struct usage_row *a = left, *b = right;
    int order = COMPARE(b->amounts.held_secs, a->amounts.held_secs);
    return order ? order : compare_keys(a, b);
}

/* NULL if that grouping is not wanted. */
static struct usage_row *row_for(struct adder *adder, enum grouping by, struct usage_row wanted)
{
    if (!adder->query->wants[by])
        return NULL;
    struct usage_row **found = tfind(&wanted, &adder->trees[by], compare_keys);
    if (found)
        return *found;
    struct usage_row *row = pool_alloc(adder->pool, 1, sizeof *row);
    *row = (struct usage_row){.key = pool_strdup(adder->pool, wanted.key),
                              .user = pool_strdup_or_null(adder->pool, wanted.user),
                              .job = pool_strdup_or_null(adder->pool, wanted.job),
                              .serial = adder->rows[by].count};
    must_have(tsearch(row, &adder->trees[by], compare_keys));
    return *LIST_ADD(adder->pool, adder->rows[by]) = row;
}

/* The rows that one file's GPUs, jobs and hours go to. Each is looked up when it is first needed.
 */
struct day_adder {
    struct adder *adder;
    struct account_day *day;
    const char *node;
    struct usage_row **rows[GROUPINGS];
};

static const char *local_date(struct pool *pool, int64_t time_ms)
{
    struct tm date = {0};
    localtime_r(&(time_t){time_ms / 1000}, &date);
    return pool_printf(pool, "%04d-%02d-%02d", date.tm_year + 1900, date.tm_mon + 1, date.tm_mday);
}

static struct usage_row *row_at(struct day_adder *self, enum grouping by, size_t position)
{
    struct usage_row **row = &self->rows[by][position];
    if (*row || !self->adder->query->wants[by])
        return *row;
    struct account_day *day = self->day;
    struct usage_row wanted = {0};
    if (by == BY_DAY) {
        wanted.key = local_date(&day->pool, day->start_ms + (int64_t)position * HOUR_MS);
    } else if (by == BY_GPU) {
        wanted.key = pool_printf(&day->pool, "%s:%s", self->node, day->gpus.items[position]);
    } else {
        wanted.key = wanted.user = day->jobs.items[position].user;
        wanted.job = by == BY_JOB ? day->jobs.items[position].name : NULL;
        if (wanted.job)
            wanted.key = pool_printf(&day->pool, "%s/%s", wanted.user, wanted.job);
    }
    return *row = row_for(self->adder, by, wanted);
}

static void add_day(struct adder *adder, struct account_day *day, const char *node)
{
    struct day_adder self = {adder, day, node, {0}};
    const size_t counts[GROUPINGS] = {day->jobs.count, day->gpus.count, day->jobs.count, 24};
    for (enum grouping by = 0; by < GROUPINGS; by++)
        self.rows[by] = pool_alloc(&day->pool, counts[by], sizeof(struct usage_row *));
    int64_t first_hour = (adder->query->since_ms - day->start_ms) / HOUR_MS;
    FOR_EACH(use, day->uses) {
        const size_t positions[GROUPINGS] = {use->job, use->gpu, use->job, (size_t)use->hour};
        for (enum grouping by = 0; by < GROUPINGS && use->hour >= first_hour; by++) {
            struct usage_row *row = row_at(&self, by, positions[by]);
            if (row)
                amounts_add(&row->amounts, &use->amounts, 1);
            if (row && by == BY_USER && adder->query->wants_hours)
                *LIST_ADD(adder->pool, adder->out->hours) = (struct user_hour){
                    day->start_ms + use->hour * HOUR_MS, row->serial, use->amounts.held_secs};
        }
    }
    FOR_EACH(wait, day->waits) {
        struct usage_row *row = wait->hour >= first_hour ? row_at(&self, BY_USER, wait->job) : NULL;
        if (row)
            waits_add(&row->waits, wait->waits);
    }
}

static void add_gap(struct adder *adder, struct gap gap)
{
    gap.from_ms = MAX(gap.from_ms, adder->query->since_ms);
    if (gap.to_ms <= gap.from_ms)
        return;
    *LIST_ADD(adder->pool, adder->out->gaps) = gap;
    adder->out->since_ms = MIN(adder->out->since_ms, gap.from_ms);
    adder->out->unobserved_secs += (double)(gap.to_ms - gap.from_ms) / 1000;
}

static void add_file(struct adder *adder, struct day_file file)
{
    const struct usage_query *query = adder->query;
    struct error err;
    struct account_day day;
    if (account_load_day(query->folder, file, &day, &err) == 0) {
        add_day(adder, &day, file.node);
        FOR_EACH(gap, day.gaps)
            add_gap(adder, *gap);
    } else {
        log_warn("%s; that day counts as unobserved", err.text);
        day.since_ms = file.start_ms;
        day.until_ms = MIN(file.start_ms + DAY_MS, query->now_ms);
        add_gap(adder, (struct gap){day.since_ms, day.until_ms});
    }
    pool_clear(&day.pool);
    adder->out->since_ms = MIN(adder->out->since_ms, MAX(day.since_ms, query->since_ms));
    if (!file.is_latest)
        return;
    strings_add(adder->pool, &adder->out->nodes, file.node);
    if (query->now_ms - day.until_ms > UNSAVED_MS || !account_is_locked(query->folder, file.node))
        add_gap(adder, (struct gap){day.until_ms, query->now_ms});
}

static void leave_to_pool(void *row)
{
    (void)row;
}

int usage_sum(struct pool *pool, const struct usage_query *query, struct usage_sum *out,
              struct error *err)
{
    day_files files;
    int result = account_list_days(pool, query->folder, &files, err);
    if (result == -ENOENT || (result == 0 && files.count == 0))
        return error_say(err, ENOENT,
                         "there is no account in %s: `gpuherd agent --usage-dir DIR` keeps one, "
                         "and `gpuherd usage --usage-dir DIR` reads it",
                         query->folder);
    *out = (struct usage_sum){.since_ms = query->now_ms, .until_ms = query->now_ms};
    struct adder adder = {.pool = pool, .query = query, .out = out};
    tzset();
    FOR_EACH(file, files)
        if (file->is_latest || file->start_ms + DAY_MS > query->since_ms)
            add_file(&adder, *file);
    for (enum grouping by = 0; by < GROUPINGS; by++) {
        tdestroy(adder.trees[by], leave_to_pool);
        FOR_EACH(row, adder.rows[by])
            *LIST_ADD(pool, out->rows[by]) = **row;
        LIST_SORT(out->rows[by], by == BY_DAY || by == BY_GPU ? compare_keys : most_held_first);
    }
    return result;
}
