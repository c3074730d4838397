#include "history/print.h"

#include <time.h>

#include "base/cleanup.h"
#include "base/log.h"
#include "base/text.h"
#include "base/units.h"
#include "history/history.h"

#define LARGEST_MIB 1e9

static const struct table_column columns[] = {
    {.title = "ENDED"},
    {.title = "HOST", .least_width = 8, .dispensable = 4},
    {.title = "JOB", .least_width = 8, .optional = true},
    {.title = "EXIT", .right = true},
    {.title = "TIME", .right = true},
    {.title = "CORES", .right = true, .dispensable = 3},
    {.title = "RSS", .right = true, .dispensable = 2},
    {.title = "GPU PEAK", .right = true, .optional = true},
    {.title = "CLAIMED", .optional = true, .dispensable = 1},
    {.title = "OVERRUN", .optional = true},
    {.title = "COMMAND", .least_width = 16},
};

struct table history_table(struct pool *pool)
{
    return TABLE_OF(pool, columns);
}

static const char *end_text(struct pool *pool, const json_t *entry)
{
    struct tm local = {0};
    char text[32] = "";
    localtime_r(&(time_t){(time_t)(json_get_reading(entry, "ended_ms").value / 1000)}, &local);
    strftime(text, sizeof text, "%Y-%m-%d %H:%M", &local);
    return pool_strdup(pool, text);
}

static const char *size_at(struct pool *pool, const json_t *entry, const char *key)
{
    struct reading mib = json_get_reading(entry, key);
    if (mib.value <= 0 || mib.value > LARGEST_MIB)
        return NULL;
    return pool_strdup(pool, size_text((int64_t)mib.value * MIB).text);
}

static const char *claim_text(struct pool *pool, const json_t *entry)
{
    const char *size = size_at(pool, entry, "claim_mib");
    const char *claim = size ? size : json_get_text(pool, entry, "claim");
    bool is_auto = json_is_true(json_object_get(entry, "memory_auto"));
    return claim && is_auto ? pool_printf(pool, "%s (auto)", claim) : claim;
}

void history_add_row(struct table *table, const json_t *entry)
{
    struct pool *pool = table->pool;
    int exit_code = (int)json_get_reading(entry, "exit_code").value;
    int64_t wall_ms = (int64_t)(json_get_reading(entry, "wall_secs").value * 1000);
    struct reading cores = json_get_reading(entry, "mean_cores");
    table_add(table, end_text(pool, entry), NULL);
    table_add(table, json_get_text(pool, entry, "host"), NULL);
    table_add(table, json_get_text(pool, entry, "job_name"), NULL);
    table_add(table, pool_printf(pool, "%d", exit_code), exit_code ? COLOUR_RED : COLOUR_GREEN);
    table_add(table, pool_strdup(pool, duration_text(wall_ms).text), NULL);
    table_add(table, cores.known ? pool_printf(pool, "%.1f", cores.value) : NULL, NULL);
    table_add(table, size_at(pool, entry, "peak_rss_mib"), NULL);
    table_add(table, size_at(pool, entry, "peak_vram_per_gpu_mib"), NULL);
    table_add(table, claim_text(pool, entry), NULL);
    table_add(table, json_get_text(pool, entry, "overrun"), COLOUR_RED);
    table_add(table, json_get_text(pool, entry, "command"), NULL);
}

static void add_row(void *table, const json_t *entry)
{
    history_add_row(table, entry);
}

int history_print_table(struct pool *pool, struct history_query query, struct error *err)
{
    struct terminal terminal = terminal_of(stdout);
    struct table table = history_table(pool);
    query.visit = add_row;
    query.owner = &table;
    int result = history_search(&query, err);
    table_print(&table, &terminal);
    fflush(stdout);
    if (result > 0)
        log_say("these are the newest %zu; --limit 0 shows all", query.limit);
    if (result != 0 || table.cells.count > 0)
        return result;
    if (query.job_name || query.failed_only || query.since_ms)
        log_say("no run matches");
    else
        log_say("no runs yet: `gpuherd track` and `gpuherd run --track` record them");
    return 0;
}

static void start_json(void)
{
    printf("{\"schema\":%d,\"runs\":[", JSON_SCHEMA);
}

/* A run at a time, so that any number of them take no memory. */
static void print_entry(void *owner, const json_t *entry)
{
    bool *started = owner;
    AUTO_FREE char *line = json_line(entry);
    if (!*started)
        start_json();
    printf("%s\n%s", *started ? "," : "", line);
    *started = true;
}

int history_print_json(struct history_query query, struct error *err)
{
    bool started = false;
    query.visit = print_entry;
    query.owner = &started;
    int result = history_search(&query, err);
    if (result < 0)
        return result;
    if (!started)
        start_json();
    printf("\n],\"truncated\":%s}\n", result > 0 ? "true" : "false");
    return 0;
}

static const char *describe_peak(struct pool *pool, const struct estimate *estimate)
{
    size_t running = estimate->running_runs, ended = estimate->runs - running;
    string_list sources = {0};
    if (ended > 0)
        strings_add(pool, &sources,
                    pool_printf(pool, "%zu successful run%s", ended, text_plural(ended)));
    if (running > 0)
        strings_add(pool, &sources,
                    pool_printf(pool, "%zu running sibling%s", running, text_plural(running)));
    return pool_printf(pool, "%.2g times the peak of %s in %s",
                       (double)estimate->claim_bytes / (double)estimate->peak_bytes,
                       size_text(estimate->peak_bytes).text, strings_join(pool, &sources, " and "));
}

const char *history_explain(struct pool *pool, const struct estimate *estimate, bool whole)
{
    switch (estimate->basis) {
    case ESTIMATE_NO_RUNS:
        return "a whole GPU, since the history has no run of this job on as many GPUs";
    case ESTIMATE_UNMEASURED:
        return "a whole GPU, since no sample of a recent successful run saw GPU memory";
    case ESTIMATE_PEAK:
        break;
    }
    const char *share = pool_printf(pool, "%s, which is %s", size_text(estimate->claim_bytes).text,
                                    estimate->claim_bytes == 2 * estimate->outgrown_bytes
                                        ? "twice a share in which a run has run out of memory"
                                        : describe_peak(pool, estimate));
    return whole ? pool_printf(pool, "a whole GPU, since too few can hold %s", share) : share;
}
