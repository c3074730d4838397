#include "track/pss.h"

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/units.h"
#include "sys/file.h"

/* A pass is paid for beforehand, out of this share of the time and one advance for short jobs. */
#define TIME_SHARE 0.008
#define ADVANCE_US 25000

/* While the tree leaves its pages alone, only outsiders who map them too can change its PSS. */
#define STILL_READ_EVERY 8

/* The cost of a pass, until one that is large enough has been timed. */
#define US_PER_GIB 13000
#define US_PER_PROCESS 30
#define WORTH_TIMING_GIB 0.25

struct pss_meter pss_start(int64_t now_us)
{
    return (struct pss_meter){
        .updated_us = now_us, .credit_us = ADVANCE_US, .us_per_gib = US_PER_GIB};
}

/* Opened anew each time: a kept file fails once its process has exec'd. */
static int read_one(int root, pid_t pid, uint64_t *kib)
{
    char text[512];
    AUTO_CLOSE int fd = proc_open(root, pid, "smaps_rollup");
    ssize_t length = fd < 0 ? fd : file_reread(fd, text, sizeof text);
    if (length < 0)
        return (int)length;
    return file_find_number(text, "Pss", kib) ? 0 : -ESRCH;
}

/* All at once, since a page's share depends on who else maps it at that moment. */
static struct reading read_all(const struct tree *tree)
{
    double bytes = 0;
    size_t readable = 0, refused = 0;
    for (const struct member *member = tree->first; member; member = member->next) {
        uint64_t kib = 0;
        int result = tree_counts(tree, member) ? read_one(tree->source.root, member->stat.pid, &kib)
                                               : -ESRCH;
        bytes += (double)kib * KIB;
        readable += result == 0;
        if (result == -EACCES || result == -EPERM) {
            bytes += (double)member->stat.rss_pages * (double)sysconf(_SC_PAGESIZE);
            refused++;
        }
    }
    return readable > 0 || (refused == 0 && tree->root_ended) ? reading_of(bytes) : UNKNOWN;
}

/* Changes whenever a process comes or goes, or gains, loses or copies a page. */
static uint64_t mark_pages(const struct tree *tree)
{
    uint64_t mark = 1;
    for (const struct member *member = tree->first; member; member = member->next)
        if (tree_counts(tree, member))
            mark = ((mark * 31 + (uint64_t)member->stat.pid) * 31 + member->stat.faults) * 31 +
                   member->stat.rss_pages;
    return mark;
}

void pss_read(struct pss_meter *meter, const struct tree *tree, int64_t now_us,
              struct tree_sample *sample)
{
    double gib = sample->rss_bytes.value / GIB;
    double cost_us = gib * meter->us_per_gib + (sample->children.value + 1) * US_PER_PROCESS;
    meter->credit_us += (double)(now_us - meter->updated_us) * TIME_SHARE;
    meter->credit_us = MIN(meter->credit_us, MAX(ADVANCE_US, cost_us));
    meter->updated_us = now_us;

    uint64_t mark = mark_pages(tree);
    bool is_due = mark != meter->pages_mark || ++meter->still_samples >= STILL_READ_EVERY;
    if ((is_due && meter->credit_us >= cost_us) || gib == 0) {
        meter->pages_mark = mark;
        meter->still_samples = 0;
        int64_t before_us = clock_read_us(CLOCK_THREAD_CPUTIME_ID);
        meter->bytes = read_all(tree);
        meter->read_us = now_us;
        double spent_us = (double)(clock_read_us(CLOCK_THREAD_CPUTIME_ID) - before_us);
        meter->credit_us -= spent_us;
        if (gib >= WORTH_TIMING_GIB && meter->bytes.known)
            meter->us_per_gib = MAX(0, meter->us_per_gib + (spent_us - cost_us) / gib);
    }
    if (!meter->bytes.known)
        return;
    int64_t age_ms = (now_us - meter->read_us + 999) / 1000;
    sample->pss_bytes = reading_of(MIN(meter->bytes.value, sample->rss_bytes.value));
    sample->pss_age_ms = reading_of((double)age_ms);
}
