#include "gpu/visible.h"

#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "base/text.h"

#define VISIBLE "CUDA_VISIBLE_DEVICES"
#define MPS_DEFAULT_SOCKET "/tmp/nvidia-mps/control"

/* Counts the GPUs whose UUID starts so, with or without its "GPU-", and gives the last. */
static size_t match_uuid(const gpu_list *gpus, const char *start, const struct gpu **out)
{
    size_t matches = 0;
    size_t length = strlen(start);
    FOR_EACH(gpu, *gpus) {
        if (!gpu->uuid || length == 0)
            continue;
        const char *bare = text_after(gpu->uuid, "GPU-");
        if (strncasecmp(gpu->uuid, start, length) == 0 ||
            (bare && strncasecmp(bare, start, length) == 0)) {
            *out = gpu;
            matches++;
        }
    }
    return matches;
}

int gpu_find(const gpu_list *gpus, const char *name, const struct gpu **out, struct error *err)
{
    int64_t index = 0;
    size_t matches = 0;
    if (text_to_integer(name, INT64_MIN, INT64_MAX, &index)) {
        FOR_EACH(gpu, *gpus) {
            if (gpu->index == index) {
                *out = gpu;
                return 0;
            }
        }
    } else if ((matches = match_uuid(gpus, name, out)) == 1) {
        return 0;
    }
    if (matches > 1)
        return error_say(err, EINVAL, "'%.80s' starts the UUIDs of %zu GPUs: give more of it", name,
                         matches);
    return error_say(err, ENOENT,
                     "there is no GPU '%.80s': this machine has %zu GPU%s (see 'gpuherd status')",
                     name, gpus->count, text_plural(gpus->count));
}

int gpu_find_all(struct pool *pool, const gpu_list *gpus, const string_list *names, gpu_refs *out,
                 struct error *err)
{
    FOR_EACH(name, *names) {
        const struct gpu *gpu = NULL;
        int result = gpu_find(gpus, *name, &gpu, err);
        if (result < 0)
            return error_wrap(err, result, "--gpu");
        if (gpu_position(out, gpu) >= 0)
            return error_say(err, EINVAL, "--gpu names GPU %d twice", gpu->index);
        *LIST_ADD(pool, *out) = gpu;
    }
    return 0;
}

/* CUDA numbers only the GPUs that it can open. */
static const struct gpu *find_ordinal(const gpu_list *gpus, long ordinal)
{
    FOR_EACH(gpu, *gpus)
        if (gpu->uuid && ordinal-- == 0)
            return gpu;
    return NULL;
}

/* NULL for an entry that CUDA would reject, and for a MIG slice that is named by its own UUID. */
static const struct gpu *find_entry(struct pool *pool, const gpu_list *gpus, const char *entry)
{
    /* The older name of a slice holds its parent's: MIG-GPU-<uuid>/<instance>/<instance>. */
    if (text_after(entry, "MIG-GPU-"))
        entry = pool_strndup(pool, entry + strlen("MIG-"), strcspn(entry, "/") - strlen("MIG-"));
    const struct gpu *gpu = NULL;
    if (text_after(entry, "GPU-"))
        return match_uuid(gpus, entry, &gpu) == 1 ? gpu : NULL;

    /* CUDA ignores whatever follows a number. */
    char *end = NULL;
    long ordinal = strtol(entry, &end, 10);
    return end != entry && ordinal >= 0 ? find_ordinal(gpus, ordinal) : NULL;
}

gpu_refs gpu_inherited(struct pool *pool, const gpu_list *gpus, const char **bound)
{
    gpu_refs visible = {0};
    const char *value = getenv(VISIBLE);
    *bound = value ? pool_printf(pool, VISIBLE "=%s", value) : NULL;
    if (!value) {
        FOR_EACH(gpu, *gpus)
            *LIST_ADD(pool, visible) = gpu;
        return visible;
    }
    /* The list ends at its first invalid entry, which is how "-1" hides every GPU. */
    string_list entries = strings_split(pool, value, ",");
    FOR_EACH(entry, entries) {
        const struct gpu *gpu = find_entry(pool, gpus, *entry);
        if (!gpu || gpu_position(&visible, gpu) >= 0)
            break;
        *LIST_ADD(pool, visible) = gpu;
    }
    return visible;
}

/* The MPS daemon renumbers the GPUs for its clients. */
static bool mps_is_in_use(const gpu_list *gpus)
{
    FOR_EACH(gpu, *gpus)
        FOR_EACH(process, gpu->processes)
            if (process->kind == GPU_PROCESS_MPS)
                return true;
    return getenv("CUDA_MPS_PIPE_DIRECTORY") || access(MPS_DEFAULT_SOCKET, F_OK) == 0;
}

/* Whether CUDA may skip this GPU, and so give each later one another number than its index. */
static bool may_be_skipped(const struct gpu *gpu)
{
    return !gpu->uuid || (gpu->error_lasts && !gpu->total_bytes.known);
}

static bool needs_uuids(const gpu_list *gpus, const gpu_refs *picked)
{
    FOR_EACH(ref, *picked)
        FOR_EACH(gpu, *gpus)
            if (gpu->index < (*ref)->index && may_be_skipped(gpu))
                return true;
    return mps_is_in_use(gpus);
}

string_list gpu_environment(struct pool *pool, const gpu_list *gpus, const gpu_refs *picked)
{
    /* Indices wherever they are safe: some frameworks cannot parse anything else. */
    bool by_uuid = needs_uuids(gpus, picked);
    string_list names = {0};
    FOR_EACH(ref, *picked)
        strings_add(pool, &names, by_uuid ? (*ref)->uuid : pool_printf(pool, "%d", (*ref)->index));

    string_list changes = {0};
    strings_add(pool, &changes, pool_printf(pool, VISIBLE "=%s", strings_join(pool, &names, ",")));
    strings_add(pool, &changes, "CUDA_DEVICE_ORDER=PCI_BUS_ID");
    return changes;
}
