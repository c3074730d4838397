#include "supervise/descendants.h"

#include <signal.h>
#include <sys/syscall.h>

#include "base/cleanup.h"

#ifndef SYS_pidfd_send_signal
#define SYS_pidfd_send_signal 424 /* the same on every architecture */
#endif

static const struct proc_stat *find(const stat_list *list, pid_t pid)
{
    FOR_EACH(stat, *list)
        if (stat->pid == pid)
            return stat;
    return NULL;
}

static void walk_down(struct pool *pool, stat_list *found)
{
    for (size_t i = 0; i < found->count; i++) {
        struct proc_stat parent = found->items[i], child;
        pid_list children = {0};
        children_read(pool, proc_own_root(), &parent, &children);
        FOR_EACH(pid, children)
            if (proc_read_stat(proc_own_root(), *pid, &child) == 0 && child.parent == parent.pid &&
                !proc_serves_other_jobs(&child, &parent))
                *LIST_ADD(pool, *found) = child;
    }
}

static void scan(struct pool *pool, stat_list *found)
{
    stat_list everyone = proc_scan(pool, proc_own_root());
    FOR_EACH(stat, everyone) {
        const struct proc_stat *parent = find(found, stat->parent);
        if (parent && !proc_serves_other_jobs(stat, parent))
            *LIST_ADD(pool, *found) = *stat;
    }
}

stat_list descendants_with_zombies(struct pool *pool, pid_t ancestor)
{
    stat_list found = {0};
    if (proc_read_stat(proc_own_root(), ancestor, LIST_ADD(pool, found)) < 0)
        return (stat_list){0};
    if (children_are_listed(proc_own_root()))
        walk_down(pool, &found);
    else
        scan(pool, &found);
    return (stat_list){found.items + 1, found.count - 1, found.count - 1};
}

stat_list descendants_of(struct pool *pool, pid_t ancestor)
{
    stat_list all = descendants_with_zombies(pool, ancestor), live = {0};
    FOR_EACH(process, all)
        if (!proc_has_ended(process))
            *LIST_ADD(pool, live) = *process;
    return live;
}

bool descendants_all_serve_other_jobs(void)
{
    AUTO_POOL struct pool pool = {0};
    struct proc_stat self, child;
    pid_list children = {0};
    if (proc_read_stat(proc_own_root(), getpid(), &self) == 0)
        children_read(&pool, proc_own_root(), &self, &children);
    bool has_one = false;
    for (size_t i = 0; i < children.count && !has_one; i++)
        has_one = proc_read_stat(proc_own_root(), children.items[i], &child) == 0 &&
                  proc_serves_other_jobs(&child, &self);
    return has_one && descendants_with_zombies(&pool, getpid()).count == 0;
}

const char *descendants_describe(struct pool *pool, const stat_list *processes)
{
    string_list names = {0};
    FOR_EACH(process, *processes)
        strings_add(pool, &names,
                    pool_printf(pool, "PID %d (%s, state %c)", process->pid, process->name,
                                process->state));
    return strings_join(pool, &names, ", ");
}

void descendant_signal(const struct proc_stat *process, int signal)
{
    /* Opened before the check, the pidfd cannot come to mean a later holder of the PID. */
    AUTO_CLOSE int pidfd = proc_open_pidfd(process->pid);
    struct proc_stat now;
    if (proc_read_stat(proc_own_root(), process->pid, &now) < 0 ||
        now.start_ticks != process->start_ticks)
        return;
    if (pidfd < 0 || (syscall(SYS_pidfd_send_signal, pidfd, signal, NULL, 0) < 0 && errno != ESRCH))
        kill(process->pid, signal);
}

void descendants_signal(const stat_list *processes, int signal)
{
    FOR_EACH(process, *processes) {
        descendant_signal(process, signal);
        if (process->state == 'T')
            descendant_signal(process, SIGCONT);
    }
}
