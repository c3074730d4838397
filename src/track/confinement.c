#include "track/confinement.h"

#include <fcntl.h>
#include <sched.h>
#include <string.h>

#include "base/cleanup.h"
#include "base/text.h"
#include "base/units.h"
#include "sys/cgroup.h"
#include "sys/file.h"
#include "sys/mounts.h"

#define TABLE_LIMIT (4 * MIB)
#define CPU_LIMIT 8192 /* the most that Linux can be built for */

struct cgroup_place {
    char *folder; /* NULL if it is not mounted here */
    size_t top_length;
};

/* A line is "ID:CONTROLLERS:PATH". Version 1 has the controller if any line names it. */
static const char *find_path(struct pool *pool, const char *memberships, const char *controller,
                             bool *is_unified)
{
    const char *unified = NULL;
    string_list lines = strings_split(pool, memberships, "\n");
    FOR_EACH(line, lines) {
        char *path = pool_strdup(pool, *line);
        strsep(&path, ":");
        const char *listed = strsep(&path, ":");
        string_list controllers = strings_split(pool, listed ? listed : "", ",");
        *is_unified = !strings_contain(&controllers, controller);
        if (!*is_unified)
            return path;
        unified = listed && !*listed ? path : unified;
    }
    return unified;
}

static struct cgroup_place find_cgroup(struct pool *pool, const char *memberships,
                                       const mount_table *mounts, const char *controller)
{
    bool is_unified = true;
    const char *path = find_path(pool, memberships, controller, &is_unified);
    FOR_EACH(mount, *mounts) {
        string_list names = strings_split(pool, text_base_name(mount->mount_point), ",");
        const char *below = !path ? NULL : mount->root[1] ? text_after(path, mount->root) : path;
        if (!below || !text_equal(mount->filesystem, is_unified ? "cgroup2" : "cgroup") ||
            !(is_unified || strings_contain(&names, controller)))
            continue;
        const char *top = sysroot_path(pool, mount->mount_point);
        return (struct cgroup_place){
            pool_printf(pool, "%s%s", top, text_equal(below, "/") ? "" : below), strlen(top)};
    }
    return (struct cgroup_place){0};
}

static void go_up(struct cgroup_place *place)
{
    char *slash = strrchr(place->folder + place->top_length, '/');
    if (slash)
        *slash = '\0';
    else
        place->folder = NULL;
}

/* The numbers that a file starts with. "max" and -1 give 0. */
static double read_numbers(struct pool *pool, const char *folder, const char *name, double *second)
{
    char text[64], *rest = NULL;
    file_read_at(AT_FDCWD, pool_printf(pool, "%s/%s", folder, name), text, sizeof text);
    double first = strtod(text, &rest);
    if (second)
        *second = strtod(rest, NULL);
    return MAX(0, first);
}

static struct reading read_counter(const char *path, const char *key, double factor)
{
    char text[4096];
    uint64_t value = 0;
    bool is_read = path && file_read_at(AT_FDCWD, path, text, sizeof text) > 0 &&
                   file_find_number(text, key, &value);
    return (struct reading){(double)value * factor, is_read};
}

static void find_cpu_limit(struct confinement *out, struct pool *pool, struct cgroup_place place,
                           pid_t pid)
{
    size_t size = CPU_ALLOC_SIZE(CPU_LIMIT);
    cpu_set_t *allowed = pool_alloc(pool, 1, size);
    double machine_cores = (double)sysconf(_SC_NPROCESSORS_ONLN), quota_cores = CPU_LIMIT;
    double cores =
        sched_getaffinity(pid, size, allowed) == 0 ? CPU_COUNT_S(size, allowed) : machine_cores;
    for (; place.folder; go_up(&place)) {
        double period_us = 0, quota_us = read_numbers(pool, place.folder, "cpu.max", &period_us);
        if (quota_us == 0 &&
            (quota_us = read_numbers(pool, place.folder, "cpu.cfs_quota_us", NULL)) > 0)
            period_us = read_numbers(pool, place.folder, "cpu.cfs_period_us", NULL);
        if (quota_us == 0 || period_us <= 0 || quota_us / period_us >= quota_cores)
            continue;
        quota_cores = quota_us / period_us;
        out->period_secs = period_us / 1e6;
        out->cpu_stat_path = pool_printf(&out->pool, "%s/cpu.stat", place.folder);
    }
    cores = MIN(cores, quota_cores);
    out->cores = cores < machine_cores ? reading_of(cores) : UNKNOWN;
    out->throttled_periods = read_counter(out->cpu_stat_path, "nr_throttled", 1);
}

