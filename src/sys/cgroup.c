#include "sys/cgroup.h"

#include <fcntl.h>
#include <string.h>

#include "base/cleanup.h"
#include "base/text.h"
#include "base/units.h"
#include "sys/file.h"

#define FILE_LIMIT (4 * MIB)

int cgroup_open(int dir, const char *path)
{
    int fd = openat(dir, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return fd < 0 ? -errno : fd;
}

static string_list list_folders(struct pool *pool, int dir, const char *path)
{
    string_list names = {0};
    AUTO_CLOSEDIR DIR *listing = file_list_at(dir, path);
    for (const struct dirent *entry; listing && (entry = readdir(listing));)
        if (entry->d_type == DT_DIR && !text_equal(entry->d_name, ".") &&
            !text_equal(entry->d_name, ".."))
            strings_add(pool, &names, pool_strdup(pool, entry->d_name));
    strings_sort(&names);
    return names;
}

string_list cgroup_list_children(struct pool *pool, int cgroup)
{
    return list_folders(pool, cgroup, ".");
}

pid_list cgroup_list_processes(struct pool *pool, int cgroup)
{
    AUTO_POOL struct pool scratch = {0};
    pid_list pids = {0};
    string_list paths = {0};
    strings_add(&scratch, &paths, ".");
    for (size_t i = 0; i < paths.count; i++) {
        const char *path = paths.items[i];
        const char *file = pool_printf(&scratch, "%s/cgroup.procs", path);
        char *rest = file_load(&scratch, cgroup, file, FILE_LIMIT, NULL);
        int64_t pid = 0; /* which also stands for a process of another namespace */
        for (const char *word; (word = strsep(&rest, " \r\n"));)
            if (text_to_integer(word, 1, INT32_MAX, &pid))
                *LIST_ADD(pool, pids) = (pid_t)pid;
        string_list nested = list_folders(&scratch, cgroup, path);
        FOR_EACH(name, nested)
            strings_add(&scratch, &paths, pool_printf(&scratch, "%s/%s", path, *name));
    }
    LIST_SORT(pids, pid_compare);
    return pids;
}

/* io.stat has a line a device, and none before the first request. */
static struct reading sum_over_devices(const char *text, const char *key)
{
    double sum = 0;
    for (const char *found = text; found && (found = strstr(found, key)); found++)
        sum += (double)strtoull(found + strlen(key), NULL, 10);
    return text ? reading_of(sum) : UNKNOWN;
}

struct cgroup_counters cgroup_read_counters(int cgroup)
{
    AUTO_POOL struct pool pool = {0};
    const char *io = file_load(&pool, cgroup, "io.stat", FILE_LIMIT, NULL);
    struct cgroup_counters counters = {.read_bytes = sum_over_devices(io, " rbytes="),
                                       .written_bytes = sum_over_devices(io, " wbytes=")};
    char text[1024];
    uint64_t usec = 0;
    int64_t bytes = 0;
    if (file_read_at(cgroup, "cpu.stat", text, sizeof text) > 0 &&
        file_find_number(text, "usage_usec", &usec))
        counters.cpu_secs = reading_of((double)usec / 1e6);
    if (file_read_at(cgroup, "memory.current", text, sizeof text) > 0 &&
        text_to_integer(text_trim(text), 0, INT64_MAX, &bytes))
        counters.memory_bytes = reading_of((double)bytes);
    return counters;
}
