#include "sched/holding.h"

#include "base/text.h"

double holding_fraction(const struct gpu *gpu, int64_t claim_bytes)
{
    if (claim_bytes == WHOLE_GPU || gpu->total_bytes.value <= 0)
        return 1;
    return MIN(1, (double)claim_bytes / gpu->total_bytes.value);
}

static double fraction_by_uuid(const gpu_list *gpus, const char *uuid, int64_t claim_bytes)
{
    for (size_t i = 0; i < gpus->count && claim_bytes != WHOLE_GPU; i++)
        if (text_equal(gpus->items[i].uuid, uuid))
            return holding_fraction(&gpus->items[i], claim_bytes);
    return 1;
}

double holding_of_user(const gpu_list *gpus, const record_list *claims, uid_t uid,
                       const struct record *except)
{
    double held = 0;
    FOR_EACH(claim, *claims)
        if (claim->uid == uid && !claim->yields && !claim->parent && claim != except)
            FOR_EACH(uuid, claim->gpus)
                held += fraction_by_uuid(gpus, *uuid, claim->demand.claim_bytes);
    return held;
}