static void find_memory_limit(struct confinement *out, struct pool *pool, struct cgroup_place place)
{
    static const char *const names[] = {"memory.max", "memory.high", "memory.limit_in_bytes"};
    double least_bytes = (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE);
    out->memory_folder = pool_strdup_or_null(&out->pool, place.folder);
    for (; place.folder; go_up(&place)) {
        for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
            double bytes = read_numbers(pool, place.folder, names[i], NULL);
            if (bytes > 0 && bytes < least_bytes)
                out->memory_bytes = reading_of(least_bytes = bytes);
        }
    }
}

static struct reading read_own_shmem(const struct confinement *confinement)
{
    AUTO_POOL struct pool pool = {0};
    const char *folder = confinement->memory_folder;
    return read_counter(folder ? pool_printf(&pool, "%s/memory.stat", folder) : NULL, "shmem", 1);
}

static struct reading read_host_shmem(void)
{
    AUTO_POOL struct pool pool = {0};
    return read_counter(sysroot_path(&pool, "/proc/meminfo"), "Shmem", KIB);
}

void confinement_open(struct confinement *out, pid_t pid)
{
    AUTO_POOL struct pool pool = {0};
    *out = (struct confinement){0};
    const char *name = pid ? pool_printf(&pool, "%d/cgroup", pid) : "self/cgroup";
    const char *memberships = file_load(&pool, proc_root(), name, TABLE_LIMIT, NULL);
    char *table = file_load(&pool, proc_root(), "self/mountinfo", TABLE_LIMIT, NULL);
    mount_table mounts = table ? mounts_parse(&pool, table) : (mount_table){0};
    memberships = memberships ? memberships : "";
    find_cpu_limit(out, &pool, find_cgroup(&pool, memberships, &mounts, "cpu"), pid);
    find_memory_limit(out, &pool, find_cgroup(&pool, memberships, &mounts, "memory"));
    out->first_shmem_bytes = read_own_shmem(out);
    out->first_host_shmem_bytes = read_host_shmem();
}

void confinement_close(struct confinement *confinement)
{
    pool_clear(&confinement->pool);
}

/* Apart from the job, it may hold only the tracker, its helpers, and what started it. */
static bool is_jobs_own(const struct confinement *confinement, const struct tree *tree)
{
    AUTO_POOL struct pool pool = {0};
    AUTO_CLOSE int cgroup = cgroup_open(AT_FDCWD, confinement->memory_folder);
    pid_list pids = cgroup_list_processes(&pool, cgroup), ancestors = {0};
    for (struct ancestry walk = {.root = tree->source.root,
                                .next = tree->reaper ? getpid() : tree->root};
         ancestry_step(&walk);)
        *LIST_ADD(&pool, ancestors) = walk.stat.pid;
    LIST_SORT(ancestors, pid_compare);
    FOR_EACH(pid, pids) {
        if (tree_contains(tree, *pid) || pids_contain(&ancestors, *pid))
            continue;
        struct ancestry walk = {.root = tree->source.root, .next = *pid};
        while (walk.next != getpid() && walk.next != tree->root && ancestry_step(&walk))
            continue;
        if (walk.next != getpid() && walk.next != tree->root && proc_exists(*pid))
            return false;
    }
    return pids.count > 0;
}

static struct reading unmapped_growth(struct reading now, struct reading first,
                                      const struct tree_sample *sample)
{
    double bytes = MAX(0, now.value - first.value - sample->pss_shmem_bytes.value);
    return now.known && first.known ? reading_of(bytes) : UNKNOWN;
}

void confinement_read(struct confinement *confinement, const struct tree *tree,
                      struct tree_sample *sample)
{
    sample->core_limit = confinement->cores;
    sample->memory_limit_bytes = confinement->memory_bytes;
    struct reading before = confinement->throttled_periods;
    struct reading now = confinement->throttled_periods =
        read_counter(confinement->cpu_stat_path, "nr_throttled", 1);
    if (before.known && now.known)
        sample->throttled_secs =
            reading_of(MAX(0, now.value - before.value) * confinement->period_secs);

    /* A file in /dev/shm is in no process's figures unless it is mapped. */
    struct reading anywhere =
        unmapped_growth(read_host_shmem(), confinement->first_host_shmem_bytes, sample);
    struct reading own =
        unmapped_growth(read_own_shmem(confinement), confinement->first_shmem_bytes, sample);
    if (own.known && (own.value < MIB || is_jobs_own(confinement, tree)))
        sample->tmpfs_bytes = own;
    else
        sample->uncounted_tmpfs_bytes = own.known ? own : anywhere;
}
