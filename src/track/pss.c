#include "track/pss.h"

#include <string.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/units.h"
#include "sys/file.h"

/*
 * Token bucket: reading PSS may use 0.8% of wall time. A pass over the tree starts only when the
 * bucket holds its expected CPU time. The bucket starts full, so that short jobs are read too, and
 * holds BUCKET_US or the cost of one pass, whichever is more.
 */
#define TIME_SHARE 0.008
#define BUCKET_US 25000

/* While the tree leaves its pages alone, only other processes that map them can change its PSS. */
#define UNCHANGED_READ_EVERY 8

/* The cost of a pass, until one that is large enough has been timed. */
#define US_PER_GIB 13000
#define US_PER_PROCESS 30
#define WORTH_TIMING_GIB 0.25

/* How long a sample waits for a pass. */
#define TIMEOUT_MS 1000
#define TIMEOUT_PER_COST 4

struct pss_meter pss_start(int64_t now_us)
{
    return (struct pss_meter){
        .updated_us = now_us, .tokens_us = BUCKET_US, .us_per_gib = US_PER_GIB};
}

void pss_stop(struct pss_meter *meter)
{
    if (meter->worker)
        deadline_stop(meter->worker, TIMEOUT_MS);
    meter->worker = NULL;
}

static const char *const pss_keys[PSS_KINDS] = {"Pss", "Pss_Anon", "Pss_Shmem", "Pss_File"};

/* Opened anew each time: a kept file fails once its process has exec'd. */
static int read_one(int root, pid_t pid, struct reading sums[PSS_KINDS])
{
    char text[512];
    uint64_t kib = 0;
    AUTO_CLOSE int fd = proc_open(root, pid, "smaps_rollup");
    ssize_t length = fd < 0 ? fd : file_reread(fd, text, sizeof text);
    if (length < 0)
        return (int)length;
    for (enum pss_kind kind = 0; kind < PSS_KINDS; kind++)
        if (file_find_number(text, pss_keys[kind], &kib))
            sums[kind] = reading_sum(sums[kind], reading_of((double)kib * KIB));
    return file_find_number(text, "Pss", &kib) ? 0 : -ESRCH;
}

/* The message to the thread that reads. */
struct pss_pass {
    int root;
    size_t count, readable, refused;
    struct reading bytes[PSS_KINDS];
    double spent_us;
    struct {
        pid_t pid;
        uint64_t rss_pages;
    } processes[];
};

/* All at once, since a page's share depends on who else maps it at that moment. */
static void run_pass(void *state, void *message)
{
    (void)state;
    struct pss_pass *pass = message;
    int64_t before_us = clock_read_us(CLOCK_THREAD_CPUTIME_ID);
    for (size_t i = 0; i < pass->count; i++) {
        int result = read_one(pass->root, pass->processes[i].pid, pass->bytes);
        pass->readable += result == 0;
        if (result == -EACCES || result == -EPERM) {
            pass->bytes[PSS_ALL].value +=
                (double)pass->processes[i].rss_pages * (double)sysconf(_SC_PAGESIZE);
            pass->refused++;
        }
    }
    pass->spent_us = (double)(clock_read_us(CLOCK_THREAD_CPUTIME_ID) - before_us);
}

/* Gives the time spent. A process that is stuck in a driver can hold the lock that this needs. */
static double read_all(struct pss_meter *meter, const struct tree *tree, double cost_us)
{
    size_t size = sizeof(struct pss_pass);
    struct pss_pass *pass = NULL;
    for (const struct member *member = tree->first; member; member = member->next)
        size += sizeof *pass->processes;
    AUTO_POOL struct pool pool = {0};
    pass = pool_alloc(&pool, 1, size);
    pass->root = tree->source.root;
    for (const struct member *member = tree->first; member; member = member->next) {
        if (tree_counts(tree, member)) {
            pass->processes[pass->count].pid = member->stat.pid;
            pass->processes[pass->count++].rss_pages = member->stat.rss_pages;
        }
    }
    memset(meter->kinds, 0, sizeof meter->kinds);
    meter->bytes = pass->count == 0 && tree->root_ended ? reading_of(0) : UNKNOWN;
    if (pass->count == 0 || (!meter->worker && deadline_start(NULL, NULL, &meter->worker) < 0))
        return 0;
    int64_t timeout_ms = TIMEOUT_MS + (int64_t)(TIMEOUT_PER_COST * cost_us / 1000);
    if (deadline_call(meter->worker, run_pass, pass, size, timeout_ms) < 0)
        return cost_us;
    if (pass->readable > 0 || (pass->refused == 0 && tree->root_ended))
        meter->bytes = reading_of(pass->bytes[PSS_ALL].value);
    memcpy(meter->kinds, pass->bytes, sizeof meter->kinds);
    return pass->spent_us;
}

/* Changes whenever a process comes or goes, or gains, loses or copies a page. */
static uint64_t hash_pages(const struct tree *tree)
{
    uint64_t hash = 1;
    for (const struct member *member = tree->first; member; member = member->next)
        if (tree_counts(tree, member))
            hash = ((hash * 31 + (uint64_t)member->stat.pid) * 31 + member->stat.faults) * 31 +
                   member->stat.rss_pages;
    return hash;
}

void pss_read(struct pss_meter *meter, const struct tree *tree, int64_t now_us,
              struct tree_sample *sample)
{
    double gib = sample->rss_bytes.value / GIB;
    double cost_us = gib * meter->us_per_gib + (sample->children.value + 1) * US_PER_PROCESS;
    meter->tokens_us += (double)(now_us - meter->updated_us) * TIME_SHARE;
    meter->tokens_us = MIN(meter->tokens_us, MAX(BUCKET_US, cost_us));
    meter->updated_us = now_us;

    uint64_t hash = hash_pages(tree);
    bool is_due = hash != meter->pages_hash || ++meter->unchanged_samples >= UNCHANGED_READ_EVERY;
    if ((is_due && meter->tokens_us >= cost_us) || gib == 0) {
        meter->pages_hash = hash;
        meter->unchanged_samples = 0;
        double spent_us = read_all(meter, tree, cost_us);
        meter->read_us = now_us;
        meter->tokens_us -= spent_us;
        if (gib >= WORTH_TIMING_GIB && meter->bytes.known)
            meter->us_per_gib = MAX(0, meter->us_per_gib + (spent_us - cost_us) / gib);
    }
    if (!meter->bytes.known)
        return;
    int64_t age_ms = (now_us - meter->read_us + 999) / 1000;
    sample->pss_bytes = reading_of(MIN(meter->bytes.value, sample->rss_bytes.value));
    sample->pss_age_ms = reading_of((double)age_ms);
    sample->pss_anon_bytes = meter->kinds[PSS_ANON];
    sample->pss_shmem_bytes = meter->kinds[PSS_SHMEM];
    sample->pss_file_bytes = meter->kinds[PSS_FILE];
}
