#include "gpu/amd_kfd.h"

#include <fcntl.h>
#include <inttypes.h>

#include "base/cleanup.h"
#include "base/text.h"
#include "sys/children.h"
#include "sys/file.h"

typedef LIST_OF(uint64_t) id_list;

/* The GPU of each of the process's queues. */
static id_list read_queues(struct pool *pool, const char *process)
{
    id_list ids = {0};
    const char *folder = pool_printf(pool, "%s/queues", process);
    AUTO_CLOSEDIR DIR *queues = opendir(folder);
    for (const struct dirent *entry; queues && (entry = readdir(queues));)
        if (entry->d_name[0] != '.')
            *LIST_ADD(pool, ids) =
                (uint64_t)amd_read_number(folder, pool_printf(pool, "%s/gpuid", entry->d_name))
                    .value;
    return ids;
}

/* A process has a memory file for every GPU that it could use, so only one above 0 counts. */
static void add_process(const amd_cards *cards, const char *parent, pid_t pid, struct pool *pool,
                        struct gpu *gpus)
{
    AUTO_POOL struct pool scratch = {0};
    const char *folder = pool_printf(&scratch, "%s/%d", parent, pid);
    id_list queues = read_queues(&scratch, folder);
    FOR_EACH(card, *cards) {
        struct reading bytes =
            amd_read_number(folder, pool_printf(&scratch, "vram_%" PRIu64, card->kfd_id));
        bool is_on_it = bytes.value > 0;
        FOR_EACH(id, queues)
            is_on_it |= *id == card->kfd_id;
        /* Its queues bypass the kernel's scheduler, which therefore cannot tell their use. */
        if (is_on_it)
            *LIST_ADD(pool, gpus[card - cards->items].processes) =
                (struct gpu_process){.pid = pid, .kind = GPU_PROCESS_COMPUTE, .vram_bytes = bytes};
    }
}

void amd_kfd_list(const amd_cards *cards, struct pool *pool, struct gpu *gpus)
{
    const char *folder = sysroot_path(pool, KFD_FOLDER "/proc");
    pid_list pids = proc_list_numbers(pool, AT_FDCWD, folder);
    FOR_EACH(pid, pids)
        add_process(cards, folder, *pid, pool, gpus);
}
