#include "gpu/frameworks.h"

#include <glob.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/text.h"
#include "base/units.h"

/* A CUDA context counts against the share, and no allocator knows of it. */
#define CONTEXT_BYTES (512 * MIB)

/* The assignments that gpuherd has made, so that a nested run can tell them from the user's. */
#define CAPS_VARIABLE "GPUHERD_CAPS"

static bool has_user_set(struct pool *pool, const char *const names[])
{
    const char *caps = getenv(CAPS_VARIABLE);
    string_list own = strings_split(pool, caps ? caps : "", " ");
    for (; *names; names++)
        if (getenv(*names) &&
            !strings_contain(&own, pool_printf(pool, "%s=%s", *names, getenv(*names))))
            return true;
    return false;
}

static bool has_torch_2_9(struct pool *pool, const char *folder, const char *below)
{
    glob_t found;
    const char *pattern = pool_printf(pool, "%s%s/torch-2.9.*-info", folder, below);
    bool has_it = *folder && glob(pattern, GLOB_NOSORT, NULL, &found) == 0;
    if (has_it)
        globfree(&found);
    return has_it;
}

/*
 * PyTorch refuses a setting that it does not know. Releases before 2.9 do not read
 * PYTORCH_ALLOC_CONF, and those after it know the setting, so only that one must be kept from it.
 */
static bool may_meet_torch_2_9(struct pool *pool, const char *program)
{
    const char *path = getenv("PATH"), *modules = getenv("PYTHONPATH"), *home = getenv("HOME");
    string_list programs = strings_split(pool, path ? path : "", ":");
    strings_add(pool, &programs,
                pool_strndup(pool, program, (size_t)(text_base_name(program) - program)));
    strings_add(pool, &programs, ".venv/bin");
    strings_add(pool, &programs, "venv/bin");
    strings_add(pool, &programs, pool_printf(pool, "%s/.local/bin", home ? home : ""));
    FOR_EACH(folder, programs)
        if (has_torch_2_9(pool, *folder, "/../lib/python3*/*-packages"))
            return true;
    string_list folders = strings_split(pool, modules ? modules : "", ":");
    FOR_EACH(folder, folders)
        if (has_torch_2_9(pool, *folder, ""))
            return true;
    return false;
}

string_list frameworks_environment(struct pool *pool, const gpu_refs *gpus, int64_t share_bytes,
                                   const char *program)
{
    static const char *const pytorch[] = {"PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF",
                                          "PYTORCH_HIP_ALLOC_CONF", NULL};
    static const char *const jax[] = {"XLA_PYTHON_CLIENT_MEM_FRACTION", "XLA_CLIENT_MEM_FRACTION",
                                      NULL};
    string_list changes = {0};
    double largest_bytes = 0;
    FOR_EACH(gpu, *gpus)
        largest_bytes = MAX(largest_bytes, (*gpu)->total_bytes.value);
    if (share_bytes == 0 || largest_bytes == 0)
        return changes;
    int64_t bytes = MAX(share_bytes - CONTEXT_BYTES, share_bytes / 2);
    double fraction = MAX(0.0001, MIN(1, (double)bytes / largest_bytes));

    if (has_user_set(pool, pytorch))
        log_warn("--cap-frameworks leaves PyTorch uncapped, since you have set its allocator's "
                 "variable");
    else if (may_meet_torch_2_9(pool, program))
        log_warn("--cap-frameworks leaves PyTorch uncapped, since version 2.9 lacks the setting");
    else
        strings_add(pool, &changes,
                    pool_printf(pool, "%s=per_process_memory_fraction:%.4f", *pytorch, fraction));
    if (!has_user_set(pool, jax))
        strings_add(pool, &changes, pool_printf(pool, "%s=%.4f", *jax, fraction));
    if (!getenv("TF_FORCE_GPU_ALLOW_GROWTH"))
        strings_add(pool, &changes, "TF_FORCE_GPU_ALLOW_GROWTH=true");
    if (!has_user_set(pool, (const char *[]){"TF_PER_DEVICE_MEMORY_LIMIT_MB", NULL}))
        strings_add(pool, &changes,
                    pool_printf(pool, "TF_PER_DEVICE_MEMORY_LIMIT_MB=%lld",
                                (long long)MAX(1, bytes / MIB)));
    strings_add(pool, &changes,
                pool_printf(pool, CAPS_VARIABLE "=%s", strings_join(pool, &changes, " ")));
    return changes;
}
