#include "sys/children.h"

#include <fcntl.h>
#include <string.h>

#include "base/cleanup.h"
#include "base/text.h"
#include "sys/file.h"

#define LIST_PAGE 4096
#define LONGEST_ENTRY 16

bool children_are_listed(int root)
{
    return faccessat(root, "thread-self/children", F_OK, 0) == 0;
}

int children_open(int root, pid_t pid, pid_t thread)
{
    char name[48];
    snprintf(name, sizeof name, "task/%d/children", thread);
    return proc_open(root, pid, name);
}

void children_reread(struct pool *pool, int fd, pid_list *out)
{
    char page[LIST_PAGE];
    pid_t pid = 0;
    off_t offset = 0;
    ssize_t length = 0;
    /* The kernel fills a page with whole entries, so one with room to spare is the last. */
    do {
        length = pread(fd, page, sizeof page, offset);
        offset += length;
        for (ssize_t i = 0; i < length; i++) {
            if (page[i] >= '0' && page[i] <= '9' && pid < INT32_MAX / 10 - 1) {
                pid = 10 * pid + (page[i] - '0');
            } else if (pid > 0) {
                *LIST_ADD(pool, *out) = pid;
                pid = 0;
            }
        }
    } while (length > LIST_PAGE - LONGEST_ENTRY);
}

pid_list proc_list_numbers(struct pool *pool, int dir, const char *path)
{
    pid_list numbers = {0};
    AUTO_CLOSEDIR DIR *listing = file_list_at(dir, path);
    for (const struct dirent *entry; listing && (entry = readdir(listing));) {
        int64_t number = 0;
        if (text_to_integer(entry->d_name, 1, INT32_MAX, &number))
            *LIST_ADD(pool, numbers) = (pid_t)number;
    }
    return numbers;
}

void children_read(struct pool *pool, int root, const struct proc_stat *parent, pid_list *out)
{
    AUTO_POOL struct pool scratch = {0};
    pid_list threads = {0};
    if (parent->threads > 1)
        threads = proc_list_numbers(&scratch, root, pool_printf(&scratch, "%d/task", parent->pid));
    else
        *LIST_ADD(&scratch, threads) = parent->pid;
    FOR_EACH(thread, threads) {
        AUTO_CLOSE int fd = children_open(root, parent->pid, *thread);
        if (fd >= 0)
            children_reread(pool, fd, out);
    }
}

pid_list proc_list_pids(struct pool *pool, int root)
{
    return proc_list_numbers(pool, root, ".");
}

static int compare_ages(const void *left, const void *right)
{
    const struct proc_stat *a = left, *b = right;
    return a->start_ticks != b->start_ticks ? COMPARE(a->start_ticks, b->start_ticks)
                                            : COMPARE(a->pid, b->pid);
}

stat_list proc_read_stats(struct pool *pool, int root, pid_list pids)
{
    stat_list stats = {pool_alloc(pool, pids.count, sizeof *stats.items), 0, pids.count};
    FOR_EACH(pid, pids)
        stats.count += proc_read_stat(root, *pid, &stats.items[stats.count]) == 0;
    LIST_SORT(stats, compare_ages);
    return stats;
}

stat_list proc_scan(struct pool *pool, int root)
{
    return proc_read_stats(pool, root, proc_list_pids(pool, root));
}

int pid_compare(const void *a, const void *b)
{
    return COMPARE(*(const pid_t *)a, *(const pid_t *)b);
}

bool pids_contain(const pid_list *sorted, pid_t pid)
{
    return sorted->count > 0 &&
           bsearch(&pid, sorted->items, sorted->count, sizeof pid, pid_compare);
}
