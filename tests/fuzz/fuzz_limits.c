/* limits.ini. */
#include <unistd.h>

#include "fuzz.h"
#include "limits/limits.h"

static char folder[] = "/tmp/gpuherd-fuzz-XXXXXX", link_path[64];

static void remove_folder(void)
{
    unlink(link_path);
    rmdir(folder);
}

void fuzz(const struct input *input)
{
    const char *path = input_path(input);
    if (!*link_path) {
        REQUIRE(mkdtemp(folder) && setenv("GPUHERD_CONFIG_DIR", folder, true) == 0);
        snprintf(link_path, sizeof link_path, "%s/limits.ini", folder);
        REQUIRE(symlink(path, link_path) == 0);
        atexit(remove_folder);
    }
    struct error err = {""};
    AUTO_LIMITS struct limits limits = {0};
    if (limits_refresh(&limits, &err) < 0) {
        REQUIRE(*err.text && limits.sections.count == 0);
        return;
    }
    FOR_EACH(section, limits.sections)
        for (enum limit_kind kind = 0; kind < LIMIT_KINDS; kind++) {
            const struct limit *limit = &section->values[kind];
            REQUIRE(!limit->binds ||
                    (limit->text && limit->value >= (kind == LIMIT_MAX_GPUS ? 0 : 1e-4)));
        }
    struct gpu gpu = {.uuid = "GPU-0000c0de"};
    limits_close_gpus(&limits, input->pool, &(gpu_list){&gpu, 1, 1});
    REQUIRE(gpu.closed == (gpu.error != NULL));
}
