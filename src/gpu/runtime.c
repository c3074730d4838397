#include "gpu/runtime.h"

#include <string.h>
#include <strings.h>

#include "base/text.h"

size_t runtime_match_uuid(const gpu_refs *gpus, const char *start, const struct gpu **out)
{
    size_t matches = 0;
    size_t length = strlen(start);
    FOR_EACH(gpu, *gpus) {
        const char *uuid = (*gpu)->uuid;
        if (!uuid || length == 0)
            continue;
        const char *bare = text_after(uuid, "GPU-");
        if (strncasecmp(uuid, start, length) == 0 ||
            (bare && strncasecmp(bare, start, length) == 0)) {
            *out = *gpu;
            matches++;
        }
    }
    return matches;
}
